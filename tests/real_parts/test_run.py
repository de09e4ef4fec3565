"""`streamtap run` around scripts that use the official SDKs, and in a real terminal."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import streamtap
from harness.process import TIMEOUT, environment
from harness.servers import MODEL, LlamaServer, Ollama, require_isolation
from harness.streamtap import Record
from harness.terminal import PROMPT, Terminal

PREAMBLE = f"ask = dict(model={MODEL!r}, messages=[dict(role='user', content='Count to ten.')])\n"
OPENAI = """
import openai
sdk = openai.OpenAI(api_key="dummy")
for stream in [True, False]:
    list(sdk.chat.completions.create(**ask, max_tokens=20, stream=stream))
"""
ANTHROPIC = """
import anthropic
list(anthropic.Anthropic(api_key="dummy").messages.create(**ask, max_tokens=20, stream=True))
"""
OLLAMA = """
import ollama
list(ollama.chat(**ask, options=dict(num_predict=8), stream=True))
"""
ENDLESS = """
import openai
options = dict(max_tokens=4000, stream=True, extra_body=dict(ignore_eos=True))
with openai.OpenAI(api_key="dummy").chat.completions.create(**ask, **options) as chunks:
    try:
        for number, _ in enumerate(chunks):
            number == 3 and print("streaming", flush=True)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        input()
        raise SystemExit(5)
"""


def measure(folder: Path, script: str, **variables: str) -> tuple[list[Record], str]:
    command = [
        streamtap.binary(),
        "run",
        "--log=log",
        "--",
        sys.executable,
        "-c",
        PREAMBLE + script,
    ]
    env = environment(variables)
    done = subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return [json.loads(line) for line in (folder / "log").read_text().splitlines()], done.stderr


def test_each_sdk_reaches_its_own_server(llama: LlamaServer, tmp_path: Path) -> None:
    with Ollama(tmp_path / "ollama", reasoning=False) as ollama:
        records, summary = measure(
            tmp_path,
            OPENAI + ANTHROPIC + OLLAMA,
            OPENAI_BASE_URL=f"{llama.url}/v1",
            ANTHROPIC_BASE_URL=llama.url,
            OLLAMA_HOST=ollama.url.removeprefix("http://"),
        )

    assert [(it["api"], f"http://{it['upstream']}", it["outcome"]) for it in records] == [
        ("openai.chat", llama.url, "completed"),
        ("openai.chat", llama.url, "completed"),
        ("anthropic.messages", llama.url, "completed"),
        ("ollama.chat", ollama.url, "completed"),
    ]
    assert "streamtap saw 4 requests" in summary
    assert "1 reply was not streamed" in summary
    assert max(map(len, summary.splitlines())) <= 80


@pytest.mark.agents
def test_an_sdks_default_server_is_used(tmp_path: Path) -> None:
    require_isolation()
    with Ollama(tmp_path / "ollama", {"OLLAMA_HOST": "http://127.0.0.1:11434"}, reasoning=False):
        [record], _ = measure(tmp_path, OLLAMA)
    assert (record["upstream"], record["outcome"]) == ("127.0.0.1:11434", "completed")


def test_the_terminals_keys_are_the_programs(llama: LlamaServer, tmp_path: Path) -> None:
    (tmp_path / "agent.py").write_text(PREAMBLE + ENDLESS)
    with Terminal(tmp_path, {"OPENAI_BASE_URL": f"{llama.url}/v1"}) as terminal:
        terminal.enter(f"{streamtap.binary()} run -- {sys.executable} agent.py")
        terminal.wait_for("streaming")
        terminal.press("C-z")
        terminal.wait_for("Stopped")
        terminal.enter("clear; fg")
        terminal.wait_for("agent.py")
        terminal.press("C-c")
        # A second interrupt would end the wait for this line.
        assert "saw" not in terminal.wait_for("interrupted")
        terminal.enter("")
        terminal.wait_for("cancelled", "Findings", PROMPT)
        terminal.enter("echo status $?")
        terminal.wait_for("status 5")
