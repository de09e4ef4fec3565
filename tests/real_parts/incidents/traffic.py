"""Users who hold conversations: each waits for its reply, thinks, and sends the next turn."""

import json
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from chat import TOOL_REQUEST
from harness.process import TIMEOUT
from harness.servers import MODEL

# Each is one token of the model's.
WORDS = """time year people way day man thing woman life child world school state family student
    group country problem hand part place case week company system program question work number
    night point home water room mother area money story fact month lot right study book eye job
    word business issue side kind head house service friend father power hour game line end"""
*TOOL_EXAMPLE, TOOL_QUESTION = TOOL_REQUEST["messages"]

Json = dict[str, Any]


@dataclass(frozen=True)
class Users:
    """Sizes are in tokens and times in seconds. A pair is a range to draw from."""

    count: int
    system: int
    message: tuple[int, int]
    output: tuple[int, int]
    think: tuple[float, float]
    client: str = "chat/1.0"
    turns: int = 4
    # When they arrive and leave, from the start of the run.
    start: float = 0
    stop: float = float("inf")
    stream: bool = True
    # Whether the system prompt begins with the time.
    clock: bool = False
    # Whether each user has a system prompt of its own.
    private: bool = False
    # Whether the turns are an agent's, so that thinking is the time in a tool.
    tools: bool = False
    timeout: float = TIMEOUT
    retries: int = 0
    # They are asked for in turn.
    models: tuple[str, ...] = (MODEL,)
    # Set to use Ollama's own API, with these keys in each request.
    native: Json | None = None


def text(rng: random.Random, tokens: int) -> str:
    return " ".join(rng.choices(WORDS.split(), k=tokens))


def play(url: str, groups: list[Users], seconds: float, seed: str) -> None:
    """Returns once every request that began within `seconds` has ended."""
    began = time.monotonic()
    threads = [
        threading.Thread(target=User(url, users, seed, f"{g}/{n}").run, args=(began, seconds))
        for g, users in enumerate(groups)
        for n in range(users.count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


class User:
    def __init__(self, url: str, users: Users, seed: str, name: str) -> None:
        self.url, self.users = url, users
        self.rng = random.Random(f"{seed}/{name}")
        self.system = text(self.rng if users.private else random.Random(seed), users.system)
        self.sent = 0

    def run(self, began: float, seconds: float) -> None:
        users, rng = self.users, self.rng
        end = began + min(seconds, users.stop)
        time.sleep(users.start + rng.uniform(0, min(users.think[1], 1.5)))
        history: list[Json] = []
        with httpx.Client(trust_env=False, headers={"user-agent": users.client}) as http:
            while time.monotonic() < end:
                if self.sent % users.turns == 0:
                    history = []
                history.append(self.next_message(history))
                answer = self.ask(http, history)
                history += self.reply_messages(answer)
                time.sleep(max(0, min(rng.uniform(*users.think), end - time.monotonic())))

    def next_message(self, history: list[Json]) -> Json:
        content = text(self.rng, self.rng.randint(*self.users.message))
        if self.users.tools and not history:
            return dict(TOOL_QUESTION)
        if self.users.tools:
            return {"role": "tool", "tool_call_id": str(self.sent), "content": content}
        return {"role": "user", "content": content}

    def reply_messages(self, answer: str) -> list[Json]:
        if not self.users.tools:
            return [{"role": "assistant", "content": answer or "Yes."}]
        call = TOOL_EXAMPLE[1]["tool_calls"][0] | {"id": str(self.sent)}
        return [{"role": "assistant", "content": answer, "tool_calls": [call]}]

    def request(self, history: list[Json]) -> tuple[str, Json]:
        users, tokens = self.users, self.rng.randint(*self.users.output)
        clock = f"The time is {time.time():.3f}. " if users.clock else ""
        body: Json = {
            "model": users.models[self.sent % len(users.models)],
            "messages": [{"role": "system", "content": clock + self.system}, *history],
            "stream": users.stream,
        }
        if users.native is not None:
            return "/api/chat", body | {"options": {"num_predict": tokens}} | users.native
        body |= {"max_tokens": tokens, "ignore_eos": True}
        if users.tools:
            messages = [body["messages"][0], *TOOL_EXAMPLE, *history]
            body = TOOL_REQUEST | {"messages": messages, "stream": users.stream}
        if users.stream:
            body["stream_options"] = {"include_usage": True}
        return "/v1/chat/completions", body

    def ask(self, http: httpx.Client, history: list[Json]) -> str:
        path, body = self.request(history)
        self.sent += 1
        for _ in range(1 + self.users.retries):
            with suppress(httpx.HTTPError, TimeoutError):
                return self.attempt(http, path, body)
            time.sleep(0.1)
        return ""

    def attempt(self, http: httpx.Client, path: str, body: Json) -> str:
        timeout, answer = self.users.timeout, ""
        deadline = time.monotonic() + timeout
        with http.stream("POST", self.url + path, json=body, timeout=timeout) as reply:
            for line in reply.raise_for_status().iter_lines():
                if time.monotonic() > deadline:
                    raise TimeoutError
                if (data := line.removeprefix("data: ")).startswith("{"):
                    event = json.loads(data)
                    [part] = event.get("choices") or [event]
                    answer += (part.get("delta") or part.get("message") or {}).get("content") or ""
        return answer
