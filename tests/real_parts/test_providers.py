"""Real clients of Bedrock, Vertex AI, audio, images and WebSockets, against scripted servers.

Every client is given dummy credentials and a loopback address, so that it looks for neither.
"""

import base64
import json
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anthropic
import boto3
import botocore.exceptions
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSPreparedRequest, AWSRequest
from botocore.client import BaseClient
from botocore.config import Config
from botocore.credentials import Credentials
from websockets.sync.client import connect
from websockets.sync.server import Server, ServerConnection, serve

from harness import streamtap
from harness.process import http
from harness.streamtap import Record, Streamtap

Json = dict[str, Any]

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
SOUND = bytes(range(256)) * 4096
WORDS = ["One", " two", " three"]
USAGE = {"input_tokens": 7, "output_tokens": 3}
MESSAGE = {"id": "m1", "type": "message", "role": "assistant", "model": "c", "usage": USAGE}
CLAUDE_REPLY = MESSAGE | {"content": [{"type": "text", "text": "One"}], "stop_reason": "end_turn"}
CLAUDE_EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"content": []}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    *(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
        for word in WORDS
    ),
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
    {"type": "message_stop"},
]
CONVERSE_USAGE = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}


def aws_message(name: str, payload: Json, kind: str = "event") -> bytes:
    headers = b"".join(
        struct.pack(f"!B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in {":message-type": kind, f":{kind}-type": name}.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack("!I", zlib.crc32(message)) + headers + body
    return message + struct.pack("!I", zlib.crc32(message))


def converse_events(*, fails: bool) -> Iterator[bytes]:
    yield aws_message("messageStart", {"role": "assistant"})
    for word in WORDS:
        yield aws_message("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}})
    if fails:
        yield aws_message("throttlingException", {"message": "secret"}, "exception")
        return
    yield aws_message("messageStop", {"stopReason": "end_turn"})
    yield aws_message("metadata", {"usage": CONVERSE_USAGE, "metrics": {"latencyMs": 1}})


class CloudHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        binary = "application/vnd.amazon.eventstream"
        if "/model/signed" in self.path and not self.is_signed(body):
            self.send_error(403)
        elif self.path.endswith("/converse-stream"):
            self.reply(binary, converse_events(fails="failing" in self.path))
        elif self.path.endswith("/converse"):
            message = {"role": "assistant", "content": [{"text": "One"}]}
            whole = {"output": {"message": message}, "stopReason": "end_turn"}
            self.reply("application/json", [json.dumps(whole | {"usage": CONVERSE_USAGE}).encode()])
        elif self.path.endswith("/invoke-with-response-stream"):
            encoded = (base64.b64encode(json.dumps(e).encode()).decode() for e in CLAUDE_EVENTS)
            self.reply(binary, (aws_message("chunk", {"bytes": event}) for event in encoded))
        elif self.path.endswith(":streamRawPredict"):
            events = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in CLAUDE_EVENTS)
            self.reply("text/event-stream", map(str.encode, events))
        elif self.path.endswith("/transcriptions"):
            events = [{"type": "transcript.text.delta", "delta": word} for word in WORDS]
            events.append({"type": "transcript.text.done", "text": "".join(WORDS)})
            self.reply("text/event-stream", (f"data: {json.dumps(e)}\n\n".encode() for e in events))
        elif self.path.endswith("/speech"):
            self.reply("audio/mpeg", [SOUND])
        elif self.path.endswith("/edits"):
            whole = {"created": 1, "data": [{"b64_json": "AAAA"}], "usage": USAGE}
            self.reply("application/json", [json.dumps(whole).encode()])
        else:
            self.reply("application/json", [json.dumps(CLAUDE_REPLY).encode()])

    def is_signed(self, body: bytes) -> bool:
        """Signs the request again as it arrived, which is what AWS does."""
        given = dict(part.split("=") for part in self.headers["authorization"].split(", "))
        headers = {name: self.headers[name] for name in given["SignedHeaders"].split(";")}
        request = AWSRequest("POST", f"http://{headers['host']}{self.path}", headers, body)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(*KEYS.values()), "bedrock", "us-east-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        return signer.signature(text, request) == given["Signature"]

    def reply(self, content_type: str, parts: Iterable[bytes]) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.writelines(parts)

    def log_message(self, *_: object) -> None:
        pass


def address_of(server: ThreadingHTTPServer | Server) -> str:
    return f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def in_front_of(server: ThreadingHTTPServer | Server, folder: Path) -> Iterator[Streamtap]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    upstream = address_of(server)
    with streamtap.start(folder, "serve", "--upstream", upstream, "--log-level=debug") as proxy:
        yield proxy
    server.shutdown()


@pytest.fixture
def cloud_server() -> Iterator[ThreadingHTTPServer]:
    with ThreadingHTTPServer(("127.0.0.1", 0), CloudHandler) as server:
        yield server


@pytest.fixture
def cloud(
    cloud_server: ThreadingHTTPServer, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Streamtap]:
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield from in_front_of(cloud_server, tmp_path)


def summary(records: list[Record], *keys: str) -> list[tuple[object, ...]]:
    return [tuple(record[key] for key in keys) for record in records]


def bedrock_client(url: str) -> BaseClient:
    config = Config(retries={"max_attempts": 0}, proxies={})
    return boto3.client(
        "bedrock-runtime", endpoint_url=url, region_name="us-east-1", config=config, **KEYS
    )


def test_boto3_reads_the_same_streams_that_are_measured(cloud: Streamtap) -> None:
    client = bedrock_client(cloud.url)
    messages = [{"role": "user", "content": [{"text": "Count"}]}]
    events = list(client.converse_stream(modelId=ARN, messages=messages)["stream"])
    assert [e["contentBlockDelta"]["delta"]["text"] for e in events[1:4]] == WORDS
    assert client.converse(modelId="m", messages=messages)["usage"] == CONVERSE_USAGE
    chunks = client.invoke_model_with_response_stream(modelId="m", body="{}")["body"]
    assert [json.loads(chunk["chunk"]["bytes"]) for chunk in chunks] == CLAUDE_EVENTS
    with pytest.raises(botocore.exceptions.EventStreamError):
        list(client.converse_stream(modelId="failing", messages=messages)["stream"])

    cloud.records(at_least=4)
    for route in ["/page/view.json", "/metrics"]:
        shown = http.get(cloud.admin + route).text
        assert ":ACCOUNT:" in shown
        assert "123456789012:" not in shown
    records = sorted(cloud.finish(), key=lambda record: record["start"])
    assert summary(records, "api", "outcome", "input_tokens", "output_events") == [
        ("bedrock.converse", "completed", 7, 3),
        ("bedrock.converse", "completed", 7, None),
        ("bedrock.invoke", "completed", 7, 3),
        ("bedrock.converse", "stream_error", None, 3),
    ]
    assert records[3]["error"]["type"] == "throttlingException"
    assert records[0]["request_model"] == ARN.replace("123456789012", "ACCOUNT")
    assert "123456789012" not in json.dumps(records) + cloud.output()
    assert cloud.output().count("SigV4") == 1


def test_a_signature_for_the_upstreams_host_stays_valid(
    cloud: Streamtap, cloud_server: ThreadingHTTPServer
) -> None:
    """This is the set-up that docs/reference.md shows."""
    request = {"modelId": "signed:0", "messages": []}
    client = bedrock_client(address_of(cloud_server))

    def send_to_streamtap(request: AWSPreparedRequest, **_: object) -> None:
        request.headers["Host"] = urlsplit(request.url).netloc
        request.url = request.url.replace(client.meta.endpoint_url, cloud.url)

    client.meta.events.register("before-send", send_to_streamtap)
    assert client.converse(**request)["usage"] == CONVERSE_USAGE
    cloud.records(at_least=1)
    assert "SigV4" not in cloud.output()
    with pytest.raises(botocore.exceptions.ClientError):
        bedrock_client(cloud.url).converse(**request)

    assert summary(cloud.finish(), "status") == [(200,), (403,)]
    assert "SigV4" in cloud.output()


def test_openais_audio_and_images(cloud: Streamtap) -> None:
    client = openai.OpenAI(base_url=f"{cloud.url}/v1", api_key="dummy")
    events = client.audio.transcriptions.create(model="t", file=("a.mp3", SOUND), stream=True)
    assert [event.delta for event in list(events)[:3]] == WORDS
    assert client.audio.speech.create(model="s", voice="alloy", input="One").read() == SOUND
    assert client.images.edit(model="i", image=("a.png", SOUND), prompt="One").data

    records = sorted(cloud.finish(), key=lambda record: record["start"])
    assert summary(records, "api", "request_model", "outcome", "output_tokens") == [
        ("openai.transcription", "t", "completed", None),
        ("openai.speech", "s", "completed", None),
        ("openai.images", "i", "completed", 3),
    ]
    assert [record["ttft_ms"] is not None for record in records] == [True, True, False]


@pytest.mark.parametrize("api", ["bedrock.invoke", "anthropic.messages"])
def test_anthropics_cloud_clients(cloud: Streamtap, api: str) -> None:
    if api == "bedrock.invoke":
        client = anthropic.AnthropicBedrock(
            base_url=cloud.url, aws_region="us-east-1", aws_access_key="a", aws_secret_key="b"
        )
    else:
        client = anthropic.AnthropicVertex(
            base_url=f"{cloud.url}/v1", region="us-east5", project_id="p", access_token="dummy"
        )
    request = {"model": "c", "max_tokens": 9, "messages": [{"role": "user", "content": "Count"}]}
    with client.messages.stream(**request) as stream:
        assert list(stream.text_stream) == WORDS
    assert client.messages.create(**request).content[0].text == "One"

    records = sorted(cloud.finish(), key=lambda record: record["start"])
    keys = ("api", "request_model", "outcome", "finish", "input_tokens", "output_tokens")
    assert summary(records, *keys) == [(api, "c", "completed", "stop", 7, 3)] * 2
    assert summary(records, "request_stream", "output_events") == [(True, 3), (False, None)]


def respond(socket: ServerConnection) -> None:
    for number, message in enumerate(socket):
        words = WORDS if json.loads(message).get("generate", True) else []
        response = {"id": f"resp_{number}", "model": "m", "status": "in_progress"}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
        events = [{"type": "response.created", "response": response}]
        if words:
            content = [{"type": "output_text", "text": "".join(words)}]
            events += [
                {"type": "response.output_item.added", "item": item},
                *({"type": "response.output_text.delta", "delta": word} for word in words),
                {"type": "response.output_item.done", "item": item | {"content": content}},
            ]
        usage = {"input_tokens": 7, "output_tokens": len(words), "total_tokens": 7 + len(words)}
        response = response | {"status": "completed", "usage": usage}
        for event in [*events, {"type": "response.completed", "response": response}]:
            # In two fragments.
            socket.send([json.dumps(event)[:9], json.dumps(event)[9:]])


@pytest.fixture
def responses(tmp_path: Path) -> Iterator[Streamtap]:
    with serve(respond, "127.0.0.1", 0) as server:
        yield from in_front_of(server, tmp_path)


def test_websockets_with_compression_and_fragments(responses: Streamtap) -> None:
    with connect(f"{responses.url.replace('http', 'ws')}/v1/responses", proxy=None) as socket:
        assert "permessage-deflate" in socket.response.headers["sec-websocket-extensions"]
        for generate in [False, True, True]:
            request = {"model": "m", "generate": generate, "input": "Count to three. " * 20_000}
            message = json.dumps(request | {"type": "response.create"})
            socket.send([message[:100], message[100:]])
            socket.ping()
            while json.loads(socket.recv())["type"] != "response.completed":
                pass

    keys = ("transport", "request_model", "outcome", "output_events", "output_tokens")
    assert summary(responses.finish(), *keys) == [
        ("websocket", "m", "completed", tokens, tokens) for tokens in [0, 3, 3]
    ]
