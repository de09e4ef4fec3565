"""`streamtap top` in a real terminal."""

from pathlib import Path

import scripted
from harness import streamtap
from harness.process import free_port
from harness.streamtap import Streamtap
from harness.terminal import PROMPT, Terminal

# It would set the window's title, clear the screen and ring the bell.
EVIL = "evil\x1b]2;owned\x07\x1b[2J\x9b2J"


def test_the_demo_fits_a_small_terminal(demo: Streamtap, tmp_path: Path) -> None:
    with Terminal(tmp_path) as terminal:
        terminal.enter(f"{streamtap.binary()} top {demo.admin}")
        terminal.wait_for("\n1. ", "decode", "demo-chat-8b", "Open requests", "answering", "q quit")
        terminal.press("q")
        assert "Open requests" not in terminal.wait_for(PROMPT)


def test_it_outlives_the_server_and_prints_no_escape_code(tmp_path: Path) -> None:
    port = free_port()
    with scripted.ScriptedUpstream() as upstream, Terminal(tmp_path) as terminal:
        terminal.enter(f"{streamtap.binary()} top {port}")
        terminal.wait_for("nothing listens there")
        serve = ["serve", "--upstream", upstream.url]
        with streamtap.start(tmp_path / "first", *serve, admin_port=port) as proxy:
            scripted.send(proxy.url, EVIL, status=500)
            with scripted.opened(proxy.url, f"open-{EVIL}", hold=True):
                terminal.wait_for("streamtap on", "evil\ufffd]2;owned", "\nopen-evil\ufffd")
            assert "owned" not in terminal.tmux("display-message", "-p", "#{pane_title}")
        terminal.wait_for("The figures below are old")
        with streamtap.start(tmp_path / "second", *serve, admin_port=port) as proxy:
            scripted.send(proxy.url, "second")
            assert "No answer" not in terminal.wait_for("\nsecond")
