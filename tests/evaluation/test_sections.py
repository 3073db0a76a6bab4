"""A head or a rule adds a section, and every view of an evaluation shows it unasked."""

import json
from dataclasses import replace

import pytest

from demur.evaluation.charts import SERIES_PENS, Chart, ChartAxis, ChartLine
from demur.evaluation.formatting import TextTable
from demur.evaluation.report import write_report
from demur.evaluation.run import EvaluationOptions, evaluate
from demur.evaluation.sections import Chapter, ChartRow, Italic, KindSection, Paragraph
from demur.files.labelled import Columns
from support import labelled

STOCK = TextTable(["shelf", "boxes"], [["<top>", "12"]])


class Stocktaking(KindSection):
    def as_json(self):
        return {"stock": {"boxes": 12}}

    def tables(self):
        return [STOCK]

    def chapter(self):
        chart = Chart(
            title="Boxes left",
            description="They fall from 20 to 12.",
            x=ChartAxis("day"),
            y=ChartAxis("boxes"),
            marks=[ChartLine(x=[1, 2], y=[20, 12], pen=SERIES_PENS[0])],
        )
        blocks = [Paragraph("The <top> shelf is ", Italic("<low>")), STOCK, ChartRow([chart])]
        return Chapter(anchor="stock", title="Is there enough?", blocks=blocks)

    def glossary(self):
        return {"box": Paragraph("Twenty items.")}


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    model = labelled.regressor(tmp_path_factory.mktemp("sections") / "m")
    plain = evaluate(model, labelled.number_rows(200), Columns(["y"]), EvaluationOptions())
    return replace(plain, kind=replace(plain.kind, sections=[Stocktaking()]))


def test_a_section_adds_to_the_json_and_the_terminal(evaluation):
    assert json.loads(evaluation.encode_json())["stock"] == {"boxes": 12}
    assert STOCK in evaluation.terminal_tables()


def test_the_report_shows_a_section_and_escapes_its_text(evaluation, tmp_path):
    write_report(tmp_path / "report.html", evaluation)
    page = (tmp_path / "report.html").read_text()
    chapter = page.partition('<section id="stock">')[2].partition("</section>")[0]
    assert "<p>The &lt;top&gt; shelf is <i>&lt;low&gt;</i></p>" in chapter
    assert '<th scope="row">&lt;top&gt;</th><td>12</td>' in chapter
    assert 'aria-label="Boxes left. They fall from 20 to 12."' in chapter
    assert "<dt>box</dt><dd>Twenty items.</dd>" in page
