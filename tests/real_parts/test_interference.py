"""Long prompts, stopped processes and a hung engine, on real schedulers."""

import json
import signal
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

from harness import streamtap
from harness.process import TIMEOUT, Service, http
from harness.servers import MODEL, DynamoMocker, LlamaServer, Vllm

# The tokens that a stream gets before the long prompt is sent, and after that prompt's first token.
LEAD_TOKENS = 20
TRAILING_TOKENS = 5
# Far longer than a step, even on a busy machine.
STOP_SECONDS = 3.0


class Client:
    """Streams one completion, and notes when each token arrives."""

    def __init__(self, url: str, name: str, prompt: str, max_tokens: int) -> None:
        self.url, self.name = url, name
        self.body = {"model": MODEL, "prompt": prompt, "max_tokens": max_tokens, "stream": True}
        self.times: list[float] = []
        self.is_decoding = threading.Event()
        self.stop_after = max_tokens

    def run(self) -> None:
        body = self.body | {"ignore_eos": True, "temperature": 0}
        url, headers = f"{self.url}/v1/completions", {"x-request-id": self.name}
        with http.stream("POST", url, json=body, headers=headers) as reply:
            for line in reply.raise_for_status().iter_lines():
                event = json.loads(line.removeprefix("data: ")) if line[:7] == "data: {" else {}
                if any(choice.get("text") for choice in event.get("choices", [])):
                    self.times.append(time.monotonic())
                if len(self.times) >= LEAD_TOKENS:
                    self.is_decoding.set()
                if len(self.times) > self.stop_after:
                    return

    def lost_ms(self, during: tuple[float, float]) -> float:
        """The excess over the usual gap, in the pauses that ended in this time."""
        usual = statistics.median(b - a for a, b in pairwise(self.times[:LEAD_TOKENS]))
        gaps = [b - a for a, b in pairwise(self.times) if during[0] < b and (a + b) / 2 < during[1]]
        return 1000 * sum(gap - usual for gap in gaps if gap > max(3 * usual, usual + 0.02))


def assert_long_prompt_is_named(upstream: str, folder: Path, streams: int, words: int) -> None:
    """Connections go to the two threads in turn, so the analysis must join what both saw."""
    with streamtap.start(folder, "serve", "--upstream", upstream, "--threads", "2") as proxy:
        victims = [Client(proxy.url, f"victim-{n}", f"{n}, {n + 1},", 1500) for n in range(streams)]
        cause = Client(proxy.url, "cause", "Count the sheep. " * (words // 3) + "1, 2, 3,", 4)
        with ThreadPoolExecutor() as pool:
            running = [pool.submit(victim.run) for victim in victims]
            assert all(victim.is_decoding.wait(TIMEOUT) for victim in victims)
            sent = time.monotonic()
            cause.run()
            for victim in victims:
                victim.stop_after = len(victim.times) + TRAILING_TOKENS
            for future in running:
                future.result()
        records = {record["request_id"]: record for record in proxy.records(streams + 1)}

    lost = [victim.lost_ms((sent, cause.times[0])) for victim in victims]
    caused = records["cause"]["interference"]
    print(f"the clients lost {sum(lost):.0f} ms, and the record says {caused}")
    assert caused["victims"] == streams
    assert caused["caused_ms"] == pytest.approx(sum(lost), rel=0.15)
    assert "delayed_others" in records["cause"]["notes"]
    for victim, lost_ms in zip(victims, lost, strict=True):
        record = records[victim.name]
        assert record["interference"]["cause_span_id"] == records["cause"]["span_id"]
        assert record["interference"]["suffered_ms"] == pytest.approx(lost_ms, rel=0.15)
        assert "delayed_by_prefill" in record["notes"]


def test_llama_server(tmp_path: Path) -> None:
    with LlamaServer(tmp_path / "llama", extra={"--parallel": 3, "--batch-size": 128}) as server:
        assert_long_prompt_is_named(server.url, tmp_path / "proxy", streams=2, words=300)


@contextmanager
def stopped(service: Service) -> Iterator[None]:
    service.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("which", ["proxy", "engine"])
def test_a_stopped_process_is_no_requests_fault(tmp_path: Path, which: str) -> None:
    """A short request arrives during the stop, so its first token follows the pause."""
    with (
        LlamaServer(tmp_path / "llama", extra={"--parallel": 3}) as server,
        streamtap.start(tmp_path / "proxy", "serve", "--upstream", server.url) as proxy,
        ThreadPoolExecutor() as pool,
    ):
        streams = [Client(proxy.url, f"stream-{n}", f"{n}, {n + 1},", 1500) for n in range(2)]
        running = [pool.submit(stream.run) for stream in streams]
        assert all(stream.is_decoding.wait(TIMEOUT) for stream in streams)
        with stopped(proxy if which == "proxy" else server):
            time.sleep(STOP_SECONDS / 2)
            newcomer = pool.submit(Client(proxy.url, "newcomer", "7, 8,", 4).run)
            time.sleep(STOP_SECONDS / 2)
        newcomer.result()
        for stream in streams:
            stream.stop_after = len(stream.times) + TRAILING_TOKENS
        for future in running:
            future.result()
        records = {record["request_id"]: record for record in proxy.records(3)}

    # The newcomer's own prefill may cost a step, but the stop is not its doing.
    for stream in streams:
        record = records[stream.name]
        print(record["pauses"], record["interference"])
        assert (record["interference"] or {}).get("suffered_ms", 0) < 1000 * STOP_SECONDS / 2
        longest = max((pause["ms"] for pause in record["pauses"]["longest"]), default=0)
        assert (longest > 900 * STOP_SECONDS) == (which == "engine")


def test_a_stopped_engine_is_hung_until_it_answers_again(tmp_path: Path) -> None:
    config = tmp_path / "streamtap.toml"
    config.write_text('[measure]\nhung_after = "3s"')
    with (
        LlamaServer(tmp_path / "llama") as server,
        streamtap.start(tmp_path, "serve", "--upstream", server.url, "--config", config) as proxy,
    ):
        health = f"{proxy.admin}/healthz/upstream"

        def is_hung_after_another_retry() -> bool:
            body = Client(proxy.url, "impatient", "1, 2,", 4).body
            with pytest.raises(httpx.ReadTimeout):
                http.post(
                    f"{proxy.url}/v1/completions", json=body, timeout=httpx.Timeout(60, read=0.5)
                )
            return http.get(health).status_code == 503

        with stopped(server):
            assert http.get(health).status_code == 200
            proxy.wait_for("the verdict", is_hung_after_another_retry)
            assert "has shown no progress" in http.get(health).text
            assert http.get(f"{proxy.admin}/healthz").status_code == 200
        Client(proxy.url, "patient", "1, 2,", 4).run()
        proxy.wait_until_serving(health)


@pytest.mark.dynamo
def test_dynamo_mocker(tmp_path: Path) -> None:
    with DynamoMocker(tmp_path / "dynamo") as server:
        assert_long_prompt_is_named(server.url, tmp_path / "proxy", streams=3, words=5400)


@pytest.mark.vllm
def test_vllm(vllm: Vllm, tmp_path: Path) -> None:
    assert_long_prompt_is_named(vllm.url, tmp_path, streams=2, words=900)
