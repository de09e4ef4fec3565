"""The live page says what it knows, and what it cannot know."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import Page, Route, expect

from harness import streamtap
from harness.process import free_port, http
from harness.streamtap import Streamtap
from pages import finished, menu
from scripted import ScriptedUpstream, opened, send

pytestmark = pytest.mark.usefixtures("fail_on_page_errors")


@pytest.mark.parametrize("width", [1400, 390])
def test_every_finding_can_be_read_whole(scripted: Streamtap, page: Page, width: int) -> None:
    for script in [{"status": 500}, {"status": 429}, {"tokens": 0}] * 3:
        send(scripted.url, "m", None, **script)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(scripted.admin)
    expect(page.locator("#finding-list li")).to_have_count(3)
    for box in page.locator("#findings, #finding-list, #finding-list li").all():
        assert box.evaluate("it => it.scrollHeight <= it.clientHeight")
        assert box.evaluate("it => it.scrollWidth <= it.clientWidth")


def test_a_restart_is_said(upstream: ScriptedUpstream, page: Page, tmp_path: Path) -> None:
    serve, port = ["serve", "--upstream", upstream.url], free_port()
    with streamtap.start(tmp_path, *serve, admin_port=port) as proxy:
        send(proxy.url, "m", status=500)
        page.goto(proxy.admin)
        expect(page.get_by_role("button", name="1 errors")).to_be_visible()
    with streamtap.start(tmp_path, *serve, admin_port=port):
        words = r"restarted at [\d:]+ UTC, so its history begins there"
        expect(page.locator("#notice")).to_contain_text(re.compile(words))


def test_the_commonest_error_comes_first(scripted: Streamtap, page: Page) -> None:
    for status in [500] * 30 + [400, 401, 404]:
        send(scripted.url, "m", status=status)
    page.goto(scripted.admin)
    expect(page.locator("#notes .cause").first).to_have_text(re.compile("^30 . .*500"))
    expect(page.locator("#recent-rows .tags")).to_contain_text(["404", "401", "400", "500"])


def test_the_slowest_request_of_a_busy_model_is_listed(
    upstream: ScriptedUpstream, scripted: Streamtap, page: Page
) -> None:
    with opened(scripted.url, "other", hold=True) as slowest:
        with opened(scripted.url, "busy", hold=True) as slow:
            for _ in range(100):
                send(scripted.url, "busy")
            upstream.release("busy")
            slow.read()
        upstream.release("other")
        slowest.read()
    for _ in range(300):
        send(scripted.url, "busy")
    records = [it for it in scripted.records(402) if it["request_model"] == "busy"]
    wanted = max(records, key=lambda record: record["duration_ms"])["span_id"]

    for pauses in [False, True]:
        page.goto(f"{scripted.admin}/?model=busy")
        expect(finished(page)).to_have_count(50)
        if pauses:
            page.get_by_role("button", name="Pause", exact=True).click()
        with page.expect_response(re.compile("sort=duration")) as sorted_view:
            menu(page, "Sort").select_option(label="Slowest")
        assert sorted_view.value.json()["recent"]["rows"][0]["record"]["span_id"] == wanted


def test_a_count_of_misses_lists_those_requests(scripted: Streamtap, page: Page) -> None:
    def converse(session: str, changed: int) -> None:
        usage = {"prompt_tokens": 3000, "completion_tokens": 5}
        usage |= {"prompt_tokens_details": {"cached_tokens": 0}}
        roles = ["system", "user", "assistant", "user"]
        for turn in range(4):
            texts = [f"{turn * (n == changed)} " + f"{session} {n}. " * 400 for n in range(4)]
            messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]
            send(scripted.url, session, {"x-session-id": session}, messages=messages, usage=usage)

    converse("system", 0)
    converse("history", 1)
    page.goto(scripted.admin)
    expect(page.locator("#misses .note")).to_have_count(2)
    cause = page.locator("#misses .note", has_text="System prompt changed")
    cause.get_by_role("button", name="3 requests").click()
    expect(finished(page)).to_have_text(["system"] * 3)


def test_hanging_requests_that_are_not_streamed_are_reported(
    upstream: ScriptedUpstream, scripted: Streamtap, page: Page
) -> None:
    send(scripted.url, "quick")
    with ThreadPoolExecutor() as pool:
        pool.submit(send, scripted.url, "stuck", stream=False)
        page.goto(scripted.admin)
        expect(page.locator("#alert-list")).to_contain_text("a reply that is not streamed")
        expect(page.locator("#no-findings")).to_be_empty()
        upstream.release("stuck")


def test_without_cached_counts_it_cannot_tell(scripted: Streamtap, page: Page) -> None:
    send(scripted.url, "m", usage={"prompt_tokens": 9, "completion_tokens": 5})
    page.goto(scripted.admin)
    expect(page.locator("#misses")).to_contain_text("a miss cannot be told from a hit")


def test_a_host_that_is_not_allowed_gets_the_advice(scripted: Streamtap, page: Page) -> None:
    def rename_host(route: Route) -> None:
        reply = http.get(route.request.url, headers={"host": "models.example"})
        route.fulfill(status=reply.status_code, body=reply.text)

    page.route(re.compile("view.json"), rename_host)
    page.goto(scripted.admin)
    expect(page.locator("#notice")).to_contain_text("admin_hosts")


def test_back_undoes_a_filter(scripted: Streamtap, page: Page) -> None:
    send(scripted.url, "good")
    send(scripted.url, "bad", status=500)
    page.goto(scripted.admin)
    page.get_by_role("button", name="List the 1 request").first.click()
    expect(finished(page)).to_have_text(["bad"])
    page.go_back()
    expect(finished(page)).to_have_text(["bad", "good"])
