"""The HTML report, on a screen and on paper."""

import json
import re
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from harness import install, streamtap
from harness.process import run
from harness.streamtap import Record, Streamtap
from pages import is_dark, tab_stops
from scripted import send

Show = Callable[..., None]
Series = Callable[..., list[Record]]
GATE = "--max-regression=10%"


@pytest.fixture
def show(page: Page, tmp_path: Path) -> Show:
    """Opens the report of some records, whatever its exit status."""

    def write(name: str, records: list[Record]) -> Path:
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    def show(records: list[Record], *flags: str, baseline: list[Record] | None = None) -> None:
        command = [streamtap.binary(), "report", write("new", records), *flags]
        command += ["--baseline", write("old", baseline)] if baseline else []
        subprocess.run([*command, "--html", tmp_path / "a.html"], capture_output=True, check=False)
        page.goto((tmp_path / "a.html").as_uri())

    return show


@pytest.fixture
def series(scripted: Streamtap) -> Series:
    """Makes requests at even intervals, with a TTFT that varies by a tenth."""
    send(scripted.url, "m")
    [model] = scripted.records(1)
    ids = iter(range(1, 1 << 32))

    def series(count: int, ttft: float = 100, every: float = 1, **keys: object) -> list[Record]:
        first = datetime(2027, 1, 1, 12, tzinfo=UTC)
        return [
            model
            | {"start": (first + timedelta(seconds=n * every)).isoformat(), "tpot_ms": 10}
            | {"span_id": f"{next(ids):016x}", "ttft_ms": ttft * (1 + n * 7 % 11 / 100)}
            | {"duration_ms": 2 * ttft, "last_output_ms": 2 * ttft}
            | keys
            for n in range(count)
        ]

    return series


@pytest.fixture
def traffic(demo: Streamtap) -> list[Record]:
    def has_both_sides() -> list[Record] | None:
        records = demo.records(at_least=60)
        named = {(record["interference"] or {}).get("cause_span_id") for record in records}
        return records if any(record["span_id"] in named for record in records) else None

    return demo.wait_for("a cause and its victim", has_both_sides)


def open_everything(page: Page) -> None:
    page.locator("details").evaluate_all("all => all.forEach(it => it.open = true)")


def test_it_prints_whole_with_its_answer_on_the_first_page(
    show: Show, traffic: list[Record], page: Page, tmp_path: Path
) -> None:
    show(traffic[::2], GATE, "--slo=ttft.p95<10ms", baseline=traffic[1::2])
    findings = page.locator(".findings li").count()
    page.pdf(path=tmp_path / "report.pdf")
    pdftotext = install.system_program("pdftotext", "poppler-utils")
    sheets = run(pdftotext, tmp_path / "report.pdf", "-").split("\f")[:-1]
    assert "Verdict: " in sheets[0]
    assert sheets[0].count("What to change:") == findings > 0
    assert len(sheets) <= 9
    for words in ["did not complete", "TTFT by percentile", "Percentiles are within"]:
        assert words in "".join(sheets)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    expect(page.locator(".lanes span").last).to_have_css("print-color-adjust", "exact")
    for box in page.locator(".card, .scroll").all():
        assert box.evaluate("it => it.scrollWidth <= it.clientWidth")


def test_it_fits_a_phone_and_has_a_table_of_contents(
    show: Show, traffic: list[Record], page: Page
) -> None:
    page.set_viewport_size({"width": 390, "height": 700})
    page.emulate_media(color_scheme="dark")
    show(traffic[::2], GATE, "--slo=ttft.p95<1s", baseline=traffic[1::2])
    assert is_dark(page)
    page.get_by_role("navigation").get_by_role("link", name="Latency").press("Enter")
    expect(page.get_by_role("img", name="TTFT by percentile")).to_be_in_viewport()

    open_everything(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    edges = page.locator("td").evaluate_all(
        "all => all.map(it => it.getBoundingClientRect().right)"
    )
    assert max(edges) <= 390


def test_the_timeline_marks_the_worst_request_and_adds_no_tab_stops(
    show: Show, traffic: list[Record], page: Page
) -> None:
    show(traffic)
    page.locator("summary", has_text="Timeline").press("Enter")
    worst = page.locator("code.worst").inner_text()
    expect(page.locator("#timeline")).to_contain_text(f"The marked request, {worst},")
    assert page.locator(".lanes code").count() == page.locator(".lanes > div").count()
    assert page.locator(".lanes").evaluate("it => it.querySelector('a:not([tabindex])')") is None
    assert tab_stops(page, ".lanes") == 0


def test_a_failure_does_not_look_like_a_wait(show: Show, series: Series, page: Page) -> None:
    show(series(1, outcome="http_error", status=500, ttft_ms=None))
    expect(page.locator(".lanes .failure")).to_have_attribute("title", re.compile("http_error"))


def test_filters_choose_the_victims_and_not_the_causes(
    show: Show, traffic: list[Record], page: Page
) -> None:
    show(traffic)
    summaries = page.locator(".findings .summary").all_inner_texts()
    log = "\n".join(map(json.dumps, traffic))
    findings = json.loads(run(streamtap.binary(), "report", "-", "--json", stdin=log))["findings"]
    for finding, summary in zip(findings, summaries, strict=True):
        show(traffic, "--where", finding["filter"])
        for cost in re.findall(r"cost about .* in all", summary):
            expect(page.locator(".findings")).to_contain_text(cost)

    victims = [it for it in traffic if (it["interference"] or {}).get("cause_span_id")]
    show(traffic, "--where", f"span_id={victims[0]['span_id']}")
    expect(page.locator("#timeline")).to_contain_text(victims[0]["interference"]["cause_span_id"])


def test_the_verdict_gives_its_limit_and_its_worst_reason_first(
    show: Show, series: Series, page: Page
) -> None:
    verdict, colours = page.locator(".verdict"), set()
    objectives = [f"--slo=duration.p{n}<1ms" for n in range(10, 80, 10)]
    for count, ttft, flags, words in [
        (300, 100, [], "passed.*10%.*ruled out"),
        (8, 100, [], "inconclusive"),
        (300, 300, objectives, "a regression.?TTFT"),
    ]:
        show(series(count, ttft), GATE, *flags, baseline=series(count))
        expect(verdict).to_contain_text(re.compile(words))
        expect(verdict).not_to_contain_text(re.compile("[a-z]_[a-z]"))
        colours.add(verdict.evaluate("it => getComputedStyle(it).color"))
    assert len(colours) == 3


def test_long_model_names_keep_the_part_that_differs(
    show: Show, series: Series, page: Page
) -> None:
    names = [f"meta-llama/Meta-Llama-3.1-70B-Instruct-AWQ-{end}" for end in ["INT4", "INT8"]]

    def both(ttft: float) -> list[Record]:
        return [it for name in names for it in series(60, ttft, request_model=name)]

    show(both(200), GATE, baseline=both(100))
    for name in names:
        expect(page.locator(".change", has_text=name).first).to_be_visible()


def test_figures_agree_with_their_verdicts(show: Show, series: Series, page: Page) -> None:
    def with_errors(errors: int, count: int) -> list[Record]:
        return series(count - errors) + series(errors, outcome="http_error", status=500)

    show(with_errors(1, 101), "--slo=error_rate<1%")
    row = page.locator("tr", has_text="error_rate<1%").first
    expect(row).to_contain_text(re.compile("just under 1.*met"))

    show(with_errors(20, 200), GATE, baseline=with_errors(0, 200))
    expect(page.locator(".change", has_text="Completed").first).to_contain_text(re.compile("-10"))
    open_everything(page)
    assert not re.search(r"\d{5}\.\d%", page.locator("main").inner_text())


def test_a_day_has_ordinary_units_and_dates(show: Show, series: Series, page: Page) -> None:
    show(series(288, every=300))
    open_everything(page)
    expect(page.locator("main")).to_contain_text(re.compile(r"per (\d+ min|hour|\d+ h)"))
    expect(page.locator("#latency")).to_contain_text("Jan 02")


def test_a_findings_requests_share_one_scale(show: Show, series: Series, page: Page) -> None:
    failed = {"outcome": "http_error", "status": 500}
    show(series(3, 400, **failed) + series(3, 100, **failed))
    page.get_by_role("link", name="List the 6").first.click()
    ends = page.locator("#finding-1 summary .track > :last-child").evaluate_all(
        "all => all.map(it => parseFloat(it.style.left) + parseFloat(it.style.width))"
    )
    assert ends == pytest.approx([100] * 3 + [25] * 3, abs=0.1)

    page.emulate_media(media="print")
    expect(page.locator("#finding-1").get_by_text("3 more requests")).to_be_visible()
