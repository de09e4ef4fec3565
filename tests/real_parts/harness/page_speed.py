"""Times `top` and the live page of a proxy that has carried many requests."""

import argparse
import asyncio
import json
import random
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

from . import chromium, streamtap
from .process import http, run

MODELS = 24
CONNECTIONS = 32
# Enough to give the finding of errors a long list of requests.
FAILING_SHARE = 0.2
# After one view, the proxy holds the next back for up to this many seconds.
COOLDOWN = 0.5
USAGE = {"prompt_tokens": 900, "completion_tokens": 5}
REPLY = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": USAGE}


def message(first_line: str, body: object) -> bytes:
    """Its body ends in a line break, by which the other side knows the end."""
    text = json.dumps(body) + "\n"
    return f"{first_line}\r\nhost: x\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    good, bad = message("HTTP/1.1 200 OK", REPLY), message("HTTP/1.1 503 Busy", {"error": {}})
    with suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
        while await reader.readuntil(b"}\n"):
            writer.write(bad if random.random() < FAILING_SHARE else good)
    writer.close()


async def ask(port: int, numbers: Iterator[int]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for number in numbers:
        messages = [{"role": "user", "content": f"Question {number}"}]
        body = {"model": f"model-{number % MODELS}", "messages": messages}
        writer.write(message("POST /v1/chat/completions HTTP/1.1", body))
        await reader.readuntil(b"}\n")
    writer.close()


async def load(upstream: socket.socket, url: str, count: int) -> None:
    server = await asyncio.start_server(answer, sock=upstream.dup())
    port, numbers = int(url.rsplit(":", 1)[1]), iter(range(count))
    await asyncio.gather(*(ask(port, numbers) for _ in range(CONNECTIONS)))
    server.close()


def milliseconds(work: Callable[[], object]) -> float:
    time.sleep(COOLDOWN)
    began = time.monotonic()
    work()
    return (time.monotonic() - began) * 1e3


def painted(page: Page, selector: str) -> None:
    page.wait_for_function("it => document.querySelector(it)", arg=selector)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")


def one_round(admin: str, page: Page) -> dict[str, float]:
    def open_page() -> None:
        page.goto(admin)
        painted(page, "#recent-rows button")

    def list_finding() -> None:
        page.get_by_role("button", name="List the").first.dispatch_event("click")
        painted(page, "#recent-rows > :nth-child(51)")

    def busy_in_a_refresh() -> float:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        busy = []
        for _ in range(2):
            page.wait_for_event("request")
            metrics = session.send("Performance.getMetrics")["metrics"]
            busy += [it["value"] * 1e3 for it in metrics if it["name"] == "TaskDuration"]
        return float(busy[1] - busy[0])

    # An open page would compete for the cores.
    page.goto("about:blank")
    top = partial(run, streamtap.binary("release"), "top", "--once", admin)
    return {
        "The page's data": milliseconds(partial(http.get, f"{admin}/page/view.json")),
        "top --once": milliseconds(top),
        "Opening the page": milliseconds(open_page),
        "Listing a finding": milliseconds(list_finding),
        "Refreshing that list": busy_in_a_refresh(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-page", description=__doc__)
    parser.add_argument("requests", nargs="*", type=int, default=[20_000, 300_000])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for count in options.requests:
        with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as it:
            upstream = f"--upstream=127.0.0.1:{it.getsockname()[1]}"
            flags = ["--listen=0", "--admin-listen=0", upstream]
            serve = [str(streamtap.binary("release")), "serve", "--quiet", *flags]
            with streamtap.Streamtap(serve, Path(folder)) as proxy:
                asyncio.run(load(it, proxy.url, count))
                with chromium.launch() as browser:
                    page = browser.new_page()
                    rounds = [one_round(proxy.admin, page) for _ in range(options.rounds)]
                    rows = page.locator("#recent-rows button").count()
        print(f"\n{count:,} requests, of which the finding lists {rows:,}")
        for name in rounds[0]:
            print(f"{name:22}{statistics.median(times[name] for times in rounds):8.0f} ms")


if __name__ == "__main__":
    main()
