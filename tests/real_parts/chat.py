"""The chat requests that several tests send, and what their records must say."""

from dataclasses import dataclass
from typing import Any

import openai
from openai.types import CompletionUsage

from harness.servers import MODEL
from harness.streamtap import Record

QUESTION = "Why is the sky blue?"
MESSAGES = [{"role": "user", "content": QUESTION}]
# Twice llama-server's reasoning budget, so that an answer follows the reasoning.
TOKENS = 24
REQUEST = {"model": MODEL, "messages": MESSAGES, "temperature": 0, "max_tokens": TOKENS}
# llama-server's way to make every reply as long as its limit.
FULL_LENGTH = {"ignore_eos": True}

LONG_STORY = [{"role": "user", "content": "Write a long story about a lighthouse keeper."}]

_CITY = {"type": "string", "enum": ["Paris", "London"]}
_PARAMETERS = {"type": "object", "properties": {"city": _CITY}, "required": ["city"]}
# The model is too small to call a tool without an example.
_EXAMPLE = {"name": "get_weather", "arguments": '{"city": "London"}'}
TOOL_REQUEST: dict[str, Any] = {
    "model": MODEL,
    "messages": [
        {"role": "user", "content": "Weather in London?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": _EXAMPLE}],
        },
        {"role": "user", "content": "Weather in Paris?"},
    ],
    "tools": [{"type": "function", "function": {"name": "get_weather", "parameters": _PARAMETERS}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "temperature": 0,
    "max_tokens": 64,
    "stream": True,
    "stream_options": {"include_usage": True},
}


def sums() -> list[dict[str, str]]:
    """Ollama has no reasoning budget, so examples teach the model to close its thought."""
    messages = []
    for n in range(1, 4):
        messages.append({"role": "user", "content": f"What is {n}+{n}?"})
        messages.append(
            {"role": "assistant", "content": f"<think>\nAdd them.</think>It is {2 * n}."}
        )
    return [*messages, {"role": "user", "content": "What is 4+4?"}]


def client(url: str) -> openai.OpenAI:
    """Without retries, which would hide a lost request."""
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


@dataclass
class Reply:
    """A streamed reply as the SDK saw it, with one string for each event."""

    id: str
    reasoning: list[str]
    answer: list[str]
    usages: list[CompletionUsage]


def stream(url: str, *, usage: bool = True, **changes: object) -> Reply:
    options: dict[str, Any] = {"stream_options": {"include_usage": True}} if usage else {}
    with client(url) as sdk:
        request: dict[str, Any] = REQUEST | {"extra_body": FULL_LENGTH} | options | changes
        chunks = list(sdk.chat.completions.create(**request, stream=True))
    deltas = [choice.delta.to_dict() for chunk in chunks for choice in chunk.choices]
    return Reply(
        id=chunks[0].id,
        reasoning=[
            text for d in deltas if (text := d.get("reasoning_content", d.get("reasoning")))
        ],
        answer=[text for d in deltas if (text := d.get("content"))],
        usages=[chunk.usage for chunk in chunks if chunk.usage],
    )


def assert_counts(record: Record, api: str, input_tokens: int, output_tokens: int) -> None:
    """The request completed, with the counts that the server gave its client."""
    expected = {
        "api": api,
        "outcome": "completed",
        "status": 200,
        "request_model": MODEL,
        "token_source": "usage",
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
    }
    assert {key: record[key] for key in expected} == expected
    assert not {"unknown_field", "unparsed_event", "tap_failed"} & set(record["notes"])


def assert_reasoned_then_answered(record: Record, reasoning: int, answer: int) -> None:
    """The record has the events that the client saw of each kind, timed in their order."""
    assert reasoning > 0
    assert answer > 0
    assert record["reasoning_events"] == reasoning
    assert record["output_events"] == reasoning + answer
    assert record["itl_ms"]["count"] == reasoning + answer - 1
    times = ["ttft_ms", "first_answer_ms", "last_output_ms", "duration_ms"]
    assert [record[key] for key in times] == sorted(record[key] for key in times)
    assert record["ended_in"] == "answering"


def assert_not_streamed(record: Record) -> None:
    assert record["streamed"] is False
    assert [record[key] for key in ["ttft_ms", "tpot_ms", "itl_ms"]] == [None, None, None]
