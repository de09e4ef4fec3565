"""An upstream that does what each request's body tells it to, and clients for it."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from harness.process import TIMEOUT, http

USAGE = {
    "prompt_tokens": 1200,
    "completion_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 900},
}


class ScriptedUpstream(ThreadingHTTPServer):
    """Streams a chat reply. These keys of the request's body change it:

    `status`, `finish` and `usage` replace 200, "stop" and USAGE, `tokens` is the number of content
    events, and `hold` makes the reply wait after them until `release` is called with the model's
    name. With `stream` false, it waits before its headers.
    """

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._releases: dict[str, threading.Event] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def released(self, model: str) -> threading.Event:
        return self._releases.setdefault(model, threading.Event())

    def release(self, model: str) -> None:
        self.released(model).set()

    def server_close(self) -> None:
        for event in self._releases.values():
            event.set()
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedUpstream

    def do_POST(self) -> None:
        script = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not script["stream"]:
            self.server.released(script["model"]).wait(TIMEOUT)
        self.send_response(script.get("status", 200))
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        if "status" in script:
            return
        with suppress(ConnectionError):
            for _ in range(script.get("tokens", 5)):
                self._send({"choices": [{"index": 0, "delta": {"content": "word "}}]})
            if script.get("hold"):
                self.server.released(script["model"]).wait(TIMEOUT)
            last = {"index": 0, "delta": {}, "finish_reason": script.get("finish", "stop")}
            self._send({"choices": [last], "usage": script.get("usage", USAGE)})
            self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, event: dict[str, Any]) -> None:
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def opened(
    url: str, model: str, headers: dict[str, str] | None = None, **script: object
) -> Iterator[httpx.Response]:
    """A request whose headers have been answered. The client disconnects at the block's end."""
    body = {"model": model, "stream": True, "messages": []} | script
    with http.stream("POST", f"{url}/v1/chat/completions", json=body, headers=headers) as reply:
        yield reply


def send(url: str, model: str, headers: dict[str, str] | None = None, **script: object) -> None:
    with opened(url, model, headers, **script) as reply:
        reply.read()
