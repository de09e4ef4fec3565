"""The servers that an incident happens on, and what can be done to them from outside."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.backends import Nginx
from harness.process import Service, free_port, http
from harness.servers import MODEL, DynamoMocker, LlamaServer, Ollama, Vllm

REPLICA_HEADER = "x-served-by"
SECOND_MODEL = "other"


@dataclass(frozen=True)
class Setup:
    """What is None or empty keeps the server's default."""

    server: str
    slots: int | None = None
    kv_tokens: int | None = None
    block_size: int | None = None
    prefill_chunk: int | None = None
    cache: bool = True
    loaded_models: int | None = None
    # vLLM then reports its queue time and its cached tokens.
    details: bool = False
    # The speed of each of the mocker's replicas. Several stand behind nginx.
    speeds: tuple[float, ...] = (1.0,)
    # Directives for an nginx that stands before the server.
    gateway: str = ""
    buffering: bool = False


@dataclass
class Deployment:
    url: str
    engine: Service

    def starve(self, rivals: int, over: threading.Event) -> None:
        """Other processes take the engine's core."""
        with ExitStack() as stack, on_engine_core():
            for number in range(rivals):
                spin = [sys.executable, "-c", "while True: pass"]
                stack.enter_context(Service(spin, self.engine.folder / f"rival-{number}"))
            over.wait()

    def freeze(self, seconds: float, every: float, over: threading.Event) -> None:
        while not over.is_set():
            os.killpg(self.engine.process.pid, signal.SIGSTOP)
            over.wait(seconds)
            os.killpg(self.engine.process.pid, signal.SIGCONT)
            over.wait(every)


@contextmanager
def on_engine_core() -> Iterator[None]:
    """What this thread starts meanwhile runs on the last core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def options(values: dict[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items() if value is not None]


def start_engine(setup: Setup, folder: Path, speed: float, stack: ExitStack) -> Deployment:
    slots, chunk, kv_tokens = setup.slots, setup.prefill_chunk, setup.kv_tokens
    if setup.server == "llama-server":
        extra = {"--parallel": slots or -1, "--batch-size": chunk or 2048, "--ctx-size": 32768}
        switches = () if setup.cache else ("--no-cache-prompt",)
        llama = LlamaServer(folder, reasoning=False, extra=extra, switches=switches)
        return Deployment(stack.enter_context(llama).url, llama)
    if setup.server == "ollama":
        settings = {"OLLAMA_NUM_PARALLEL": slots, "OLLAMA_MAX_LOADED_MODELS": setup.loaded_models}
        env = {name: str(value) for name, value in settings.items() if value}
        ollama = stack.enter_context(Ollama(folder, env, reasoning=False))
        # Its copies of the models are large, and the folder is kept.
        stack.callback(shutil.rmtree, folder / ".ollama")
        if setup.loaded_models:
            ollama.install_copy(SECOND_MODEL)
        return Deployment(ollama.url, ollama)
    block = setup.block_size or (128 if setup.server == "vllm" else 16)
    flags = options(
        {
            "--max-num-seqs": slots or 128,
            "--max-num-batched-tokens": chunk or 2048,
            "--block-size": setup.block_size,
            "--num-gpu-blocks-override": kv_tokens and kv_tokens // block,
        }
    )
    if setup.server == "vllm":
        flags += ["--max-model-len=1024"] if kv_tokens else []
        vllm = stack.enter_context(Vllm(folder, *flags, details=setup.details))
        return Deployment(vllm.url, vllm)
    mocker = stack.enter_context(DynamoMocker(folder, *flags, f"--speedup-ratio={speed}"))
    return Deployment(mocker.url, mocker.engine)


@contextmanager
def deploy(setup: Setup, folder: Path) -> Iterator[Deployment]:
    with ExitStack() as stack:
        with on_engine_core():
            engines = [
                start_engine(setup, folder / f"engine-{number}", speed, stack)
                for number, speed in enumerate(setup.speeds)
            ]
        for engine in engines:
            # The first request loads the model, or compiles its kernels.
            body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
            reply = http.post(f"{engine.url}/v1/chat/completions", json=body | {"max_tokens": 2})
            reply.raise_for_status()
        if len(engines) == 1 and not setup.gateway:
            yield engines[0]
            return
        port = free_port()
        servers = " ".join(f"server {it.url.removeprefix('http://')};" for it in engines)
        config = f"""
            upstream engines {{ {servers} }}
            limit_req_zone $server_port zone=all:1m rate=5r/s; limit_req_status 429;
            server {{ listen 127.0.0.1:{port}; location / {{
                proxy_pass http://engines; proxy_http_version 1.1;
                proxy_buffering {"on" if setup.buffering else "off"};
                add_header {REPLICA_HEADER} $upstream_addr; {setup.gateway} }} }}"""
        stack.enter_context(Nginx(folder / "nginx", config))
        yield Deployment(f"http://127.0.0.1:{port}", engines[0].engine)
