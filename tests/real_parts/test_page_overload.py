"""Both pages, with more users than a real llama-server has slots."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, ViewportSize, expect

import chat
from harness import streamtap
from harness.process import run
from harness.servers import LlamaServer
from harness.streamtap import Streamtap
from pages import finished

WINDOWS = [{"width": 1400, "height": 800}, {"width": 390, "height": 700}]


@pytest.fixture(scope="module")
def overloaded(llama: LlamaServer, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Streamtap]:
    folder = tmp_path_factory.mktemp("overloaded")
    with streamtap.start(folder, "serve", "--upstream", llama.url) as proxy:
        for users, requests in [(1, 10), (8, 72)]:
            with ThreadPoolExecutor(users) as pool:
                list(pool.map(chat.stream, [proxy.url] * requests))
        proxy.records(82)
        yield proxy


def assert_answers(finding: Locator) -> None:
    """It says what is wrong, since when and what to change, on the first screen."""
    for words in ["queued for .* 2 slots", r"\d\d:\d\d:\d\d UTC", "What to change: .*--parallel"]:
        expect(finding).to_contain_text(re.compile(words))
    expect(finding).to_be_in_viewport(ratio=1)


@pytest.mark.usefixtures("fail_on_page_errors")
@pytest.mark.parametrize("window", WINDOWS)
def test_the_live_page_answers_first(
    overloaded: Streamtap, page: Page, window: ViewportSize
) -> None:
    page.set_viewport_size(window)
    page.goto(overloaded.admin)
    finding = page.locator("#finding-list li").first
    assert_answers(finding)
    assert page.locator("#lanes .part-queue").count() > 0

    link = finding.get_by_role("button", name="List the")
    count = int(link.inner_text().split()[2])
    assert count > 50, "more than other lists show at first"
    link.click()
    expect(finished(page)).to_have_count(count)
    finished(page).first.click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".waterfall")).to_contain_text(re.compile("queue .*prefill .*decode "))

    cause = dialog.locator(".causes p", has_text="It queued behind").get_by_role("button")
    holder = cause.inner_text()
    cause.click()
    expect(dialog.locator("dt:text-is('span_id') + dd")).to_have_text(holder)


@pytest.mark.parametrize("window", WINDOWS)
def test_the_report_answers_first(
    overloaded: Streamtap,
    page: Page,
    window: ViewportSize,
    tmp_path: Path,
) -> None:
    run(streamtap.binary(), "report", overloaded.log, "--html", tmp_path / "report.html")
    page.set_viewport_size(window)
    page.goto((tmp_path / "report.html").as_uri())
    finding = page.locator(".findings li").first
    assert_answers(finding)

    link = finding.get_by_role("link", name="List the")
    count = int(link.inner_text().split()[2])
    link.click()
    requests = page.locator("#finding-1 .request")
    page.keyboard.press("Tab")
    expect(requests.first.locator("summary")).to_be_focused()
    expect(requests.locator("visible=true")).to_have_count(count)
    requests.last.locator("summary").click()
    expect(requests.last.locator(".waterfall")).to_contain_text("queue ", use_inner_text=True)

    requests.first.locator("summary").press("Enter")
    requests.first.get_by_role("link").first.press("Enter")
    expect(page.locator(":target .waterfall")).to_be_in_viewport()
