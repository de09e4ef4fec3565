"""Cut prompts on a real Ollama, buffering in a real nginx, and a cache that is really off."""

import base64
import json
import random
from collections.abc import Iterator
from pathlib import Path

import pytest

import chat
from harness import install, streamtap
from harness.backends import Nginx
from harness.process import free_port, http, run
from harness.servers import MODEL, LlamaServer, Ollama
from harness.streamtap import Record, Streamtap
from incidents.traffic import text

CONTEXT = 512


def first_finding(proxy: Streamtap) -> Record | None:
    findings = json.loads(run(streamtap.binary(), "report", proxy.log, "--json"))["findings"]
    return findings[0] if findings else None


def has(note: str, records: list[Record]) -> list[bool]:
    return [note in record["notes"] for record in records]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ollama]:
    with Ollama(tmp_path_factory.mktemp("ollama"), reasoning=False) as running:
        yield running


@pytest.fixture
def before_ollama(ollama: Ollama, tmp_path: Path) -> Iterator[Streamtap]:
    with streamtap.start(tmp_path, "serve", "--upstream", ollama.url) as running:
        yield running


def ask(proxy: Streamtap, messages: list[Record], context: int = CONTEXT) -> Record:
    options = {"num_ctx": context, "num_predict": 3}
    body = {"model": MODEL, "messages": messages, "options": options, "stream": False}
    reply: Record = http.post(f"{proxy.url}/api/chat", json=body).raise_for_status().json()
    return reply["message"]


def user(content: str) -> Record:
    return {"role": "user", "content": content}


def test_a_cut_prompt_is_found(before_ollama: Streamtap) -> None:
    ask(before_ollama, [user(text(random.Random(1), 1500))])
    [record] = before_ollama.finish()

    assert has("context_truncated", [record]) == [True]
    assert record["cut_input_tokens"] == pytest.approx(1500 - CONTEXT, rel=0.6)
    assert "num_ctx" in before_ollama.output()


def test_a_chat_that_outgrows_its_context_is_found(before_ollama: Streamtap) -> None:
    rng, messages = random.Random(2), []
    for _ in range(5):
        messages.append(user(text(rng, 140)))
        messages.append(ask(before_ollama, messages))
    records = before_ollama.finish()

    assert has("context_truncated", records) == [False, False, False, True, True]
    assert records[-1]["cut_input_tokens"] == pytest.approx(2 * 150, rel=0.3)
    finding = first_finding(before_ollama)
    assert finding
    assert finding["kind"] == "context_truncated"


def test_text_of_any_kind_that_fits_raises_no_alarm(before_ollama: Streamtap) -> None:
    rng = random.Random(3)
    row = "| {:>12} | {:>12} |\n"
    contents = [
        Path(__file__).read_text()[:500],
        "".join(row.format(rng.randrange(99), rng.randrange(99)) for _ in range(12)),
        "今天天气很好我们去公园散步吧" * 4,
        "=" * 2000 + " " * 2000,
        base64.b64encode(rng.randbytes(120)).decode(),
    ]
    messages: list[Record] = []
    for content in contents:
        ask(before_ollama, [user(content)], 2048)
        messages.append(user(content))
        messages.append(ask(before_ollama, messages, 2048))

    assert not any(has("context_truncated", before_ollama.finish()))


def test_a_changing_num_ctx_is_named(before_ollama: Streamtap) -> None:
    for context in range(600, 1000, 50):
        ask(before_ollama, chat.MESSAGES, context)
    before_ollama.finish()

    finding = first_finding(before_ollama)
    assert finding
    assert (finding["kind"], "another num_ctx" in finding["text"]) == ("cold_start", True)


@pytest.mark.parametrize(
    ("directives", "is_held"),
    [
        ("gzip on; gzip_types text/event-stream;", True),
        ("proxy_buffering on;", False),
        ("proxy_buffering off;", False),
    ],
)
def test_buffering_in_nginx_is_found(
    llama: LlamaServer, tmp_path: Path, directives: str, is_held: bool
) -> None:
    """nginx passes on what it has buffered when the server pauses, unless it compresses it."""
    address = f"127.0.0.1:{free_port()}"
    # llama-server asks nginx not to buffer, which vLLM does not.
    location = f"proxy_pass {llama.url}; proxy_ignore_headers X-Accel-Buffering; {directives}"
    config = f"server {{ listen {address}; location / {{ {location} }} }}"
    with (
        Nginx(tmp_path / "nginx", config),
        streamtap.start(tmp_path, "serve", "--upstream", address) as proxy,
    ):
        for tokens in [20, 40, 80]:
            chat.stream(proxy.url, max_tokens=tokens)
        records = proxy.finish()

    assert has("buffered", records) == [is_held] * 3
    for record in records:
        true_tpot = record["server"]["decode_ms"] / (record["output_tokens"] - 1)
        assert record["tpot_ms"] == pytest.approx(true_tpot, rel=0.35)
    assert ((first_finding(proxy) or {}).get("kind") == "buffering") == is_held


def test_speculative_decoding_is_no_buffering(tmp_path: Path) -> None:
    # The model drafts for itself, so that whole drafts are accepted.
    drafter = {
        "--spec-type": "draft-simple",
        "--model-draft": install.model() / "model.gguf",
        "--spec-draft-n-max": 16,
        "--spec-draft-p-min": 0,
    }
    body = {"prompt": "Once upon a time", "n_predict": 150, "temperature": 0, "stream": True}
    body["ignore_eos"] = True
    with (
        LlamaServer(tmp_path / "llama", reasoning=False, extra=drafter) as server,
        streamtap.start(tmp_path, "serve", "--upstream", server.url) as proxy,
    ):
        reply = http.post(f"{proxy.url}/completion", json=body).raise_for_status()
        [record] = proxy.finish()

    timings = json.loads(reply.text.split("data: ")[-1])["timings"]
    assert timings["draft_n_accepted"] > 60
    assert has("buffered", [record]) == [False]


def test_a_cache_that_is_off_is_blamed(tmp_path: Path) -> None:
    messages = [{"role": "system", "content": text(random.Random(4), 300)}, *chat.MESSAGES]
    with (
        LlamaServer(tmp_path / "llama", reasoning=False, switches=["--no-cache-prompt"]) as server,
        streamtap.start(tmp_path, "serve", "--upstream", server.url) as proxy,
    ):
        for _ in range(2):
            chat.stream(proxy.url, messages=messages, max_tokens=2)
        proxy.finish()

    finding = first_finding(proxy)
    assert finding
    assert (finding["kind"], "--no-cache-prompt" in finding["text"]) == ("not_reused", True)
