"""Real model servers, running SmolLM2-135M on one thread."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Self

from . import install
from .process import Command, Service, free_port, http, run

MODEL = "smol"
VISION_MODEL = "smol-vision"
REASONING_BUDGET = 12


class LlamaServer(Service):
    def __init__(
        self,
        folder: Path,
        *,
        reasoning: bool = True,
        extra: Mapping[str, object] | None = None,
        switches: Sequence[str] = (),
        metrics: bool = True,
    ) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        options: dict[str, object] = {
            "--host": "127.0.0.1",
            "--port": port,
            "--model": install.model() / "model.gguf",
            "--alias": MODEL,
            "--threads": 1,
            "--ctx-size": 8192,
            "--parallel": 2,
            "--chat-template-file": install.HARNESS_DIR / "tools.jinja",
        }
        if reasoning:
            options |= {
                "--chat-template-file": install.HARNESS_DIR / "chat.jinja",
                "--reasoning": "on",
                "--reasoning-format": "deepseek",
                "--reasoning-budget": REASONING_BUDGET,
            }
        options |= extra or {}
        words = [str(word) for option in options.items() for word in option]
        switches = ["--offline", "--slots", *["--metrics"] * metrics, *switches]
        super().__init__([install.program("llama-server"), *words, *switches], folder)
        self.wait_until_serving(f"{self.url}/health")

    def counter(self, name: str) -> int:
        """One of the server's own Prometheus counters."""
        lines = http.get(f"{self.url}/metrics").text.splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"llamacpp:{name} "))

    def tokens_generated(self) -> int:
        return self.counter("tokens_predicted_total")

    def busy_slots(self) -> int:
        return sum(slot["is_processing"] for slot in http.get(f"{self.url}/slots").json())


# As in chat.jinja, the prompt opens the thought. Ollama finds the tags around `.Thinking`.
MODELFILE = '''FROM {gguf}
TEMPLATE """{template}"""
PARAMETER stop <|im_end|>
PARAMETER num_ctx 1024
PARAMETER num_thread 1
'''
OLLAMA_TEMPLATE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n"
    "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>\n"
    "{{ end }}<|im_start|>assistant\n{{ if .Think }}<think>\n{{ end }}"
)
PLAIN_OLLAMA_TEMPLATE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n"
    "{{ end }}<|im_start|>assistant\n"
)
# Ollama reckons 768 tokens for an image when it decides which messages fit, so two fit here.
VISION_MODELFILE = '''FROM {folder}/model.gguf
FROM {folder}/projector.gguf
TEMPLATE """{template}"""
PARAMETER num_ctx 2048
PARAMETER num_thread 1
'''
VISION_TEMPLATE = (
    '<|im_start|>{{ range .Messages }}{{ if eq .Role "user" }}User{{ else }}Assistant{{ end }}: '
    "{{ .Content }}<end_of_utterance>\n{{ end }}Assistant:"
)


class Ollama(Service):
    """Has the model installed, and not yet loaded."""

    def __init__(
        self, folder: Path, settings: Mapping[str, str] | None = None, *, reasoning: bool = True
    ) -> None:
        self.template = OLLAMA_TEMPLATE if reasoning else PLAIN_OLLAMA_TEMPLATE
        self.env = {"HOME": str(folder), "OLLAMA_HOST": f"http://127.0.0.1:{free_port()}"}
        self.env |= {"OLLAMA_NO_CLOUD": "1", **(settings or {})}
        self.url = self.env["OLLAMA_HOST"]
        super().__init__([install.program("ollama"), "serve"], folder, self.env)
        self.wait_until_serving(f"{self.url}/api/version")
        self._install(MODEL, install.model() / "model.gguf")

    def _install(self, name: str, gguf: Path) -> None:
        self._create(name, MODELFILE.format(gguf=gguf, template=self.template))

    def _create(self, name: str, recipe: str) -> None:
        modelfile = self.folder / "Modelfile"
        modelfile.write_text(recipe)
        with self.stop_on_failure():
            run(install.program("ollama"), "create", name, "--file", modelfile, env=self.env)

    def install_vision_model(self) -> None:
        folder = install.vision_model()
        self._create(VISION_MODEL, VISION_MODELFILE.format(folder=folder, template=VISION_TEMPLATE))

    def install_copy(self, name: str) -> None:
        """A model that is loaded apart from the first, for which its weights must differ."""
        weights = bytearray((install.model() / "model.gguf").read_bytes())
        weights[-4] ^= 1
        copy = self.folder / "copy.gguf"
        copy.write_bytes(weights)
        self._install(name, copy)
        copy.unlink()

    def unload(self) -> None:
        http.post(f"{self.url}/api/generate", json={"model": MODEL, "keep_alive": 0})
        self.wait_for("the model to unload", lambda: not self._loaded_models())

    def _loaded_models(self) -> list[object]:
        models: list[object] = http.get(f"{self.url}/api/ps").json()["models"]
        return models

    def kill_runner(self) -> None:
        """Kills the child process that runs the model, as the kernel does when memory runs out."""
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        [runner] = [pid for thread in threads for pid in (thread / "children").read_text().split()]
        os.kill(int(runner), signal.SIGKILL)


class Vllm(Service):
    """vLLM's CPU build. `arguments` are added to those of `vllm serve`, and override them."""

    def __init__(self, folder: Path, *arguments: str, details: bool = True) -> None:
        require_isolation()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        options: dict[str, object] = {
            "--host": "127.0.0.1",
            "--port": port,
            "--served-model-name": MODEL,
            "--dtype": "float32",
            "--max-model-len": 2048,
            "--max-num-batched-tokens": 256,
            "--max-num-seqs": 4,
        }
        words = [str(word) for option in options.items() for word in option]
        switches = ["--enforce-eager"]
        if details:
            switches += ["--enable-prompt-tokens-details", "--enable-per-request-metrics"]
        env = {
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "HOME": str(folder),
            "OMP_NUM_THREADS": "1",
            "TORCHDYNAMO_DISABLE": "1",
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
        }
        serve: Command = [install.vllm() / "bin" / "vllm", "serve", install.safetensors_model()]
        super().__init__([*serve, *words, *switches, *arguments], folder, env)
        self.wait_until_serving(f"{self.url}/health", timeout=900)


class DynamoMocker:
    """NVIDIA Dynamo's frontend over its simulated engine, which has chunked prefill."""

    # Dynamo takes no port above 32767, where the free ones begin. This namespace is our own.
    _system_ports = count(19090)

    def __init__(self, folder: Path, *arguments: str) -> None:
        require_isolation()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        python = install.python_environment("dynamo") / "bin" / "python"
        planes = ["--discovery-backend=file", "--request-plane=tcp", "--event-plane=zmq"]
        env = {
            "DYN_FILE_KV": str(folder / "discovery"),
            "DYN_SELF_HOST_METADATA": "1",
            "DYN_TCP_RESPONSE_STREAM_HOST": "lo",
            "DYN_TCP_RPC_HOST": "127.0.0.1",
            "HF_HUB_OFFLINE": "1",
            "HOME": str(folder),
        }
        frontend = ["-m", "dynamo.frontend", "--http-host=127.0.0.1", f"--http-port={port}"]
        engine = ["-m", "dynamo.mocker", f"--model-path={install.safetensors_model()}"]
        engine += [f"--model-name={MODEL}", "--max-num-batched-tokens=2048", "--block-size=16"]
        system = {"DYN_SYSTEM_HOST": "127.0.0.1", "DYN_SYSTEM_PORT": str(next(self._system_ports))}
        with ExitStack() as stack:
            front = Service([python, *frontend, *planes], folder / "frontend", env)
            stack.enter_context(front)
            mocker = Service(
                [python, *engine, *planes, *arguments], folder / "mocker", env | system
            )
            self.engine = stack.enter_context(mocker)
            front.wait_until_serving(f"{self.url}/v1/models")
            mocker.wait_for("its model", lambda: MODEL in http.get(f"{self.url}/v1/models").text)
            self._services = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._services.close()


def require_isolation() -> None:
    """Fails unless this is a network namespace with no route to the outside."""
    if len(Path("/proc/self/net/route").read_text().splitlines()) > 1:
        raise RuntimeError("this program must have no network; use scripts/real-parts-optional")
