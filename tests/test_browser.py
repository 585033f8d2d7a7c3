"""The HTML file in a real Chromium with no network."""

import os
import re
import shutil

import pytest
from helpers import ROOT, job, sacct

import goodflops
from goodflops.views.comparison_page import comparison_document
from goodflops.views.html import MOST_ROWS, render_html
from goodflops.views.plan_page import plan_document
from goodflops.views.report_page import report_document
from goodflops.views.training_page import training_document

CHROMIUM = os.environ.get("GOODFLOPS_CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH; set GOODFLOPS_CHROMIUM to its full path")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return goodflops.demo(tmp_path_factory.mktemp("example"))


@pytest.fixture
def open_page(browser, tmp_path):
    context, problems = browser.new_context(offline=True), []

    def open_page(result, lang="en", document=report_document):
        path = tmp_path / "page.html"
        path.write_text(render_html(document(result, lang, MOST_ROWS)))
        page = context.new_page()
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url),
        )
        page.on("pageerror", problems.append)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    yield open_page
    context.close()
    assert problems == []


@pytest.mark.parametrize(
    ("lang", "words"), [("en", ("Depreciation", "Allocated", "Idle")), ("zh", ("折旧", "万", "空闲"))]
)
def test_the_three_charts_are_drawn_and_the_findings_come_first(open_page, example, lang, words):
    page = open_page(example, lang)

    charts = [chart.text_content() for chart in page.locator(".live").all()]
    assert all(word in chart for word, chart in zip(words, charts, strict=True))
    assert page.locator(".sankey-link").count() > 10
    assert page.locator("section").first.locator(".cards > li").count() == 3


def test_no_sankey_nodes_overlap_even_in_a_loss(open_page, example):
    folder = example.files[0].name.removesuffix("jobs.sacct")
    loss = goodflops.report(
        folder + "jobs.sacct", cluster=folder + "cluster.yaml", overrides=["monthly_costs.staff=9e6"], month="2026-11"
    )

    for report in (example, loss):
        boxes = sorted(
            (round(box["x"]), box["y"], box["height"])
            for node in open_page(report).locator(".node-rect").all()
            if (box := node.bounding_box())
        )

        assert all(a[0] != b[0] or a[1] + a[2] < b[1] for a, b in zip(boxes, boxes[1:], strict=False))  # noqa: RUF007


def test_tables_sort_by_value_and_keep_their_total_last(open_page, example):
    table = open_page(example).locator("table", has_text="alignment-1")

    def hours():
        return [int(text.replace(",", "")) for text in table.locator("tbody td:nth-child(3)").all_text_contents()]

    table.get_by_role("button", name="GPU-hours").dblclick()

    assert hours() == sorted(hours())
    assert "All allocated" in table.locator("tr").last.text_content()


def test_it_fits_a_phone_and_prints_its_charts_on_a_few_pages(open_page, example):
    page = open_page(example)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.emulate_media(media="print")

    assert [
        image.is_visible() and image.evaluate("image => image.naturalWidth")
        for image in page.locator(".chart img").all()
    ] == [960] * 3
    assert 3 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 7


def test_names_stay_text(open_page, files):
    name = "</script><b id=x>&amp;%{y}"
    cluster = (
        f"name: '{name}'\ncurrency: USD\npools: {{p: {{nodes: 1, gpus_per_node: 8}}}}\nmonthly_costs: {{'{name}': 1e6}}"
    )
    export = sacct(job(Account=name, JobName=name, State="FAILED"))

    page = open_page(goodflops.report(files.save(export, "jobs"), cluster=files.save(cluster, "cluster.yaml")))

    assert page.locator("#x").count() == 0
    for place in ("h1", ".cards", ".live >> nth=0", "table >> nth=0"):
        assert name in page.locator(place).text_content()


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_a_plan_and_a_comparison_draw_their_charts(open_page, lang):
    comparison = goodflops.plan(
        *(ROOT / "examples" / name for name in ("quote-a.yaml", "in-house.yaml")),
        overrides=["exchange_rates.USD=7"],
        draws=100,
    )

    for plan in comparison.plans:
        charts = open_page(plan, lang, plan_document).locator(".live")
        assert (charts.count(), "failures_per_1000" in charts.last.text_content()) == (4, True)
    page = open_page(comparison, lang, lambda result, lang, rows: comparison_document(result, lang))
    assert page.locator(".scatterlayer .trace").count() == 2


def test_a_training_estimate_draws_its_charts_and_names_an_unvalidated_chip(open_page):
    estimate = goodflops.estimate_train(model="qwen3-8b", gpu="ascend-910b", gpus=64, tokens="1T")

    page = open_page(estimate, "zh", lambda result, lang, rows: training_document(result, lang))

    waterfall, scaling = (chart.text_content() for chart in page.locator(".live").all())
    assert ("通信效率" in waterfall, "100,000" in scaling, "故障恢复" in scaling) == (True, True, True)
    assert page.locator(".badge").text_content() == "芯片未经验证"
