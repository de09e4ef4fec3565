"""The live page, in headless Chromium."""

import json
import re
import urllib.request
from pathlib import Path
from typing import Literal

import pytest
from playwright.sync_api import Page, expect

from harness import streamtap
from harness.process import TIMEOUT
from harness.streamtap import Streamtap
from pages import is_dark

TIME = re.compile(r"\d m?s$")

pytestmark = pytest.mark.usefixtures("fail_on_page_errors")


def chat(proxy: Streamtap, model: str) -> None:
    body = {"model": model, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    request = urllib.request.Request(
        f"{proxy.url}/v1/chat/completions",
        json.dumps(body).encode(),
        {"content-type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
        response.read()


def test_figures_and_charts_fill_by_themselves(demo: Streamtap, page: Page) -> None:
    page.goto(demo.admin)
    expect(page.get_by_text("Simulated traffic")).to_be_visible()
    for name in ["TTFT", "First answer", "TPOT", "ITL"]:
        card = page.get_by_role("region", name=name, exact=True)
        expect(card.locator(".headline p")).to_have_text([TIME] * 3)
        expect(card.locator("path.line.p50").first).to_be_attached()
    expect(page.locator("#open-rows tr", has_text="reasoning").first).to_be_visible()

    newest = page.locator("#recent-rows tr").first
    expect(newest).not_to_have_text(newest.text_content() or "")


def test_a_stall_is_marked_explained_and_opens_its_record(demo: Streamtap, page: Page) -> None:
    page.goto(demo.admin)
    page.get_by_label("Sort").select_option(label="Longest gap")
    worst = page.locator("#recent-rows tr").first
    expect(worst).to_contain_text("stalled")
    expect(page.locator("#notes")).to_contain_text("went silent")

    worst.click()
    trace_id = page.get_by_role("dialog").locator("pre").inner_text()
    record = demo.wait_for(
        "the request's record",
        lambda: next((r for r in demo.records() if r["trace_id"] == trace_id), None),
    )
    assert "stalled" in record["notes"]
    assert page.get_by_role("dialog").locator("dt").all_text_contents() == list(record)


def test_it_works_from_the_keyboard(demo: Streamtap, page: Page) -> None:
    page.goto(demo.admin)
    rows = page.locator("#recent-rows tr")
    expect(rows.nth(2)).to_be_visible()

    page.get_by_role("group", name="TTFT over time").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".tip:visible")).to_contain_text("p95")

    page.get_by_text("More filters").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    focused = page.evaluate_handle("document.activeElement")
    assert focused.evaluate("button => button.closest('#recent-rows') !== null")
    expect(rows.first).not_to_have_text(rows.first.text_content() or "")
    assert focused.evaluate("button => button === document.activeElement")

    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Trace id")
    page.keyboard.press("Escape")
    expect(page.locator("#recent-rows button:focus")).to_have_count(1)


def test_a_hostile_model_name_stays_text_and_filters(demo: Streamtap, page: Page) -> None:
    name = '<img src=x onerror="alert(1)">&+\x1b\u202e'
    shown = name[:-2] + "\ufffd\ufffd"
    chat(demo, name)
    page.goto(demo.admin)
    page.get_by_label("Model", exact=True).select_option(label=shown)
    expect(page.locator("#recent-rows button")).to_have_text([shown])
    page.reload()
    expect(page.locator("#recent-rows button")).to_have_text([shown])
    page.locator("#recent-rows button").click()
    expect(page.get_by_role("dialog").get_by_role("heading").first).to_have_text(shown)
    assert page.locator("img[src=x]").count() == 0


@pytest.mark.parametrize(("scheme", "width"), [("light", 1366), ("dark", 800), ("dark", 360)])
def test_it_fits_the_window_and_its_colours(
    demo: Streamtap, page: Page, scheme: Literal["light", "dark"], width: int
) -> None:
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 768})
    page.goto(demo.admin)
    expect(page.locator("#recent-rows .track").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert is_dark(page) == (scheme == "dark")


def test_from_no_traffic_to_no_connection(demo: Streamtap, page: Page, tmp_path: Path) -> None:
    with streamtap.start(tmp_path, "serve", "--upstream", demo.url) as proxy:
        page.goto(proxy.admin)
        expect(page.get_by_text(f"curl -N {proxy.url}/v1/chat/completions")).to_be_visible()
        expect(page.get_by_text("Simulated traffic")).to_be_hidden()
        chat(proxy, "m")
        expect(page.locator("#recent-rows button")).to_have_text(["m"])
        expect(page.locator("#empty")).to_be_hidden()

        page.goto(f"{proxy.admin}/?model=unused")
        expect(page.locator("#latency .headline p")).to_have_text(["\N{EN DASH}"] * 12)
    expect(page.get_by_role("status")).to_contain_text("No connection")
