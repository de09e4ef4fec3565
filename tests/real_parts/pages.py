"""What the tests of the live page and of the HTML report share."""

import re

from playwright.sync_api import Locator, Page


def finished(page: Page) -> Locator:
    """The model of each listed request."""
    return page.locator("#recent-rows button")


def menu(page: Page, name: str) -> Locator:
    return page.get_by_role("combobox", name=name, exact=True)


def wait_for_an_update(page: Page) -> None:
    # The second fetch begins only after the first one's view has been shown.
    for _ in range(2):
        page.wait_for_event("requestfinished", timeout=0)


def tab_stops(page: Page, within: str) -> int:
    """Presses Tab through the whole page, and counts the stops that match a selector."""
    page.evaluate("document.activeElement.blur(); getSelection().collapse(document.body)")
    stops = 0
    for _ in range(150):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement === document.body"):
            return stops
        stops += page.evaluate("it => document.activeElement.closest(it) !== null", within)
    raise AssertionError("Tab never left the page")


def is_dark(page: Page) -> bool:
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return int(re.findall(r"\d+", background)[0]) < 128
