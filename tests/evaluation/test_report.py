"""The HTML report stands alone, and can be read on paper and on a phone."""

import hashlib
import re

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support import labelled, rules
from support import onnx_members as members
from support.browser import browser_page
from support.commands import run
from support.labelled import saved

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = r"$\frac$ </svg><script>alert(2)</script>"
CHART_FACTS = """charts => charts.map(svg => {
    const box = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")];
    const textBoxes = texts.map(text => text.getBoundingClientRect());
    const scale = svg.getScreenCTM().a;
    return {
        left: box.left,
        alternative: svg.getAttribute("aria-label"),
        smallest: scale * Math.min(
            ...texts.map(text => parseFloat(getComputedStyle(text).fontSize))),
        inside: textBoxes.every(text => text.left >= box.left - 1 && text.right <= box.right + 1),
        axes: svg.querySelectorAll('g[id^="matplotlib.axis"] > g[id^="text"]').length,
    };
})"""

SPLIT_NUMBERS = r"""() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const number = /(?<!\w)[-\u2212+]?\d[\d.,]*(e[-+]?\d+)?%?(?!\w)/g;
    const split = [];
    while (texts.nextNode()) {
        const node = texts.currentNode;
        if (node.parentElement.closest("svg, code")) continue;
        for (const found of node.data.matchAll(number)) {
            const range = new Range();
            range.setStart(node, found.index);
            range.setEnd(node, found.index + found[0].length);
            const lines = new Set([...range.getClientRects()].map(box => box.top));
            if (lines.size > 1) split.push(found[0]);
        }
    }
    return split;
}"""


def test_the_report_stands_alone_and_keeps_names_as_text(tmp_path, page):
    classes = (MARKUP, FORMULA)
    model = labelled.classifier(tmp_path / "m", classes=classes)
    held = saved(labelled.class_rows(2000, classes=classes), tmp_path / "held.csv")
    run("calibrate", model, held, "--target", "y", "--max-error", 0.1)
    frame = labelled.class_rows(2000, seed=1, classes=classes)
    frame["<b>ward</b>"] = np.where(frame.c > 0, "<i>east</i>", "west")
    report = tmp_path / "report.html"
    options = ["--by", "<b>ward</b>", "--shifted", held, "--adversarial", 0.02, "--report", report]
    run("evaluate", model, saved(frame, tmp_path / "test.csv"), "--target", "y", *options)
    text = opened(page, report)
    for shown in (MARKUP, FORMULA, "<b>ward</b>", "<i>east</i>", "at most 10% of trades"):
        assert shown in text
    assert page.locator("svg").count() == 20
    assert page.locator("script, img").count() == 0


def test_a_regression_report_shows_a_broken_promise(tmp_path):
    model = labelled.regressor(tmp_path / "m")
    held = saved(labelled.number_rows(2000), tmp_path / "held.csv")
    run("calibrate", model, held, "--target", "y", "--max-error", 0.1, "--tolerance", 1.5)
    drifted = saved(labelled.number_rows(500, 1).eval("y = y + 1"), tmp_path / "test.csv")
    run("evaluate", model, drifted, "--target", "y", "--report", tmp_path / "report.html")
    assert "These rows break the promise" in (tmp_path / "report.html").read_text()


def test_a_report_never_overwrites_the_data(tmp_path):
    data = saved(labelled.number_rows(20), tmp_path / "test.csv")
    with pytest.raises(DemurError, match=r"Name an \.html file"):
        run("evaluate", tmp_path, data, "--target", "y", "--report", data)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    ward = rules.with_cuts(folder / "ward", word=rules.WORDS, intended_use=MARKUP)
    frame = rules.patients(1500, 1).assign(unit=np.resize([100, 14, 1], 1500))
    options = {"by": "unit", "adversarial": 0.2, "shifted": saved(frame, folder / "moved.csv")}
    demur.evaluate(
        ward, saved(frame, folder / "test.csv"), target="y", **options, report=folder / "ward.html"
    )

    desk = rules.with_edge(folder / "desk", max_error=0.48)
    demur.evaluate(desk, rules.days(400, 1), target="y", report=folder / "desk.html")

    graphs = [
        members.linear([[9000.0 + extra, 1, 0, 0]], [54_590, 0, 16, 0]) for extra in (0, 90, 900)
    ]
    prices = members.bundle(
        graphs, folder / "prices", "mean,logvar", features=["a"], target="price,tax"
    )
    a, *noise = np.random.default_rng(0).normal(size=(3, 600))
    frame = pd.DataFrame(
        {"a": a, "price": 9000 * a + 54_590 + 3000 * noise[0], "tax": a + noise[1]}
    )
    frame["a_long_name_for_a_column"] = np.resize(["a_long_name_for_a_group" * 2, "b"], 600)
    version = demur.calibrate(prices, frame, target="price,tax", max_error=0.3, tolerance=[6000, 2])
    demur.evaluate(
        version, frame, target="price,tax", by=frame.columns[-1], report=folder / "prices.html"
    )
    return folder


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def opened(page, report, width=1000, media="screen"):
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(media=media)
    page.goto(report.as_uri())
    return page.inner_text("body")


@pytest.mark.parametrize("name", ["ward", "desk", "prices"])
def test_every_column_fits_on_paper_with_its_numbers_whole(reports, page, name):
    opened(page, reports / f"{name}.html", 560, "print")  # A4 inside margins of 3 cm
    edges = page.eval_on_selector_all(
        "th, td, svg, dd",
        "elements => elements.map(element => element.getBoundingClientRect().right)",
    )
    assert max(edges) <= 560.5
    assert page.evaluate(SPLIT_NUMBERS) == []
    assert page.get_by_role("columnheader", name="error in").count() or name == "desk"
    assert page.pdf(format="A4").startswith(b"%PDF")


@pytest.mark.parametrize("name", ["ward", "desk", "prices"])
def test_on_a_phone_the_charts_stack_and_stay_legible(reports, page, name):
    opened(page, reports / f"{name}.html", 390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    charts = page.eval_on_selector_all("svg", CHART_FACTS)
    assert len({chart["left"] for chart in charts}) == 1
    for chart in charts:
        assert chart["smallest"] >= 11, chart
        assert chart["inside"], chart
        assert chart["axes"] == 2, chart
        assert len(chart["alternative"]) > 25
        assert "None" not in chart["alternative"]


def test_the_ward_report_opens_with_verdicts_in_the_bundles_words(reports, page):
    text = opened(page, reports / "ward.html")
    assert "trad" not in (text + " ".join(page.locator("svg").all_text_contents())).lower()
    opening = page.locator("section").first.inner_text()
    for phrase in (
        "The promise.",
        "The label finds",
        "a constant answer",
        "doesn't stop this attack",
    ):
        assert phrase in opening
    assert all(name in text for name in (*rules.WORDS.values(), MARKUP, "test.csv", "moved.csv"))
    for file in (reports / "test.csv", reports / "ward/2/manifest.json"):
        assert hashlib.sha256(file.read_bytes()).hexdigest() in text
    units = page.locator("table", has_text="positives").nth(1).locator("tbody th")
    assert units.all_inner_texts() == ["1", "14", "100", "all rows"]


def test_prices_are_written_out_and_each_target_has_its_own_charts(reports, page):
    text = opened(page, reports / "prices.html")
    assert re.search(r"\b\d,\d{3} to \d,\d{3}\b", text)
    assert not re.search(r"\de\+?0\d\b", text + " ".join(page.locator("svg").all_text_contents()))
    for target in ("price", "tax"):
        assert page.get_by_role("img", name=f"RMSE of {target}").count() == 1


def test_the_curve_of_coverage_passes_through_the_headline(tmp_path):
    frame = labelled.number_rows(2000)
    heavy = frame.assign(y=frame.y + np.random.default_rng(0).standard_cauchy(2000))
    version = demur.calibrate(labelled.regressor(tmp_path / "m"), heavy[:1000], target="y")
    result = demur.evaluate(version, heavy[1000:], target="y")
    curve = result["calibration_curve"]["ensemble"]
    assert curve["observed"][curve["claimed"].index(0.9)] == result["ensemble"]["coverage"]
