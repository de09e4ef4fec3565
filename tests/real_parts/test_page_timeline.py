"""The live page's timeline, with the demo's traffic."""

import pytest
from playwright.sync_api import Page, expect

from harness.streamtap import Record, Streamtap
from pages import tab_stops, wait_for_an_update

pytestmark = pytest.mark.usefixtures("fail_on_page_errors")


def cause_of(record: Record) -> str | None:
    return (record["interference"] or {}).get("cause_span_id")


def test_a_paused_request_names_its_records_cause_whatever_is_filtered(
    page: Page, demo: Streamtap
) -> None:
    victim = demo.wait_for("a victim", lambda: next(filter(cause_of, demo.records()), None))
    page.goto(f"{demo.admin}/?model={victim['request_model']}")
    for _ in range(4):
        page.get_by_role("button", name="Zoom out").click()
    page.locator(f"#lanes [data-span='{victim['span_id']}']").dispatch_event("click")
    caption = page.locator("#timeline-caption")
    expect(caption).to_contain_text(f"most of all that of request {cause_of(victim)}")

    caption.get_by_role("button", name=victim["span_id"]).click()
    dialog = page.get_by_role("dialog")
    dialog.locator(".causes p", has_text="paused it").get_by_role("button").click()
    expect(dialog.locator("dt:text-is('span_id') + dd")).to_have_text(cause_of(victim))


def test_it_is_one_tab_stop_and_then_takes_the_arrow_keys(page: Page, demo: Streamtap) -> None:
    page.goto(demo.admin)
    lanes = page.locator("#lanes")
    expect(lanes.locator("[data-span]").nth(3)).to_be_attached()
    assert tab_stops(page, "#lanes") == 1

    lanes.press("ArrowUp")
    chosen = lanes.locator(".chosen").get_attribute("data-span")
    lanes.press("Enter")
    expect(page.get_by_role("dialog").locator("dt:text-is('span_id') + dd")).to_have_text(chosen)


def test_it_holds_still_under_the_pointer_and_hides_no_row(page: Page, demo: Streamtap) -> None:
    demo.records(at_least=40)
    page.goto(demo.admin)
    lanes = page.locator("#lanes")
    expect(lanes.locator("[data-span]").first).to_be_attached()
    lanes.hover()
    before = lanes.inner_html()
    wait_for_an_update(page)
    assert lanes.inner_html() == before
    assert lanes.evaluate("it => it.scrollHeight <= it.clientHeight")


def test_it_zooms_and_moves(page: Page, demo: Streamtap) -> None:
    demo.records(at_least=10)
    page.goto(demo.admin)
    lanes = page.locator("#lanes")
    expect(lanes.locator(".part-decode:visible").first).to_be_attached()
    lanes.press("ArrowUp")
    bar = lanes.locator(".chosen span").first

    def place(side: str) -> float:
        return float(bar.evaluate("(bar, side) => parseFloat(bar.style[side])", side))

    page.get_by_role("button", name="Zoom out").click()
    width = place("width")
    page.get_by_role("button", name="Zoom out").click()
    assert place("width") == pytest.approx(width / 2, rel=0.01, abs=1e-6)
    left = place("left")
    lanes.press("ArrowLeft")
    assert place("left") == pytest.approx(left + 20, abs=0.01)

    # An update could move the lanes, by changing what is above them.
    page.get_by_role("button", name="Pause", exact=True).click()
    lanes.hover()
    box = lanes.bounding_box()
    assert box
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + box["height"] / 2)
    page.mouse.up()
    assert place("left") == pytest.approx(left, abs=0.5)
