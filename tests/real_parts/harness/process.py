"""Child processes that are waited for by a condition, and always stopped."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

import httpx

T = TypeVar("T")
Command = Sequence[str | Path]

# Only a failure waits this long, so it is set for a machine under heavy load.
TIMEOUT = 180.0

# For loopback only, so proxy variables are ignored. It keeps no connection for a server to close.
http = httpx.Client(trust_env=False, timeout=TIMEOUT, headers={"connection": "close"})


def free_port() -> int:
    """For programs that cannot report which port they chose."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = TIMEOUT) -> T:
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.05)
    return found


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The caller's environment, less what would reconfigure the programs under test."""
    foreign: tuple[str, ...] = ("ANTHROPIC_", "LLAMA_", "OLLAMA_", "OPENAI_", "OTEL_", "PHOENIX_")
    foreign += ("STREAMTAP_", "VLLM_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return kept | dict(extra or {})


def run(*command: str | Path, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Runs a command to its end and returns its output. A failure shows all that it printed."""
    done = subprocess.run(
        command, env=environment(env), input=stdin, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise RuntimeError(f"{words} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Service:
    """A server with a working folder of its own, where its output is kept as `output.log`."""

    def __init__(
        self, command: Command, folder: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = Path(command[0]).name
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "output.log").open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def output(self) -> str:
        return (self.folder / "output.log").read_text(errors="replace")

    @contextmanager
    def stop_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.stop()
            error.add_note(f"{self.name} printed:\n{self.output()[-4000:]}")
            raise

    def wait_for(self, what: str, probe: Callable[[], T | None], timeout: float = TIMEOUT) -> T:
        """Like `wait_for`, but gives up if the server exits, and stops the server on failure."""

        def while_running() -> T | None:
            if (status := self.process.poll()) is not None:
                raise RuntimeError(f"{self.name} exited {status} before {what}")
            return probe()

        with self.stop_on_failure():
            return wait_for(what, while_running, timeout)

    def wait_until_serving(self, url: str, timeout: float = TIMEOUT) -> None:
        def serving() -> bool:
            try:
                return http.get(url).is_success
            except httpx.TransportError:
                return False

        self.wait_for(f"an answer from {url}", serving, timeout)

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        if self.process.returncode is None:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
            # Whatever it started goes too.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
