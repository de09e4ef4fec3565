"""The Dockerfile, the Compose stack, the systemd units, nginx's retry and the workflows."""

import json
import re
import shlex
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import yaml

import chat
import otlp
from deployed import DEPLOY, LocalDeployment
from harness import install, streamtap
from harness.backends import Nginx
from harness.process import Service, free_port, http, run
from harness.servers import LlamaServer
from harness.streamtap import binary

DOCKERFILE = DEPLOY / "Dockerfile"
UNITS = DEPLOY / "systemd"


def instruction(name: str) -> str:
    [rest] = re.findall(rf"^{name} (.*)", DOCKERFILE.read_text(), re.MULTILINE)
    return rest


def compose_services(upstream: str = "") -> dict[str, Any]:
    file = DEPLOY / "compose" / "compose.yaml"
    compose = [install.program("docker-compose"), "--file", file, "config", "--format=json"]
    return json.loads(run(*compose, env={"UPSTREAM": upstream}))["services"]


def test_hadolint() -> None:
    run(Path(sys.executable).with_name("hadolint"), DOCKERFILE)


def test_actionlint() -> None:
    shellcheck = install.python_environment("linters") / "bin" / "shellcheck"
    workflows = sorted((install.ROOT / ".github" / "workflows").iterdir())
    run(install.program("actionlint"), f"-shellcheck={shellcheck}", *workflows)


def test_the_compose_stack_is_whole() -> None:
    services = compose_services()

    assert set(services) == {"streamtap", "collector", "jaeger", "prometheus", "grafana"}
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            assert yaml.safe_load(Path(volume["source"]).read_text())


def test_promtool_accepts_the_compose_configuration(tmp_path: Path) -> None:
    for volume in compose_services()["prometheus"]["volumes"]:
        (tmp_path / Path(volume["target"]).name).symlink_to(volume["source"])

    checked = run(install.prometheus() / "promtool", "check", "config", tmp_path / "prometheus.yml")
    assert "1 rule files found" in checked


@pytest.mark.parametrize("upstream", ["", "http://vllm:8000"], ids=["demo", "serve"])
def test_the_compose_service_starts_the_binary(
    llama: LlamaServer, tmp_path: Path, upstream: str
) -> None:
    service = compose_services(upstream)["streamtap"]
    variables = (
        dict(pair.split("=") for pair in instruction("ENV").split()) | service["environment"]
    )

    with otlp.Receiver("http/protobuf") as collector:
        local = LocalDeployment(tmp_path, llama.url, collector.url)
        local.write("streamtap.toml", (DEPLOY / "image.toml").read_text())
        env = {name: local(value) for name, value in variables.items()}
        with Service([binary(), *map(local, service["command"])], tmp_path, env) as proxy:
            proxy.wait_until_serving(f"http://{local.admin}/readyz")
            reply = chat.stream(f"http://{local.listen}")
            assert proxy.stop() == 0

    assert reply.id in [otlp.attributes(s).get("gen_ai.response.id") for s in collector.spans()]
    assert collector.metrics() == {}


def unit(name: str) -> str:
    return (UNITS / name).read_text().replace("/usr/local/bin/streamtap", str(binary()))


def test_systemd_analyze(tmp_path: Path) -> None:
    analyze = install.system_program("systemd-analyze", "systemd")
    service, sockets = tmp_path / "streamtap.service", tmp_path / "streamtap.socket"
    for copy in [service, sockets]:
        copy.write_text(unit(copy.name))

    # Only with this flag does an unknown key fail.
    run(analyze, "verify", "--recursive-errors=no", service, sockets)
    # In tenths: an exposure of 1.5 on systemd's scale of 0 to 10.
    run(analyze, "security", "--offline=true", "--threshold=15", service)


def test_socket_activation(llama: LlamaServer, tmp_path: Path) -> None:
    local = LocalDeployment(tmp_path, llama.url)
    local.write("streamtap.toml", (UNITS / "streamtap.toml").read_text())
    addresses = re.findall(r"^ListenStream=(.*)", local(unit("streamtap.socket")), re.MULTILINE)
    [command] = re.findall(r"^ExecStart=(.*)", local(unit("streamtap.service")), re.MULTILINE)
    activate = install.system_program("systemd-socket-activate", "systemd")
    listen = [f"--listen={address}" for address in addresses]

    with Service([activate, *listen, *shlex.split(command)], tmp_path) as service:
        service.wait_for("its sockets", lambda: service.output().count("Listening on") == 2)
        # streamtap is not running yet. This request starts it, and waits.
        assert chat.stream(f"http://{local.listen}").answer
        local.assert_serves(service)
        assert service.stop() == 0


def nginx(folder: Path, first: str, second: str) -> tuple[Service, str]:
    """Runs deploy/nginx/retry.conf. The first request goes to `first`."""
    url = f"http://127.0.0.1:{free_port()}"
    ports = {"8080": url, "8400": first, "8410": second}
    text = (DEPLOY / "nginx" / "retry.conf").read_text()
    text = re.sub(r"127.0.0.1:(\d+)", lambda found: ports[found[1]].removeprefix("http://"), text)
    return Nginx(folder, text), url


@pytest.mark.parametrize(("fault", "status"), [("unreachable", 200), ("truncated", 502)])
def test_nginx_retries_only_what_was_never_sent(
    proxy: streamtap.Streamtap, tmp_path: Path, fault: str, status: int
) -> None:
    def hang_up() -> None:
        with broken.accept()[0] as connection:
            connection.recv(1)

    # A socket that is bound and not listening refuses connections.
    with socket.socket() as broken:
        broken.bind(("127.0.0.1", 0))
        if fault == "truncated":
            broken.listen()
            threading.Thread(target=hang_up, daemon=True).start()
        upstream = f"127.0.0.1:{broken.getsockname()[1]}"
        with streamtap.start(tmp_path / "broken", "serve", "--upstream", upstream) as first:
            gateway, url = nginx(tmp_path, first.url, proxy.url)
            with gateway:
                reply = http.post(f"{url}/v1/chat/completions", json=chat.REQUEST)

    assert reply.status_code == status
    assert [record["outcome"] for record in first.records()] == [fault]
    assert [record["outcome"] for record in proxy.finish()] == ["completed"] * (status == 200)


def test_nginx_retries_elsewhere_under_load(proxy: streamtap.Streamtap, tmp_path: Path) -> None:
    with socket.socket() as broken:
        broken.bind(("127.0.0.1", 0))
        upstream = f"127.0.0.1:{broken.getsockname()[1]}"
        with streamtap.start(tmp_path / "broken", "serve", "--upstream", upstream) as first:
            gateway, url = nginx(tmp_path, first.url, proxy.url)
            with gateway, ThreadPoolExecutor(8) as pool:
                replies = list(pool.map(http.get, [f"{url}/health"] * 64))
                # Past nginx's default limit on a body.
                padded = json.dumps(chat.REQUEST) + " " * (2 << 20)
                replies.append(http.post(f"{url}/v1/chat/completions", content=padded))

    assert {reply.status_code for reply in replies} == {200}
