"""Fixtures for the whole suite. Each installs what it needs when it is first used."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect

from harness import chromium, streamtap
from harness.servers import LlamaServer, Vllm
from harness.streamtap import Streamtap
from scripted import ScriptedUpstream


@pytest.fixture(scope="session", autouse=True)
def binary() -> Path:
    """Builds first, so that no test's time limit has to cover it."""
    return streamtap.binary()


@pytest.fixture(scope="session")
def llama(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LlamaServer]:
    with LlamaServer(tmp_path_factory.mktemp("llama")) as server:
        yield server


@pytest.fixture(scope="session")
def vllm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Vllm]:
    """For tests that are marked `vllm`."""
    with Vllm(tmp_path_factory.mktemp("vllm")) as server:
        yield server


@pytest.fixture
def proxy(llama: LlamaServer, tmp_path: Path) -> Iterator[Streamtap]:
    """A new streamtap in front of llama-server."""
    with streamtap.start(tmp_path / "proxy", "serve", "--upstream", llama.url) as running:
        yield running


@pytest.fixture
def upstream() -> Iterator[ScriptedUpstream]:
    with ScriptedUpstream() as server:
        yield server


@pytest.fixture
def scripted(upstream: ScriptedUpstream, tmp_path: Path) -> Iterator[Streamtap]:
    """A new streamtap in front of the scripted upstream."""
    serve = ["serve", "--upstream", upstream.url, "--label", "team=x-team"]
    with streamtap.start(tmp_path, *serve) as running:
        yield running


@pytest.fixture(scope="module")
def demo(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Streamtap]:
    with streamtap.start(tmp_path_factory.mktemp("demo"), "demo") as running:
        yield running


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium.launch() as launched:
        yield launched


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def fail_on_page_errors(page: Page) -> Iterator[None]:
    """Fails a test whose page throws, breaks its own policy or loads from a second place."""
    # The demo's stall comes round only now and then, and the machine may be busy.
    expect.set_options(timeout=120_000)
    page.set_default_timeout(120_000)
    errors: list[str] = []
    origins: set[str] = set()
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    yield
    assert [error for error in errors if "Failed to load resource" not in error] == []
    assert len(origins) == 1
