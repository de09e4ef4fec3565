"""Records conversations on llama-server, exports them, and replays them with the real aiperf."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from harness import aiperf, install, streamtap
from harness.process import http
from harness.servers import MODEL, LlamaServer
from harness.streamtap import Record, Streamtap

pytestmark = pytest.mark.aiperf

CONVERSATIONS, TURNS = 2, 4
THINK_SECONDS = 1.0


@contextmanager
def cold_server(folder: Path) -> Iterator[Streamtap]:
    """A new streamtap in front of a new llama-server, whose cache is empty."""
    with (
        LlamaServer(folder / "llama", reasoning=False) as llama,
        streamtap.start(folder / "proxy", "serve", "--upstream", llama.url) as proxy,
    ):
        yield proxy


def facts(topic: str, count: int) -> str:
    sentences = (f"Fact {n} about {topic} is that it weighs {n * 7} grams." for n in range(count))
    return " ".join(sentences)


def converse(url: str, topic: str) -> None:
    messages = [{"role": "system", "content": facts(topic, 24)}]
    for turn in range(TURNS):
        messages.append({"role": "user", "content": facts(f"{topic} part {turn}", 6)})
        options = {"max_tokens": 10 + 2 * turn, "ignore_eos": True, "temperature": 0}
        body = {"model": MODEL, "messages": messages, **options}
        reply = http.post(f"{url}/v1/chat/completions", json=body).raise_for_status().json()
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
        # The user's think time is part of what is recorded.
        time.sleep(THINK_SECONDS)


@pytest.fixture(scope="module")
def recording(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, list[Record]]:
    install.python_environment("aiperf")
    with cold_server(tmp_path_factory.mktemp("recording")) as proxy:
        for topic in ["granite", "timber"][:CONVERSATIONS]:
            converse(proxy.url, topic)
        return proxy.log, by_start(proxy.finish())


def by_start(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: record["start"])


def replay(log: Path, folder: Path, *options: str) -> list[Record]:
    with cold_server(folder) as proxy:
        aiperf.replay(log, proxy.url, folder, *options)
        return by_start(proxy.finish())


def cached_share(records: list[Record]) -> float:
    cached: int = sum(record["cached_input_tokens"] for record in records)
    total: int = sum(record["input_tokens"] for record in records)
    return cached / total


def assert_same_work(recorded: list[Record], replayed: list[Record]) -> None:
    assert [record["outcome"] for record in replayed] == ["completed"] * CONVERSATIONS * TURNS
    for key in ["input_tokens", "output_tokens"]:
        before, after = (sorted(record[key] for record in log) for log in (recorded, replayed))
        print(key, before, after)
        assert after == pytest.approx(before, rel=0.1), key
    print("cached share", cached_share(recorded), cached_share(replayed))
    assert cached_share(recorded) > 0.5
    assert cached_share(replayed) == pytest.approx(cached_share(recorded), abs=0.1)


def offsets(records: list[Record]) -> list[float]:
    starts = [datetime.fromisoformat(record["start"]).timestamp() for record in records]
    return [start - starts[0] for start in starts]


def test_mooncake_keeps_the_work_and_the_schedule(
    recording: tuple[Path, list[Record]], tmp_path: Path
) -> None:
    log, recorded = recording
    replayed = replay(log, tmp_path, "--format=mooncake", "--block-size=16")

    print("arrivals", offsets(recorded), offsets(replayed))
    assert offsets(replayed) == pytest.approx(offsets(recorded), abs=THINK_SECONDS)
    assert_same_work(recorded, replayed)


def test_weka_keeps_the_work_and_the_think_times(
    recording: tuple[Path, list[Record]], tmp_path: Path
) -> None:
    log, recorded = recording
    replayed = replay(log, tmp_path, "--format=weka")

    assert_same_work(recorded, replayed)
    assert len(list((tmp_path / "trace").iterdir())) == CONVERSATIONS
    thinking = [record["session"] and record["session"]["think_ms"] for record in replayed]
    print("think times", thinking)
    assert sum((ms or 0) >= THINK_SECONDS * 900 for ms in thinking) >= CONVERSATIONS * (TURNS - 1)
