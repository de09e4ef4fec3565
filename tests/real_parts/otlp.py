"""An OTLP receiver that decodes with OpenTelemetry's own protobuf classes."""

import base64
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric
from opentelemetry.proto.trace.v1.trace_pb2 import Span

PROTOCOLS = ["grpc", "http/protobuf", "http/json"]
REQUESTS = {
    "/v1/traces": traces.ExportTraceServiceRequest,
    "/v1/metrics": metrics.ExportMetricsServiceRequest,
}


def attributes(owner: Message) -> dict[str, Any]:
    """Those of a span, a resource or a data point."""

    def plain(value: Message) -> object:
        inner = getattr(value, value.WhichOneof("value"))
        return [plain(item) for item in inner.values] if value.HasField("array_value") else inner

    return {pair.key: plain(pair.value) for pair in owner.attributes}


def points(metric: Metric) -> list[Message]:
    return list(getattr(metric, metric.WhichOneof("data")).data_points)


def _ids_as_base64(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP's JSON differs from protobuf's in writing ids in hex."""
    for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
        fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
    return fields


class Receiver:
    """Takes one protocol only, so that whatever arrived must have come by it."""

    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self.received: list[Message] = []

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._grpc() if self.protocol == 'grpc' else self._http()}"
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _grpc(self) -> int:
        received = self.received

        class Servicer:
            def __init__(self, response: Message) -> None:
                self.response = response

            def Export(self, request: Message, _: grpc.ServicerContext) -> Message:
                received.append(request)
                return self.response

        server = grpc.server(ThreadPoolExecutor(2))
        traces_grpc.add_TraceServiceServicer_to_server(
            Servicer(traces.ExportTraceServiceResponse()), server
        )
        metrics_grpc.add_MetricsServiceServicer_to_server(
            Servicer(metrics.ExportMetricsServiceResponse()), server
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stop = lambda: server.stop(None).wait()
        return port

    def _http(self) -> int:
        received, is_json = self.received, self.protocol == "http/json"
        content_type = "application/json" if is_json else "application/x-protobuf"

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                assert self.headers["content-type"] == content_type
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.headers["content-encoding"] == "gzip":
                    body = gzip.decompress(body)
                request = REQUESTS[self.path]()
                if is_json:
                    json_format.ParseDict(json.loads(body, object_hook=_ids_as_base64), request)
                else:
                    request.ParseFromString(body)
                received.append(request)
                self.send_response(200)
                self.send_header("content-type", content_type)
                self.end_headers()
                self.wfile.write(b"{}" if is_json else b"")

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port

    def resources(self) -> list[dict[str, Any]]:
        return [
            attributes(group.resource) for group in self._groups("spans") + self._groups("metrics")
        ]

    def spans(self) -> list[Span]:
        scopes = [scope for group in self._groups("spans") for scope in group.scope_spans]
        return [span for scope in scopes for span in scope.spans]

    def metrics(self) -> dict[str, Metric]:
        """The last export of each."""
        scopes = [scope for group in self._groups("metrics") for scope in group.scope_metrics]
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def _groups(self, signal: str) -> list[Message]:
        field = f"resource_{signal}"
        return [group for request in self.received for group in getattr(request, field, [])]
