"""The manual's ClickHouse statements, on ClickHouse's own engine, against what `report` says."""

import json
import re
from pathlib import Path

import pytest

from harness import install
from harness.process import run
from harness.streamtap import Streamtap, binary

MANUAL = (install.ROOT / "docs" / "backends.md").read_text()
RUN_EACH = """
import json, sys
from chdb.session import Session
with Session(sys.argv[1]) as session:
    results = [str(session.query(it, "JSONEachRow")) for it in json.load(sys.stdin)]
json.dump([[json.loads(line) for line in it.splitlines()] for it in results], sys.stdout)
"""


def test_the_manuals_queries_agree_with_the_report(demo: Streamtap, tmp_path: Path) -> None:
    log = tmp_path / "requests.jsonl"
    log.write_text("".join(json.dumps(record) + "\n" for record in demo.records(at_least=40)))
    table, *queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    [insert] = re.findall(r'"(INSERT .*)"', MANUAL)
    insert += "\n" + run(binary(), "export", log, "--format", "jsonl")

    python = install.python_environment("clickhouse") / "bin" / "python"
    statements = json.dumps([table, insert, insert, *queries])
    *_, ttft, time = json.loads(run(python, "-c", RUN_EACH, tmp_path / "db", stdin=statements))

    assert len(ttft) == len(time) == 3
    for percentiles, shares in zip(
        *(sorted(rows, key=lambda row: row["request_model"]) for rows in [ttft, time]), strict=True
    ):
        model = shares.pop("request_model")
        report = json.loads(run(binary(), "report", log, "--json", f"--where=model={model}"))
        assert int(percentiles["requests"]) == report["overall"]["requests"]
        assert percentiles["ttft"][2] == pytest.approx(report["overall"]["ttft_ms"]["p99"], 0.011)
        seconds = shares.pop("seconds")
        assert seconds == pytest.approx(sum(filter(None, report["time"].values())), abs=0.01)
        for part, share in shares.items():
            assert (share or 0) * seconds == pytest.approx(report["time"].get(part) or 0, abs=0.01)
