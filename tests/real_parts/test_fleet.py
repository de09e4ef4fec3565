"""Two replicas of the demo, a real Prometheus, and every query of the dashboard and the alerts."""

import json
import math
import re
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pytest
import yaml
from opentelemetry.exporter.prometheus._mapping import (
    map_unit,
    sanitize_attribute,
    sanitize_full_name,
)
from prometheus_client import Metric
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

import otlp
from deployed import DEPLOY
from harness import install, streamtap
from harness.backends import Prometheus
from harness.process import free_port, http, run
from harness.streamtap import Record

ALERTS = DEPLOY / "prometheus" / "alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana" / "streamtap.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
REPLICAS = ["replica-1", "replica-2"]


@dataclass
class Fleet:
    """What two replicas left behind. Prometheus holds their last state."""

    detail: str
    prometheus: Prometheus
    stopped_at: float
    logs: list[list[Record]]
    first_replica_metrics: str
    first_replica_openmetrics: str
    collectors: list[otlp.Receiver]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        return self.prometheus.query(expression, self.stopped_at)


@pytest.fixture(scope="module", params=["full", "lean"])
def fleet(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Fleet]:
    folder = tmp_path_factory.mktemp("fleet")
    config = folder / "streamtap.toml"
    config.write_text(f"metrics.detail = '{request.param}'")
    ports = [free_port() for _ in REPLICAS]
    admins = [f"http://127.0.0.1:{port}" for port in ports]
    with ExitStack() as stack:
        prometheus = stack.enter_context(Prometheus(folder / "prometheus", admins, [ALERTS]))
        prometheus.wait_for("its first scrapes", lambda: len(prometheus.query("up")) == 2)
        collectors = [stack.enter_context(otlp.Receiver("http/protobuf")) for _ in REPLICAS]
        replicas = []
        for name, port, collector in zip(REPLICAS, ports, collectors, strict=True):
            # The delay keeps a replica there to be scraped after its traffic has ended.
            demo = ["demo", "--duration=15s", "--shutdown-delay=10m", f"--instance={name}"]
            options = [f"--otlp-endpoint={collector.url}", f"--config={config}"]
            replica = streamtap.start(folder / name, *demo, *options, admin_port=port)
            replicas.append(stack.enter_context(replica))

        def at_rest() -> bool:
            ready = any(http.get(f"{admin}/readyz").is_success for admin in admins)
            prometheus.wait_for_a_new_scrape()
            logged = sum(len(replica.records()) for replica in replicas)
            counted = prometheus.total("streamtap_requests_total")
            return (
                not ready
                and prometheus.total("streamtap_active_requests") == 0
                and logged == counted
            )

        prometheus.wait_for("the traffic to end, and the logs and counters to agree", at_rest)
        stopped_at = prometheus.wait_for_a_new_scrape()
        scraped = [
            http.get(f"{admins[0]}/metrics", headers={"accept": media_type}).text
            for media_type in ["text/plain", "application/openmetrics-text"]
        ]
        for replica in replicas:
            # With a second signal it does not wait out the delay.
            replica.process.send_signal(signal.SIGINT)
            replica.stop()
        logs = [replica.records() for replica in replicas]
        yield Fleet(request.param, prometheus, stopped_at, logs, *scraped, collectors)


def expand(query: str, **chosen: str) -> str:
    """Fills in the dashboard's variables as Grafana does, with All wherever nothing is chosen."""
    values = {each["name"]: each.get("allValue") for each in VARIABLES}
    values |= {"label": "streamtap_label_team", "__rate_interval": "1m"} | chosen
    return re.sub(r"\$(\w+)", lambda name: values[name[1]], query)


def test_promtool_rule_tests() -> None:
    tests = ALERTS.with_name("alerts.test.yml")
    run(install.prometheus() / "promtool", "test", "rules", tests)

    cases = [
        c for test in yaml.safe_load(tests.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    assert {c["alertname"] for c in cases if "exp_alerts" in c} == {r["alert"] for r in RULES}


def test_the_fleet_adds_up_to_the_logs(fleet: Fleet) -> None:
    records = [record for log in fleet.logs for record in log]

    def total(expression: str) -> float:
        [(_, value)] = fleet.query(f"sum({expression})")
        return value

    assert all(fleet.logs)
    assert total("streamtap_requests_total") == len(records)
    for kind in ["input", "output"]:
        tokens = sum(record[f"{kind}_tokens"] or 0 for record in records)
        assert total(f'streamtap_tokens_total{{gen_ai_token_type="{kind}"}}') == tokens
    first_tokens = [r for r in records if r["ttft_ms"]]
    timed = [r["ttft_ms"] for r in first_tokens]
    ttft = "gen_ai_server_time_to_first_token_seconds_bucket"
    assert total(f'{ttft}{{le="+Inf"}}') == len(timed)
    assert total(f'{ttft}{{le="0.25"}}') == sum(ms <= 250 for ms in timed)
    hits = [
        r for r in first_tokens if 4 * (r["cached_input_tokens"] or 0) >= (r["input_tokens"] or 1)
    ]
    if fleet.detail == "full":
        assert total(f'{ttft}{{le="+Inf", streamtap_cache_share=~"25-75%|75-100%"}}') == len(hits)


def test_only_lean_metrics_stay_within_250_series_a_model(fleet: Fleet) -> None:
    per_model = fleet.query(
        'count by (instance, gen_ai_request_model) ({gen_ai_request_model!=""})'
    )
    assert (max(count for _, count in per_model) <= 250) == (fleet.detail == "lean")


@pytest.mark.parametrize(
    ("title", "figure"),
    [
        ("Time to first token", lambda record: record["ttft_ms"]),
        ("Inter-token latency", lambda record: record["itl_ms"]["max"]),
        ("Request duration", lambda record: record["duration_ms"]),
    ],
    ids=["ttft", "gaps", "duration"],
)
def test_a_panels_exemplars_name_exported_spans(
    fleet: Fleet, title: str, figure: Callable[[Record], float]
) -> None:
    [target] = [target for target in PANELS[title]["targets"] if target.get("exemplar")]
    series = fleet.prometheus.api("query_exemplars", query=expand(target["expr"]))
    exemplars = [exemplar for each in series for exemplar in each["exemplars"]]
    records = {record["span_id"]: record for log in fleet.logs for record in log}
    spans = {(s.trace_id.hex(), s.span_id.hex()) for c in fleet.collectors for s in c.spans()}

    assert exemplars
    for exemplar in exemplars:
        labels = exemplar["labels"]
        assert (labels["trace_id"], labels["span_id"]) in spans
        assert float(exemplar["value"]) == pytest.approx(figure(records[labels["span_id"]]) / 1000)


def test_the_strict_openmetrics_parser_reads_the_same_series(fleet: Fleet) -> None:
    def series(families: Iterable[Metric]) -> set[tuple[str, frozenset[tuple[str, str]]]]:
        return {(s.name, frozenset(s.labels.items())) for f in families for s in f.samples}

    parsed = openmetrics.text_string_to_metric_families(fleet.first_replica_openmetrics)
    assert series(parsed) == series(text_string_to_metric_families(fleet.first_replica_metrics))


def test_each_replica_has_its_own_identity(fleet: Fleet) -> None:
    for name, log, collector in zip(REPLICAS, fleet.logs, fleet.collectors, strict=True):
        assert {record["instance"] for record in log} == {name}
        assert {resource["service.instance.id"] for resource in collector.resources()} == {name}


@pytest.mark.parametrize("title", PANELS)
def test_each_panel_has_data(fleet: Fleet, title: str) -> None:
    for target in PANELS[title]["targets"]:
        series = fleet.query(expand(target["expr"]))
        assert any(math.isfinite(value) for _, value in series), target["expr"]
        for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
            assert all(label in labels for labels, _ in series)
        # With no label configured, that variable is empty.
        assert fleet.query(expand(target["expr"], label=""))


@pytest.mark.parametrize("variable", VARIABLES, ids=lambda variable: variable["name"])
def test_each_variable_has_values(fleet: Fleet, variable: dict[str, Any]) -> None:
    if variable["query"] == "label_names()":
        names = fleet.prometheus.api("labels")
        assert re.findall(f"(?m){variable['regex'][1:-1]}", "\n".join(names)) == [expand("$label")]
    else:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert any(label in labels for labels, _ in fleet.query(expand(selector)))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_each_alert_runs_on_real_series(fleet: Fleet, rule: dict[str, Any]) -> None:
    [loaded] = fleet.prometheus.api("rules")["groups"]
    assert {r["name"]: r["health"] for r in loaded["rules"]}[rule["alert"]] == "ok"

    # Without its threshold a rule must match something, or it could never fire. The demo has no
    # blind spot, so another note stands in for those.
    measured = re.sub(r"> [\d.]+", "", rule["expr"]).replace("tap_failed", "stalled")
    grouping = re.search(r"by \((?:le, )?(.*?)\)", measured)[1].split(", ")
    assert any(set(labels) == set(grouping) for labels, _ in fleet.query(measured))


def test_series_are_named_the_same_scraped_or_sent_over_otlp(fleet: Fleet) -> None:
    """OpenTelemetry's own Prometheus exporter, in Python, supplies the translation."""
    sent = set()
    for metric in fleet.collectors[0].metrics().values():
        name = "_".join(filter(None, [sanitize_full_name(metric.name), map_unit(metric.unit)]))
        kind = metric.WhichOneof("data")
        suffix = {"sum": "_total" * metric.sum.is_monotonic, "gauge": "", "histogram": "_bucket"}[
            kind
        ]
        for point in otlp.points(metric):
            labels = {sanitize_attribute(k): str(v) for k, v in otlp.attributes(point).items()}
            edges = [*point.explicit_bounds, math.inf] if kind == "histogram" else [None]
            sent |= {(name + suffix, frozenset(labels.items()), edge) for edge in edges}

    scraped = set()
    for family in text_string_to_metric_families(fleet.first_replica_metrics):
        for name, labels, *_ in family.samples:
            edge = float(labels.pop("le")) if "le" in labels else None
            if name != "target_info" and (edge is not None or family.type != "histogram"):
                scraped.add((name, frozenset(labels.items()), edge))

    assert len(scraped) > 100
    # What is dropped at shutdown is counted after the last scrape.
    assert {
        series for series in sent if ("streamtap_reason", "shutdown") not in series[1]
    } == scraped
