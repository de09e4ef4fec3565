"""Claude Code and Codex, against a scripted server."""

import contextlib
import json
import os
import subprocess
import threading
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from websockets import ConnectionClosedError
from websockets.sync import server as websocket

from harness import install, streamtap
from harness.backends import Phoenix
from harness.process import TIMEOUT, http
from harness.servers import require_isolation

pytestmark = pytest.mark.agents

Json = dict[str, Any]


def messages_reply(request: Json, tokens: int) -> list[Json]:
    """Calls a tool once for each of the user's turns, and then answers."""
    last = next(m for m in reversed(request["messages"]) if m["role"] == "user")
    calls = request.get("tools") and "tool_result" not in json.dumps(last)
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if calls:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": "Read", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": '{"file_path": "notes.txt"}'}
    message = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": request["model"]}
    usage = {"input_tokens": tokens, "output_tokens": 1}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def responses_reply(request: Json, tokens: int) -> list[Json]:
    """The same, in the Responses API."""
    name = uuid.uuid4().hex
    item: Json = {"type": "function_call", "id": f"fc_{name}", "call_id": f"call_{name}"}
    item |= {"name": "exec_command", "arguments": '{"cmd": "cat notes.txt"}'}
    if request["input"][-1].get("type") == "function_call_output":
        text = {"type": "output_text", "text": "Done."}
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [text]}
    usage = {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5}
    response = {"id": f"resp_{name}", "model": request["model"]}
    done = response | {"status": "completed", "output": [item], "usage": usage}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    ]


def warm_up_reply(request: Json, tokens: int) -> list[Json]:
    response = {"id": f"resp_{uuid.uuid4().hex}", "model": request["model"]}
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    done = response | {"status": "completed", "output": [], "usage": usage}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.completed", "response": done},
    ]


class ScriptedModel(BaseHTTPRequestHandler):
    """It reports no cached count, which could hide a change in the prompt."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        replies = {"/v1/messages": messages_reply, "/v1/responses": responses_reply}
        if not (reply := replies.get(self.path.partition("?")[0])):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in reply(json.loads(body), len(body) // 4):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


@pytest.fixture(scope="module")
def model() -> Iterator[str]:
    require_isolation()
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def websocket_model() -> Iterator[tuple[str, list[Json]]]:
    """Its address, and the requests that it has answered. It takes no POST to fall back on."""
    require_isolation()
    requests: list[Json] = []

    def respond(socket: websocket.ServerConnection) -> None:
        assert socket.response
        assert "permessage-deflate" in socket.response.headers["sec-websocket-extensions"]
        # Codex exits without a close frame.
        with contextlib.suppress(ConnectionClosedError):
            for message in socket:
                requests.append(request := json.loads(message))
                reply = responses_reply if request.get("generate", True) else warm_up_reply
                for event in reply(request, 1000 * len(requests)):
                    socket.send(json.dumps(event))

    with websocket.serve(respond, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}", requests


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Phoenix]:
    with Phoenix(tmp_path_factory.mktemp("phoenix")) as backend:
        yield backend


def run_agent(home: Path, *command: str, **variables: str) -> None:
    (home / "notes.txt").write_text("Buy milk.\n")
    env = {"PATH": f"{install.coding_agents()}:{os.environ['PATH']}", "HOME": str(home)} | variables
    subprocess.run(
        command, cwd=home, env=env, stdin=subprocess.DEVNULL, timeout=TIMEOUT, check=True
    )


CLAUDE_VARIABLES = {
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
}


def run_claude(home: Path, url: str) -> None:
    variables = CLAUDE_VARIABLES | {"ANTHROPIC_BASE_URL": url}
    run_agent(home, "claude", "-p", "Read my notes.", **variables)
    run_agent(home, "claude", "--continue", "-p", "Read them again.", **variables)


def run_codex(home: Path, url: str, *, websockets: bool = False) -> None:
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(f"""
        model = "scripted"
        model_provider = "local"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        [model_providers.local]
        name = "local"
        base_url = "{url}/v1"
        env_key = "LOCAL_KEY"
        wire_api = "responses"
        supports_websockets = {json.dumps(websockets)}
    """)
    start = ["codex", "exec", "--skip-git-repo-check"]
    run_agent(home, *start, "Read my notes.", LOCAL_KEY="dummy")
    run_agent(home, *start, "resume", "--last", "Read them again.", LOCAL_KEY="dummy")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agents_run_is_one_session(
    model: str, phoenix: Phoenix, tmp_path: Path, agent: str
) -> None:
    home = tmp_path / "home"
    home.mkdir()
    serve = ["serve", "--upstream", model, "--otlp-endpoint", phoenix.url]
    with streamtap.start(tmp_path, *serve) as proxy:
        {"claude": run_claude, "codex": run_codex}[agent](home, proxy.url)
        records = proxy.finish()

    [session] = {record["session"]["id"] for record in records}
    main_line = [record for record in records if record["session"]["thread"] is None]
    assert [record["session"]["turn"] for record in main_line] == [1, 2, 3, 4]
    assert [record["finish"] for record in main_line] == ["tool_calls", "stop"] * 2
    assert [record["prefix"]["verdict"] for record in main_line] == ["new"] + ["unreported"] * 3
    assert all(record["prefix"]["verdict"] != "prompt_changed" for record in records)

    def listed() -> bool:
        reply = http.get(f"{phoenix.url}/v1/projects/default/sessions").raise_for_status()
        return session in [entry["session_id"] for entry in reply.json()["data"]]

    phoenix.wait_for("the session", listed)


def test_run_measures_claude_code(
    model: str, tmp_path: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    command = [str(streamtap.binary()), "run", "--", "claude", "-p", "Read my notes."]
    run_agent(tmp_path, *command, ANTHROPIC_BASE_URL=model, **CLAUDE_VARIABLES)

    stdout, stderr = capfd.readouterr()
    assert stdout == "Done.\n"
    [call] = [line.split() for line in stderr.splitlines() if line.endswith("tool_calls")]
    # The wait, the answer and the tool each have a time.
    assert sum(word in ("ms", "s") for word in call) == 3


def test_codex_over_a_websocket(websocket_model: tuple[str, list[Json]], tmp_path: Path) -> None:
    url, requests = websocket_model
    home = tmp_path / "home"
    home.mkdir()
    with streamtap.start(tmp_path, "serve", "--upstream", url) as proxy:
        run_codex(home, proxy.url, websockets=True)
        records = proxy.finish()

    assert any("previous_response_id" in request for request in requests)
    assert [record["input_tokens"] for record in records] == [
        1000 * (position + 1) for position in range(len(requests))
    ]
    assert {(r["transport"], r["request_model"], r["outcome"]) for r in records} == {
        ("websocket", "scripted", "completed")
    }
    assert len({record["session"]["id"] for record in records}) == 1
    answered = [record for record in records if record["ttft_ms"] is not None]
    assert len(answered) < len(records), "Codex sent no warm-up"
    assert [record["finish"] for record in answered] == ["tool_calls", "stop"] * 2
    assert [record["session"]["turn"] for record in records] == list(range(1, len(records) + 1))
    assert all(record["prefix"]["verdict"] != "prompt_changed" for record in records)
