"""Times the commands that read a request log, beside DuckDB's TTFT percentiles by model."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from . import install, streamtap
from .process import Command, run

QUERY = """
import duckdb, sys
duckdb.execute(
    "SELECT request_model, quantile_cont(ttft_ms, [0.5, 0.95, 0.99]) FROM read_json(?) GROUP BY 1",
    [sys.argv[1]],
).fetchall()
"""
COMMANDS = [
    "report --json",
    "report --html /dev/null",
    "export --format jsonl",
    "export --format weka",
    "what-if --cache-tokens 1M",
]
# The end of a span id or a trace id.
ID_END = re.compile(r'(?<=[0-9a-f]{10})[0-9a-f]{6}(?=")')


def repeat(seed: Path, log: Path, count: int) -> None:
    """Plays a log again and again, each time later and with ids of its own."""
    records = [json.loads(line) for line in seed.read_text().splitlines()]
    starts = [datetime.fromisoformat(record.pop("start")) for record in records]
    longest = timedelta(milliseconds=max(record["duration_ms"] for record in records))
    period = max(starts) - min(starts) + longest
    for record in records:
        if record["session"]:
            record["session"]["id"] += "-" + "0" * 16
    pieces = [ID_END.split(json.dumps(it, separators=(",", ":"))[1:]) for it in records]
    with log.open("w") as file:
        for number in range(count):
            copy, index = divmod(number, len(records))
            start = (starts[index] + copy * period).isoformat()
            file.write(f'{{"start":"{start}",{f"{copy:06x}".join(pieces[index])}\n')


def measure(command: Command) -> tuple[float, float]:
    """Its seconds, and its peak memory in MiB."""
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"this failed: {' '.join(map(str, command))}")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def print_table(log: Path, commands: list[str], rounds: int) -> None:
    duckdb: Command = [install.python_environment("peers") / "bin" / "python", "-c", QUERY, log]
    contenders = {"DuckDB": duckdb}
    contenders |= {it: [streamtap.binary("release"), *it.split(), log] for it in commands}
    results = [{name: measure(it) for name, it in contenders.items()} for _ in range(rounds)]
    print(f"{'':30}{'seconds':>10}{'DuckDB = 1':>12}{'peak MiB':>10}")
    for name in contenders:
        seconds, memory = (statistics.median(it[name][n] for it in results) for n in range(2))
        ratio = statistics.median(it[name][0] / it["DuckDB"][0] for it in results)
        print(f"{name:30}{seconds:10.2f}{ratio:12.2f}{memory:10.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-report", description=__doc__)
    parser.add_argument("records", nargs="*", type=int, default=[20_000, 300_000])
    parser.add_argument("--log", type=Path, help="the log to repeat; by default, the demo's")
    parser.add_argument("--command", action="append", help=f"by default, each of {COMMANDS}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seed, log = options.log or Path(folder, "demo.jsonl"), Path(folder, "large.jsonl")
        if not options.log:
            demo = ["demo", "--duration=60s", "--listen=0", "--admin-listen=off", f"--log={seed}"]
            run(streamtap.binary("release"), *demo)
        for count in options.records:
            repeat(seed, log, count)
            print(f"\n{count:,} records, {log.stat().st_size / 1e6:,.0f} MB")
            print_table(log, options.command or COMMANDS, options.rounds)


if __name__ == "__main__":
    main()
