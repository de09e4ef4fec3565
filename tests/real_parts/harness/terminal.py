"""A real terminal, in a tmux server of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from . import install
from .process import run, wait_for

PROMPT = "ready>"


class Terminal:
    """An interactive shell in 80 columns and 24 rows."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self._socket = folder / "tmux"
        self._env = {"LANG": "C.UTF-8", "PS1": PROMPT, "HISTFILE": "", **(env or {})}
        shell = ["env", f"PS1={PROMPT}", "bash", "--norc", "--noprofile"]
        self.tmux("new-session", "-d", "-x80", "-y24", "-c", str(folder), *shell)
        self.wait_for(PROMPT)

    def tmux(self, *arguments: str) -> str:
        tmux = install.system_program("tmux", "tmux")
        return run(tmux, "-f", "/dev/null", "-S", self._socket, *arguments, env=self._env)

    def enter(self, line: str) -> None:
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def press(self, key: str) -> None:
        self.tmux("send-keys", key)

    def screen(self) -> str:
        # Wrapped lines are joined, since where a command wraps depends on the checkout's path.
        return self.tmux("capture-pane", "-p", "-J")

    def wait_for(self, *texts: str) -> str:
        """The screen, once it shows all of these."""

        def shown() -> str | None:
            screen = self.screen()
            return screen if all(text in screen for text in texts) else None

        try:
            return wait_for(f"{texts}", shown, 60)
        except TimeoutError as error:
            error.add_note(self.screen())
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tmux("kill-server")
