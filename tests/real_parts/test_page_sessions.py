"""The live page's cache cards and session view, with the demo's agents."""

import json
import re

import pytest
from playwright.sync_api import Page, expect

from harness.process import http
from harness.streamtap import Streamtap

pytestmark = pytest.mark.usefixtures("fail_on_page_errors")


def test_a_cache_miss_leads_to_its_request_and_its_session(demo: Streamtap, page: Page) -> None:
    page.goto(demo.admin)
    shares = page.get_by_role("region", name="Prefix cache").locator(".headline p")
    expect(shares).to_have_text([re.compile(r"^\d+%$"), re.compile(r"^~\d+%$")])
    cause = page.locator("#misses .note", has_text="System prompt changed")
    expect(cause).to_contain_text("move what varies to the end.")

    cause.get_by_role("button").click()
    expect(page.get_by_label("Cache miss", exact=True)).to_have_value("System prompt changed")
    page.goto(f"{page.url}&client=demo-support-bot/1.0&label=team=support")
    page.locator("#recent-rows tr").last.click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("The system prompt changed within its first 1 KiB")
    current = dialog.locator(".session tr[aria-current]")
    expect(current).to_contain_text("prompt_changed")

    dialog.get_by_role("button", name="Turn 1", exact=True).press("Enter")
    expect(current).to_contain_text("Turn 1")
    expect(dialog.locator(".session code")).to_have_text(
        dialog.locator("dt:text-is('span_id') + dd").text_content()
    )


def test_a_session_id_with_url_syntax_stays_whole_and_opens_while_paused(
    demo: Streamtap, page: Page
) -> None:
    name = "../team/a#run=1+2"
    body = {"model": "m", "conversation": name, "messages": [{"role": "user", "content": "Hi"}]}
    for _ in range(2):
        http.post(f"{demo.url}/v1/chat/completions", content=json.dumps(body))
    page.goto(demo.admin)
    page.get_by_label("Search by id").fill("#run=1+")
    expect(page.locator("#recent-rows button")).to_have_text(["m", "m"])
    page.get_by_role("button", name="Pause", exact=True).click()

    page.locator("#recent-rows tr").first.click()
    expect(page.locator(".session code")).to_have_text(name)
    expect(page.locator(".session tbody tr")).to_have_count(2)
    expect(page.locator("#status")).to_have_text("Paused")
