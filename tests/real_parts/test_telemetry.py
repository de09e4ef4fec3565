"""Real traffic's spans and metrics, read back from where they were sent."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

import chat
import otlp
from harness import streamtap
from harness.backends import Phoenix, Prometheus, Rotel
from harness.servers import MODEL, LlamaServer
from harness.streamtap import Record, Streamtap

TRACE_ID, PARENT_ID = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"


each_compression = pytest.mark.parametrize("compression", ["none", "gzip"])


def export_one_request(
    llama: LlamaServer, folder: Path, url: str, protocol: str, compression: str
) -> Record:
    config = folder / "streamtap.toml"
    config.write_text(f'[otlp]\ncompression = "{compression}"\n')
    options = ["--otlp-endpoint", url, "--otlp-protocol", protocol, "--instance", "replica-1"]
    options += ["--config", str(config)]
    with streamtap.start(folder, "serve", "--upstream", llama.url, *options) as proxy:
        reply = chat.stream(
            proxy.url, extra_headers={"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"}
        )
        [record] = proxy.finish()
    assert "cannot send" not in proxy.output()
    chat.assert_counts(record, "openai.chat", reply.usages[0].prompt_tokens, chat.TOKENS)
    return record


def seconds(milliseconds: float) -> object:
    """Equal to the same time in seconds, to the record's precision."""
    return pytest.approx(milliseconds / 1000, abs=2e-6)


@each_compression
@pytest.mark.parametrize("protocol", otlp.PROTOCOLS)
def test_otlp_decodes_with_the_official_protobufs(
    llama: LlamaServer, tmp_path: Path, protocol: str, compression: str
) -> None:
    with otlp.Receiver(protocol) as receiver:
        record = export_one_request(llama, tmp_path, receiver.url, protocol, compression)

    assert {(r["service.name"], r["service.instance.id"]) for r in receiver.resources()} == {
        ("streamtap", "replica-1")
    }
    [span] = receiver.spans()
    assert (span.name, span.kind) == (f"chat {MODEL}", Span.SPAN_KIND_CLIENT)
    ids = [span.trace_id.hex(), span.parent_span_id.hex(), span.span_id.hex()]
    assert ids == [TRACE_ID, PARENT_ID, record["span_id"]]
    expected = {
        "gen_ai.request.model": MODEL,
        "gen_ai.response.finish_reasons": ["length"],
        "gen_ai.usage.input_tokens": record["input_tokens"],
        "gen_ai.usage.output_tokens": record["output_tokens"],
        "streamtap.outcome": "completed",
        "streamtap.time_to_first_token": seconds(record["ttft_ms"]),
        "streamtap.time_to_first_answer": seconds(record["first_answer_ms"]),
    }
    assert {key: otlp.attributes(span).get(key) for key in expected} == expected
    offsets = {e.name: (e.time_unix_nano - span.start_time_unix_nano) / 1e9 for e in span.events}
    assert offsets["first_token"] == seconds(record["ttft_ms"])
    assert offsets["first_answer"] == seconds(record["first_answer_ms"])

    metrics = receiver.metrics()
    [ttft] = otlp.points(metrics["gen_ai.server.time_to_first_token"])
    assert (ttft.count, ttft.sum) == (1, seconds(record["ttft_ms"]))
    [gaps] = otlp.points(metrics["streamtap.inter_token_latency"])
    assert gaps.count == record["itl_ms"]["count"]
    tokens = otlp.points(metrics["streamtap.tokens"])
    assert {otlp.attributes(point)["gen_ai.token.type"]: point.as_int for point in tokens} == {
        "input": record["input_tokens"],
        "output": record["output_tokens"],
    }
    assert not re.search(r"\bsky\b", str(receiver.received))


@each_compression
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_collector_passes_on_spans_and_metrics(
    llama: LlamaServer, tmp_path: Path, protocol: str, compression: str
) -> None:
    ttft = "gen_ai.server.time_to_first_token"
    with otlp.Receiver("grpc") as far_end, Rotel(tmp_path / "rotel", far_end.url) as rotel:
        url = rotel.grpc_url if protocol == "grpc" else rotel.url
        record = export_one_request(llama, tmp_path, url, protocol, compression)
        rotel.wait_for("both signals", lambda: far_end.spans() and ttft in far_end.metrics())

    assert [span.span_id.hex() for span in far_end.spans()] == [record["span_id"]]
    [point] = otlp.points(far_end.metrics()[ttft])
    assert [exemplar.span_id.hex() for exemplar in point.exemplars] == [record["span_id"]]


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Phoenix]:
    with Phoenix(tmp_path_factory.mktemp("phoenix")) as running:
        yield running


@each_compression
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_phoenix_shows_a_model_call(
    llama: LlamaServer, phoenix: Phoenix, tmp_path: Path, protocol: str, compression: str
) -> None:
    url = phoenix.grpc_url if protocol == "grpc" else phoenix.url
    record = export_one_request(llama, tmp_path, url, protocol, compression)
    span = phoenix.span(record["span_id"])

    assert span["span_kind"] == "LLM"
    expected = {
        "llm.model_name": MODEL,
        "llm.token_count.prompt": record["input_tokens"],
        "llm.token_count.completion": record["output_tokens"],
        "streamtap.time_to_first_token": seconds(record["ttft_ms"]),
    }
    assert {key: span["attributes"].get(key) for key in expected} == expected
    assert {"first_token", "first_answer"} <= {event["name"] for event in span["events"]}


def test_prometheus_counts_what_the_server_counts(
    llama: LlamaServer, proxy: Streamtap, tmp_path: Path
) -> None:
    with Prometheus(tmp_path / "prometheus", [proxy.admin]) as prometheus:
        generated = llama.tokens_generated()
        replies = [chat.stream(proxy.url, max_tokens=limit) for limit in (8, 16, 24)]
        records = proxy.records(3)
        prometheus.wait_for("3 requests", lambda: prometheus.total("streamtap_requests_total") == 3)
        prometheus.wait_for_a_new_scrape()

        def tokens(kind: str) -> float:
            return prometheus.total(f'streamtap_tokens_total{{gen_ai_token_type="{kind}"}}')

        assert tokens("output") == llama.tokens_generated() - generated == 48
        assert tokens("input") == sum(reply.usages[0].prompt_tokens for reply in replies)
        ttft = prometheus.total("gen_ai_server_time_to_first_token_seconds_sum")
        assert ttft == pytest.approx(sum(record["ttft_ms"] for record in records) / 1000, abs=1e-5)
        gaps = sum(len(reply.reasoning) + len(reply.answer) - 1 for reply in replies)
        assert prometheus.total("streamtap_inter_token_latency_seconds_count") == gaps
