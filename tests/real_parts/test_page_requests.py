"""Finding and explaining requests on the live page, with traffic that the tests control."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from harness import streamtap
from harness.process import free_port
from harness.streamtap import Streamtap
from pages import finished, menu, wait_for_an_update
from scripted import ScriptedUpstream, opened, send

pytestmark = pytest.mark.usefixtures("fail_on_page_errors")


def fact(page: Page, name: str) -> Locator:
    return page.get_by_role("dialog").locator(".facts div", has_text=name).locator("p")


def test_every_error_can_be_reached_from_its_count(scripted: Streamtap, page: Page) -> None:
    for _ in range(19):
        send(scripted.url, "failing", status=500)
    send(scripted.url, "quiet")
    for _ in range(320):
        send(scripted.url, "busy")
    page.goto(scripted.admin)

    page.get_by_role("button", name="19 errors").click()
    expect(finished(page)).to_have_text(["failing"] * 19)
    page.get_by_role("button", name="321 completed").click()
    expect(finished(page)).to_have_count(50)
    finished(page).last.scroll_into_view_if_needed()
    expect(finished(page)).to_have_count(200)
    menu(page, "Model").select_option("quiet")
    expect(finished(page)).to_have_text(["quiet"])


def test_filters_and_the_search_by_id(scripted: Streamtap, page: Page) -> None:
    send(scripted.url, "labelled", {"x-team": "search"})
    send(scripted.url, "agent", {"user-agent": "agent/1.0"})
    send(scripted.url, "cut", finish="length")
    send(scripted.url, "empty", tokens=0)
    send(scripted.url, "moved", status=307)
    records = scripted.records(5)
    page.goto(scripted.admin)

    for name, value, model in [
        ("Label", "team=search", "labelled"),
        ("Client", "agent/1.0", "agent"),
        ("Finish", "length", "cut"),
        ("Note", "broken", "empty"),
        ("Outcome", "redirected", "moved"),
    ]:
        page.locator("#more-filters").evaluate("details => details.open = true")
        menu(page, name).select_option(value)
        expect(finished(page)).to_have_text([model])
        page.reload()
        expect(menu(page, name)).to_have_value(value)
        page.get_by_role("button", name="Clear filters").click()
        expect(finished(page)).to_have_count(5)
    for words in ["the client received none", "token limit", "with a redirect"]:
        expect(page.locator("#notes")).to_contain_text(words)
    expect(page.get_by_role("button", name="0 errors")).to_be_visible()

    page.get_by_label("Search by id").fill(f" {records[2]['trace_id'].upper()} ")
    expect(finished(page)).to_have_text([records[2]["request_model"]])
    page.get_by_label("Search by id").fill("no such id")
    expect(page.locator("#recent")).to_contain_text("No request that the page still holds")


def test_rows_show_input_tokens_and_the_cached_share(scripted: Streamtap, page: Page) -> None:
    send(scripted.url, "m")
    page.goto(scripted.admin)
    expect(page.locator("#recent-rows td")).to_contain_text(["m", "1,200", "75%", "5"])


def test_a_dead_upstream_is_explained(page: Page, tmp_path: Path) -> None:
    address = f"127.0.0.1:{free_port()}"
    with streamtap.start(tmp_path, "serve", "--upstream", address) as scripted:
        send(scripted.url, "m")
        page.goto(scripted.admin)
        for words in ["could not connect", "connection_refused", address, "Check that the server"]:
            expect(page.locator("#notes")).to_contain_text(words)
        expect(page.get_by_role("button", name="abandoned wait")).to_have_count(0)
        finished(page).click()
        expect(page.locator("#detail .explanations")).to_contain_text("connection_refused")
        expect(fact(page, "TTFT")).to_have_text("\N{EN DASH}")


def test_frozen_streams_show_now_and_as_lower_bounds_later(scripted: Streamtap, page: Page) -> None:
    page.goto(scripted.admin)
    with ExitStack() as clients:
        clients.enter_context(opened(scripted.url, "waiting", tokens=0, hold=True))
        for _ in range(3):
            clients.enter_context(opened(scripted.url, "frozen", hold=True))
        expect(page.locator("#open-summary button")).to_have_text(["3 stalled", "1 waiting"])
        page.locator("#alert-list li", has_text="3 open requests").get_by_role("button").click()
        expect(page.locator("#open-rows .tag")).to_have_text(["stalled"] * 3)

    frozen = page.locator("#recent-rows tr", has_text="frozen")
    expect(frozen).to_contain_text([re.compile(r"cancelledstalled.*≥ [\d.]+ s")] * 3)
    frozen.first.click()
    expect(fact(page, "Worst gap")).to_have_text(re.compile(r"At least [\d.]+ s"))
    page.keyboard.press("Escape")
    page.get_by_role("button", name="1 abandoned wait").click()
    expect(finished(page)).to_have_text(["waiting"])
    finished(page).click()
    expect(fact(page, "TTFT")).to_have_text(re.compile(r"At least [\d.]+ s"))


def test_the_dialog_follows_its_own_request_of_a_shared_trace(
    upstream: ScriptedUpstream, scripted: Streamtap, page: Page
) -> None:
    trace = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    with (
        opened(scripted.url, "first", trace, hold=True) as first,
        opened(scripted.url, "second", trace, hold=True) as second,
    ):
        # The filter keeps both records out of the list.
        page.goto(f"{scripted.admin}/?outcome=error")
        page.locator("#open-rows").get_by_role("button", name="second").click()
        copy = page.get_by_role("dialog").get_by_role("button", name="Copy")
        copy.focus()
        upstream.release("first")
        first.read()
        scripted.records(1)
        wait_for_an_update(page)
        expect(page.get_by_role("dialog")).to_contain_text("is still open")
        upstream.release("second")
        second.read()

    expect(fact(page, "Finish")).to_have_text("stop")
    expect(page.locator("#detail-title")).to_have_text("second")
    expect(copy).to_be_focused()


@pytest.mark.parametrize("width", [360, 768, 1024, 1280])
def test_long_model_names_are_shown_whole(scripted: Streamtap, page: Page, width: int) -> None:
    name = "meta-llama/Llama-3.1-{}B-Instruct-AWQ-INT4"
    page.set_viewport_size({"width": width, "height": 800})
    send(scripted.url, name.format(8))
    with opened(scripted.url, name.format(70), hold=True):
        page.goto(scripted.admin)
        expect(page.locator("td.model")).to_have_text([name.format(8), name.format(70)])
        for cell in page.locator("td.model, td.model button").all():
            assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
            assert cell.evaluate("cell => cell.clientWidth") >= 90
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_focus_survives_updates(
    upstream: ScriptedUpstream, scripted: Streamtap, page: Page
) -> None:
    send(scripted.url, "m", status=500)
    page.goto(scripted.admin)
    page.get_by_role("button", name="1 errors").focus()
    send(scripted.url, "m", status=500)
    expect(page.get_by_role("button", name="2 errors")).to_be_focused()

    with opened(scripted.url, "only", hold=True) as reply:
        page.locator("#open-rows button").focus()
        upstream.release("only")
        reply.read()
    expect(page.locator("#open-list")).to_be_focused()


def test_a_paused_page_keeps_its_rows(scripted: Streamtap, page: Page) -> None:
    with opened(scripted.url, "slow", hold=True):
        page.goto(scripted.admin)
        expect(page.locator("#open-rows .tag")).to_have_text(["stalled"])
    scripted.records(1)
    send(scripted.url, "quick", status=500)
    expect(finished(page)).to_have_text(["quick", "slow"])
    page.get_by_role("button", name="Pause", exact=True).click()
    send(scripted.url, "later", status=500)
    scripted.records(3)

    menu(page, "Sort").select_option(label="Longest gap")
    expect(finished(page)).to_have_text(["slow", "quick"])
    menu(page, "Sort").select_option(label="Newest")
    expect(finished(page)).to_have_text(["quick", "slow"])
    page.get_by_role("button", name="1 errors").click()
    expect(finished(page)).to_have_text(["quick"])
    page.get_by_role("button", name="Resume").click()
    expect(finished(page)).to_have_text(["later", "quick"])


def test_a_double_click_leaves_the_dialog_open(scripted: Streamtap, page: Page) -> None:
    send(scripted.url, "m")
    page.goto(scripted.admin)
    # This cell lies outside the dialog, so the second click lands on the backdrop.
    page.locator("#recent-rows td").first.dblclick()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.mouse.click(2, 2)
    expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.parametrize(
    ("query", "period"),
    [("window=900&sort=x", "Last 15 minutes"), ("window=7&phase=x&note=x", "Last 5 minutes")],
)
def test_no_url_leaves_a_menu_blank(
    scripted: Streamtap, page: Page, query: str, period: str
) -> None:
    send(scripted.url, "m")
    page.goto(f"{scripted.admin}/?{query}")
    expect(menu(page, "Sort").locator(":checked")).to_have_text("Newest")
    expect(menu(page, "Period").locator(":checked")).to_have_text(period)
    expect(page.locator("option:checked")).to_have_text(
        [re.compile(r"\S")] * page.locator("select").count()
    )
