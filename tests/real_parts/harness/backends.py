"""Real telemetry backends, and a gateway."""

import json
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import install
from .process import Service, free_port, http


class Prometheus(Service):
    """Scrapes the given admin addresses twice a second, as the job `streamtap`."""

    def __init__(self, folder: Path, admins: Sequence[str], rules: Sequence[Path] = ()) -> None:
        self.targets = [admin.removeprefix("http://") for admin in admins]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rules],
            "scrape_configs": [
                {"job_name": "streamtap", "static_configs": [{"targets": self.targets}]}
            ],
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        program = install.prometheus() / "prometheus"
        options = [f"--web.listen-address={address}", "--enable-feature=exemplar-storage"]
        super().__init__([program, *files, *options], folder)
        self.wait_until_serving(f"{self.url}/-/ready")

    def api(self, path: str, **parameters: str) -> Any:  # noqa: ANN401
        reply = http.get(f"{self.url}/api/v1/{path}", params=parameters).json()
        if reply["status"] != "success":
            raise RuntimeError(f"{parameters}: {reply['error']}")
        return reply["data"]

    def query(self, expression: str, at: float | None = None) -> list[tuple[dict[str, str], float]]:
        """Each series' labels and value, now or at a Unix time."""
        result = self.api("query", query=expression, time=str(at or time.time()))["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def total(self, expression: str) -> float:
        return sum(value for _, value in self.query(expression))

    def wait_for_a_new_scrape(self) -> float:
        """Waits until each target is scraped again, and returns the time by which all were."""
        fresh = f"up == 1 and timestamp(up) > {time.time()}"
        self.wait_for("a scrape of each target", lambda: self.total(fresh) == len(self.targets))
        return time.time()


class Phoenix(Service):
    def __init__(self, folder: Path) -> None:
        port, grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.grpc_url = f"http://127.0.0.1:{grpc_port}"
        env = {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(grpc_port),
            "PHOENIX_WORKING_DIR": str(folder),
            # Its telemetry, its downloads and its assistant are off.
            "PHOENIX_AGENTS_DISABLE_BASH": "true",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
            "PHOENIX_TELEMETRY_ENABLED": "false",
        }
        python = install.python_environment("phoenix") / "bin" / "python"
        launcher = install.HARNESS_DIR / "phoenix_on_loopback.py"
        super().__init__([python, "-P", launcher, "serve"], folder, env)
        self.wait_until_serving(f"{self.url}/healthz")

    def span(self, span_id: str) -> dict[str, Any]:
        """Waits until the span is stored."""

        def stored() -> dict[str, Any] | None:
            reply = http.get(f"{self.url}/v1/projects/default/spans").raise_for_status()
            spans = reply.json()["data"]
            return next((span for span in spans if span["context"]["span_id"] == span_id), None)

        return self.wait_for(f"span {span_id}", stored)


class Rotel(Service):
    """A collector. It answers success whatever becomes of its own export to `destination`."""

    def __init__(self, folder: Path, destination: str) -> None:
        port, grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.grpc_url = f"http://127.0.0.1:{grpc_port}"
        options = {
            "--otlp-http-endpoint": f"127.0.0.1:{port}",
            "--otlp-grpc-endpoint": f"127.0.0.1:{grpc_port}",
            "--otlp-exporter-endpoint": destination,
            "--otlp-exporter-protocol": "grpc",
        }
        [agent] = install.python_environment("rotel").glob("lib/*/site-packages/rotel/rotel-agent")
        words = [word for option in options.items() for word in option]
        super().__init__([agent, "start", *words], folder)
        self.wait_for("its ports", lambda: all(map(_is_listening, [port, grpc_port])))


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Nginx(Service):
    """`config` is the inside of its `http` block."""

    def __init__(self, folder: Path, config: str) -> None:
        temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        paths = "".join(f"{kind}_temp_path {kind};" for kind in temporary)
        # A user namespace has no other user to give its folders to.
        main = "daemon off; master_process off; user root; pid nginx.pid; events {}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths}\n{config} }}")
        nginx = install.system_program("nginx", "nginx")
        super().__init__([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder)
        self.wait_for("its socket", (folder / "nginx.pid").exists)
