"""`--engine-metrics` and `what-if` on real engines."""

import json
import random
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

import chat
from harness import aiperf, streamtap
from harness.process import http, run
from harness.servers import MODEL, LlamaServer, Ollama
from harness.streamtap import Record, Streamtap
from incidents import scenarios
from incidents.deployment import Setup, deploy
from incidents.scenarios import VLLM, Plan
from incidents.traffic import Users, play

# Together their conversations hold about 5,000 tokens.
TALKERS = Users(8, 300, message=(60, 100), output=(8, 12), think=(3, 6), private=True)
SMALL_CACHE = 4096
# The CPU build's default of 128 would leave that cache only 32 blocks.
SMALL_BLOCK = 32


@contextmanager
def polling(folder: Path, url: str) -> Iterator[Streamtap]:
    with streamtap.start(folder, "serve", "--upstream", url, "--engine-metrics") as proxy:
        yield proxy


def command(*arguments: str | Path) -> Record:
    result: Record = json.loads(run(streamtap.binary(), *arguments, "--json"))
    return result


def has_state(proxy: Streamtap, key: str) -> bool:
    return any((record["engine_state"] or {}).get(key) for record in proxy.records())


@pytest.mark.parametrize("metrics", [True, False])
def test_llama_server_still_goes_to_sleep(tmp_path: Path, metrics: bool) -> None:
    extra = {"--sleep-idle-seconds": 3}
    with (
        LlamaServer(tmp_path / "llama", extra=extra, metrics=metrics) as llama,
        polling(tmp_path, llama.url) as proxy,
    ):

        def was_read() -> bool:
            chat.stream(proxy.url, max_tokens=60)
            return has_state(proxy, "running")

        proxy.wait_for("a reading", was_read)
        llama.wait_for("its sleep", lambda: http.get(f"{llama.url}/props").json()["is_sleeping"])
        state = proxy.finish()[-1]["engine_state"]

    assert (state["slots"], state["kv_usage"]) == (2, None)


def test_ollama_still_unloads_its_model(tmp_path: Path) -> None:
    body = {"model": MODEL, "prompt": "Once", "keep_alive": "3s", "options": {"num_predict": 40}}
    with Ollama(tmp_path / "ollama") as ollama, polling(tmp_path, ollama.url) as proxy:

        def was_read() -> bool:
            http.post(f"{proxy.url}/api/generate", json=body).raise_for_status()
            return has_state(proxy, "cpu_share")

        proxy.wait_for("a reading", was_read)
        ollama.wait_for("unloading", lambda: not http.get(f"{ollama.url}/api/ps").json()["models"])
        assert proxy.finish()[-1]["engine_state"]["cpu_share"] == 1


@pytest.mark.vllm
def test_a_starved_kv_cache_is_named_with_its_preemptions(tmp_path: Path) -> None:
    plan = Plan.draw(VLLM, random.Random(1))
    scenarios.too_little_kv_memory(plan)
    with deploy(plan.setup, tmp_path) as vllm, polling(tmp_path, vllm.url) as proxy:
        play(proxy.url, [plan.usual, *plan.others], plan.calm + plan.length, "1")
        proxy.finish()
        lines = http.get(f"{vllm.url}/metrics").text.splitlines()
    [counter] = [float(it.split()[-1]) for it in lines if it.startswith("vllm:num_preemptions_t")]

    first = command("report", proxy.log)["findings"][0]
    print(counter, first)
    assert (first["kind"], first["limit"]) == ("queueing", "kv_memory")
    assert counter > 0
    assert first["preemptions"] == pytest.approx(counter, rel=0.1)


def record(folder: Path, block_size: int | None = None) -> Path:
    """Conversations on a vLLM that has an ample cache, and reports its cached tokens."""
    with (
        deploy(Setup(VLLM, block_size=block_size, details=True), folder) as vllm,
        streamtap.start(folder, "serve", "--upstream", vllm.url) as proxy,
    ):
        play(proxy.url, [TALKERS], 75, "1")
        proxy.finish()
    return proxy.log


@pytest.mark.vllm
@pytest.mark.timeout(900)
def test_a_default_vllm_gives_its_hit_rate(tmp_path: Path) -> None:
    recording = record(tmp_path / "recording")
    with deploy(Setup(VLLM), tmp_path) as vllm, polling(tmp_path, vllm.url) as proxy:
        play(proxy.url, [TALKERS], 75, "1")
        assert all(record["cached_input_tokens"] is None for record in proxy.finish())

    polled, told = (
        command("report", it)["overall"]["cache_share"] for it in (proxy.log, recording)
    )
    print(polled, told)
    assert polled == pytest.approx(told, abs=0.05)
    assert command("what-if", proxy.log)["today"]["agrees"]


@pytest.mark.vllm
@pytest.mark.timeout(900)
def test_the_prediction_for_a_small_cache_comes_true(tmp_path: Path) -> None:
    recording = record(tmp_path / "recording", SMALL_BLOCK)
    prediction = command("what-if", recording, "--cache-tokens", str(SMALL_CACHE))
    assert prediction["requests"] >= 100
    assert prediction["hit_share"] < prediction["today"]["observed_hit_share"] - 0.1
    small = Setup(VLLM, kv_tokens=SMALL_CACHE, block_size=SMALL_BLOCK, details=True)
    with (
        deploy(small, tmp_path) as vllm,
        streamtap.start(tmp_path, "serve", "--upstream", vllm.url) as proxy,
    ):
        # At full speed, the misses overload one core. A chat template would lengthen each prompt.
        options = ["--format=mooncake", "--block-size=16", "--speed=0.6"]
        aiperf.replay(recording, proxy.url, tmp_path, *options, endpoint="completions")
        proxy.finish()

    replayed = command("report", proxy.log)["overall"]
    print(prediction, replayed["cache_share"])
    assert replayed["outcomes"]["completed"] == prediction["requests"]
    assert replayed["cache_share"] == pytest.approx(prediction["hit_share"], abs=0.05)


@pytest.mark.vllm
def test_polling_makes_no_pauses(tmp_path: Path) -> None:
    """One stream at a time, through two proxies in turn, of which one polls."""
    with (
        deploy(Setup(VLLM), tmp_path) as vllm,
        polling(tmp_path / "on", vllm.url) as on,
        streamtap.start(tmp_path / "off", "serve", "--upstream", vllm.url) as off,
    ):
        for proxy in [on, off] * 8:
            chat.stream(proxy.url, max_tokens=150)
        runs = [on.finish(), off.finish()]

    assert all(record["engine_state"]["running"] == 1 for record in runs[0])
    for key in ["p50", "mean", "p99", "max"]:
        print(key, [statistics.median(it["itl_ms"][key] for it in records) for records in runs])
    pauses = [sum(record["pauses"]["count"] for record in records) for records in runs]
    print("pauses", pauses)
    assert pauses[0] <= pauses[1] + 2
