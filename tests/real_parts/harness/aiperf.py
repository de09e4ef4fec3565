"""Replays a request log with the real aiperf."""

import os
import shlex
from pathlib import Path

from . import install, streamtap
from .process import run


def replay(log: Path, url: str, folder: Path, *options: str, endpoint: str = "chat") -> None:
    """Runs the command that `export` prints, with the address that it asks for."""
    export: list[str | Path] = [streamtap.binary(), "export", log, *options]
    export += ["--tokenizer", install.model(), "--output", folder / "trace"]
    printed = run("sh", "-c", '"$@" 2>&1', "sh", *export)
    if "warning" in printed:
        raise RuntimeError(printed)
    command = printed.splitlines()[-1].replace("http://127.0.0.1:8400", url)
    command = command.replace("--endpoint-type chat", f"--endpoint-type {endpoint}")
    frugal = [f"--artifact-dir={folder / 'aiperf'}", "--workers-max=1", "--record-processors=1"]
    path = f"{install.python_environment('aiperf') / 'bin'}:{os.environ['PATH']}"
    env = {"HF_HUB_DISABLE_TELEMETRY": "1", "PATH": path}
    run("sh", "-c", f"{command} {shlex.join(frugal)} --ui=none", env=env)
