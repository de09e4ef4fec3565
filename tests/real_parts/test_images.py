"""Images on a real Ollama: their many bytes and few tokens must not look like a cut prompt."""

import base64
import json
import random
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import streamtap
from harness.process import http, run
from harness.servers import VISION_MODEL, Ollama
from harness.streamtap import Record, Streamtap
from incidents.traffic import text

QUESTION = "What is the main color? Answer in one word."
OPTIONS = {"num_predict": 8, "temperature": 0}
# One tile and the overview, of 16 tokens each.
IMAGE_TOKENS = 32
# Each new image takes seconds to encode, and Ollama remembers them. So there are only two.
RED, BLUE = 0, 2


def noisy_png(channel: int, side: int = 400) -> str:
    """Half a megabyte of base64, for a square in which one color prevails."""
    rng = random.Random(channel)
    floors = [192 * (index == channel) for index in range(3)] * side
    rows = [b"\0" + bytes(floor + rng.randrange(64) for floor in floors) for _ in range(side)]
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n"
    for chunk in [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"]:
        png += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return base64.b64encode(png).decode()


@pytest.fixture(scope="module")
def ollama(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ollama]:
    with Ollama(tmp_path_factory.mktemp("ollama"), reasoning=False) as running:
        running.install_vision_model()
        yield running


@pytest.fixture
def proxy(ollama: Ollama, tmp_path: Path) -> Iterator[Streamtap]:
    with streamtap.start(tmp_path, "serve", "--upstream", ollama.url) as running:
        yield running


def post(proxy: Streamtap, path: str, **fields: object) -> Record:
    body = {"model": VISION_MODEL, "stream": False} | fields
    reply: Record = http.post(f"{proxy.url}{path}", json=body).raise_for_status().json()
    return reply


def user(content: str, *images: str) -> Record:
    return {"role": "user", "content": content, "images": images}


def ask(proxy: Streamtap, messages: list[Record]) -> Record:
    message: Record = post(proxy, "/api/chat", messages=messages, options=OPTIONS)["message"]
    return message


def by_chat(proxy: Streamtap, *images: str) -> str:
    return str(ask(proxy, [user(QUESTION, *images)])["content"])


def by_generate(proxy: Streamtap, *images: str) -> str:
    reply = post(proxy, "/api/generate", prompt=QUESTION, images=images, options=OPTIONS)
    return str(reply["response"])


def by_openai(proxy: Streamtap, *images: str) -> str:
    urls = [{"url": f"data:image/png;base64,{image}"} for image in images]
    parts = [{"type": "image_url", "image_url": url} for url in urls]
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": QUESTION}]}]
    reply = post(proxy, "/v1/chat/completions", messages=messages, max_tokens=8, temperature=0)
    return str(reply["choices"][0]["message"]["content"])


def cuts(records: list[Record]) -> list[bool]:
    return ["context_truncated" in record["notes"] for record in records]


def reports_a_cut(proxy: Streamtap) -> bool:
    findings = json.loads(run(streamtap.binary(), "report", proxy.log, "--json"))["findings"]
    return any(finding["kind"] == "context_truncated" for finding in findings)


def test_an_image_that_fits_raises_no_alarm(proxy: Streamtap) -> None:
    cases = [(by_chat, RED, "red"), (by_generate, BLUE, "blue"), (by_openai, RED, "red")]
    for send, channel, color in cases:
        send(proxy)
        assert color in send(proxy, noisy_png(channel)).lower()
    records = proxy.finish()

    assert cuts(records) == [False] * 6
    assert not reports_a_cut(proxy)
    for plain, pictured in zip(records[::2], records[1::2], strict=True):
        assert pictured["request_bytes"] > 400_000
        assert pictured["input_tokens"] >= plain["input_tokens"] + IMAGE_TOKENS


def test_a_chat_with_images_raises_no_alarm_until_it_is_cut(proxy: Streamtap) -> None:
    rng = random.Random(1)
    messages: list[Record] = []

    def say(*images: str) -> None:
        messages.append(user(text(rng, 80), *images))
        messages.append(ask(proxy, messages))

    for images in [[noisy_png(RED)], [], [noisy_png(BLUE)], []]:
        say(*images)
    records = proxy.records(at_least=4)

    assert cuts(records) == [False] * 4
    assert not reports_a_cut(proxy)
    # Only a turn that is linked to the one before is compared with it.
    previous = [record["session"]["previous_span_id"] for record in records[1:]]
    assert previous == [record["span_id"] for record in records[:-1]]
    first, second, third, _ = (record["input_tokens"] for record in records)
    assert third - second > second - first + IMAGE_TOKENS / 2

    # The context has no room for a third image, so Ollama drops the first turn.
    say(noisy_png(RED))
    assert cuts(proxy.finish()) == [False] * 4 + [True]
    assert reports_a_cut(proxy)
