"""The report files, the HTML one in a real browser."""

import dataclasses
import shutil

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
from tests.runs.support import BAD, GOOD, read_csv, two_node_model, write_models

HOSTILE = "=1+1 <img src=x onerror=alert(1)> [a](b) *c* `d` | [red] &amp; \x1b[2J"
SHOWN = HOSTILE.replace("\x1b", "?")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def open_page(browser, path):
    page, events = browser.new_page(), []
    page.on("pageerror", events.append)
    page.on("dialog", events.append)
    page.on("request", lambda request: request.url.startswith("file:") or events.append(request.url))
    page.goto(path.as_uri())
    return page, events


@pytest.fixture(scope="module")
def hostile_cases(tmp_path_factory):
    models = write_models(tmp_path_factory.mktemp("hostile"), ["Abs", "Relu"])
    proto = two_node_model("Tanh").copy()
    proto.graph.node[1].name = f"</script></title>{HOSTILE}"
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


def test_the_page_in_a_browser(browser, report):
    page, events = open_page(browser, report / "report.html")
    assert page.inner_text("#conclusion") == "1 new regression, in 1 of 3 cases."
    assert page.locator("#grid tbody td").first.text_content() == HOSTILE
    page.fill("#search", "RELU")
    assert page.locator("#grid tbody tr td:first-child").all_inner_texts() == ["relu"]
    page.fill("#search", "")
    page.select_option("#filter", "new")
    assert page.inner_text("#count") == "1 of 3 rows"
    page.click("#grid a")
    pictures = [picture.get_attribute("aria-label") for picture in page.locator(".failure[open] svg").all()]
    assert pictures == [
        *("Expected against actual values", "Error by channel", "Error by position", "Error by layer"),
        *["The graph by core"] * 2,
    ]
    assert "sdkdiff bundle" in page.inner_text(".commands")
    assert (events, page.locator("img").count()) == ([], 0)


def test_ten_thousand_rows_draw_a_page_and_fifty_failures(browser, report, tmp_path):
    run = read_run(report)
    cases = [dataclasses.replace(run.cases[at % 3], position=at, name=f"case-{at}") for at in range(10_000)]
    (tmp_path / "big.html").write_text(html_page(Content(Tables(Run(run.header, cases)))))
    page, events = open_page(browser, tmp_path / "big.html")
    assert (page.locator("#grid tbody tr").count(), page.locator(".failure").count()) == (200, 50)
    page.fill("#search", "case-9998")
    assert (page.inner_text("#count"), events) == ("1 of 10000 rows", [])
