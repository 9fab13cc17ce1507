"""The report files, the HTML one in a real browser."""

import dataclasses
import shutil
from pathlib import Path

import onnx
import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import sdkdiff as api
from sdkdiff._report.content import Content
from sdkdiff._report.html_page import html_page
from sdkdiff._runs.folder import read_run
from sdkdiff._runs.run import Run
from sdkdiff._runs.tables import Tables
from tests.helpers import case_of
from tests.runs.support import BAD, GOOD, read_csv, run_of, scripted, two_node_model, write_models

SPECIMEN = Path(__file__).parents[1] / "formats/2/run"
HOSTILE = "=1+1 <img src=x onerror=alert(1)> [a](b) *c* `d` | [red] &amp; \x1b[2J"
SHOWN = HOSTILE.replace("\x1b", "?")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def written(run, folder):
    (folder / "report.html").write_text(html_page(Content(Tables(run))), encoding="utf-8")
    return folder / "report.html"


def open_page(browser, path):
    page, events = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", events.append)
    page.on("dialog", events.append)
    page.on("request", lambda request: request.url.startswith("file:") or events.append(request.url))
    page.goto(path.as_uri())
    return page, events


@pytest.fixture(scope="module")
def hostile_cases(tmp_path_factory):
    models = write_models(tmp_path_factory.mktemp("hostile"), ["Abs", "Relu"])
    proto = two_node_model("Tanh").copy()
    proto.graph.node[1].name = f"<!--<script></script></title>{HOSTILE}"
    proto.graph.node[1].output[0] = proto.graph.output[0].name = HOSTILE
    onnx.save(proto, models / f"{HOSTILE}.onnx")
    return models


@pytest.fixture(scope="module")
def report(hostile_cases, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    api.compare(f"{GOOD}:core=ARM", BAD, cases=hostile_cases, out=out)
    return out


def test_names_stay_text_in_csv_markdown_and_junit(report):
    assert f"'{HOSTILE}" in read_csv(report / "changes.csv")["case"].tolist()
    assert not any(cell.startswith("=") for path in report.glob("*.csv") for cell in read_csv(path).to_numpy().flat)
    tokens = MarkdownIt("commonmark").enable("table").parse((report / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert SHOWN in [child.content for child in inline if child.type == "text"]
    assert not {"html_inline", "html_block", "link_open", "em_open"} & {token.type for token in tokens + inline}
    assert SHOWN in [test.name for suite in JUnitXml.fromfile(str(report / "junit.xml")) for test in suite]


def test_names_stay_text_in_the_terminal(sdkdiff, hostile_cases):
    output = sdkdiff("compare", GOOD, BAD, "--cases", hostile_cases).stdout
    assert SHOWN in output
    assert "\x1b" not in output


def shown_models(page):
    return page.locator(".model td:first-child").all_text_contents()


def pictures_in(page):
    return [picture.get_attribute("aria-label") for picture in page.locator(".details svg").all()]


def scrolls_sideways(page):
    """The page, or any box in it."""
    return page.evaluate(
        """[document.documentElement, ...document.querySelectorAll("div, pre, figure, table")]
        .some((box) => box.scrollWidth > box.clientWidth + 1)"""
    )


def test_a_row_opens_to_its_details(browser, report):
    page, events = open_page(browser, report / "report.html")
    assert page.inner_text("#conclusion") == "Do not ship: 1 of 3 models is worse."
    assert page.locator(".model").first.locator("td").all_text_contents()[:5] == [
        *(HOSTILE, "worse", "pass → mismatch", "moved 1", "0% → 100%")
    ]
    assert pictures_in(page) == [
        *("Error by layer", "Placement by node"),
        *("Expected against actual values", "Error by channel", "Error by position"),
    ], "a new regression is open from the start"
    marks = [page.get_attribute(f"[aria-label='Error by layer'] .{side}", "d") for side in ("on-a", "actual")]
    assert [path.count("M") for path in marks] == [2, 2]
    assert [text.split()[1] for text in page.locator(".details .command").all_inner_texts()] == [
        *("explain", "repair", "bundle")
    ]
    page.locator(".model").first.click()
    assert page.locator(".details").count() == 0
    page.get_by_role("button", name="relu").press("Enter")
    assert pictures_in(page) == ["Placement by node"]
    assert (events, page.locator("img").count()) == ([], 0)


def test_filtering(browser, report):
    page, events = open_page(browser, report / "report.html")
    page.fill("#search", "RELU")
    assert shown_models(page) == ["relu"]
    page.fill("#search", "")
    page.select_option("#filter", "new")
    assert (shown_models(page), page.inner_text("#count")) == ([HOSTILE], "1 of 3")
    page.click("#counts .changed")
    assert shown_models(page) == ["abs", "relu"]
    page.click(".cause a")
    assert (shown_models(page), page.locator(".details").count(), events) == ([HOSTILE], 1, [])


def test_the_darkest_cell_is_the_model_that_moved_furthest(browser, checker, tmp_path):
    case = case_of(two_node_model("Tanh"))
    runs = [
        run_of(checker, [scripted(), scripted(f"does={does}")], case) for does in ("last-bit", "slightly-off", "zeros")
    ]
    cases = [dataclasses.replace(run.cases[0], position=at) for at, run in enumerate(runs)]
    page, _ = open_page(browser, written(Run(runs[0].header, cases), tmp_path))
    assert page.locator(".shade-3").all_inner_texts() == ["moved 1"]
    assert page.get_by_role("cell", name="close").get_attribute("class") is None


@pytest.mark.parametrize(("media", "width"), [("screen", 1280), ("print", 700)])
def test_nothing_scrolls_sideways_with_long_names_and_every_column(browser, media, width, tmp_path):
    run = read_run(SPECIMEN)
    sides = tuple(dataclasses.replace(side, name=side.name + ",option=value" * 20) for side in run.header.sides)
    cases = [dataclasses.replace(case, name="long_name_" * 15, argument="long_path_" * 30) for case in run.cases]
    page, events = open_page(browser, written(Run(dataclasses.replace(run.header, sides=sides), cases), tmp_path))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    for opener in page.locator(".model button[aria-expanded=false]").element_handles():
        opener.click()
    assert page.locator("#models > thead th").all_inner_texts() == [
        *("model", "result", "status", "outputs", "score", "offloaded", "latency", "memory", "SQNR dB")
    ]
    assert (page.locator(".details").count(), scrolls_sideways(page), events) == (len(cases), False, [])


@pytest.mark.slow
def test_ten_thousand_models_draw_only_what_is_asked_for(browser, report, tmp_path):
    run = read_run(report)
    cases = [dataclasses.replace(run.cases[at % 3], position=at, name=f"case-{at}", details=()) for at in range(10_000)]
    page, events = open_page(browser, written(Run(run.header, cases), tmp_path))
    assert (len(shown_models(page)), page.locator(".details").count()) == (25, 1)
    page.click("#more")
    assert len(shown_models(page)) == 225
    page.fill("#search", "case-9998")
    page.click(".model")
    assert (page.inner_text("#count"), page.locator(".details td").first.is_visible(), events) == (
        "1 of 10000",
        True,
        [],
    )
