"""An evaluation as one HTML file that needs no network. Writing it needs the extra `report`."""

import datetime
import importlib.util
import logging
from importlib import metadata
from pathlib import Path

from demur import staging
from demur.errors import DataError
from demur.evaluation.formatting import TextTable, format_value
from demur.evaluation.results import Evaluation
from demur.evaluation.sections import ChartRow, Paragraph, Subheading

log = logging.getLogger(__name__)


def check_report_path(path: Path) -> None:
    """Refuses a report that couldn't be written, before any time is spent on the evaluation."""
    if not all(map(importlib.util.find_spec, ("matplotlib", "jinja2"))):
        raise DataError(
            "`report=` needs Demur's extra `report`. Run `make install` in a clone, or "
            "`pip install matplotlib jinja2`."
        )
    # A slip of the arguments must not write over the data.
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise DataError(f"`report=` is {path}. Name an .html file in a folder that exists.")


def write_report(path: Path, evaluation: Evaluation) -> None:
    """Writes the report. Its advice names options as flags, whichever way it was asked for."""
    page = _render(evaluation.with_flags())
    try:
        staging.write_file(path.resolve(), page.encode())
    except OSError as error:
        raise DataError(f"Can't write {path}: {error.strerror}.") from error
    log.info("Wrote %s", path)


def _render(evaluation: Evaluation) -> str:
    import jinja2

    from demur.evaluation.report.svg import draw_chart

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.globals.update(format_value=format_value, draw_chart=draw_chart)
    templates.tests.update(
        paragraph=lambda block: isinstance(block, Paragraph),
        subheading=lambda block: isinstance(block, Subheading),
        table=lambda block: isinstance(block, TextTable),
        chart_row=lambda block: isinstance(block, ChartRow),
    )
    return templates.get_template("report.html").render(
        evaluation=evaluation,
        card=evaluation.card,
        manifest=evaluation.card.manifest,
        summary=evaluation.summary,
        kind=evaluation.kind,
        words=evaluation.words,
        today=datetime.date.today(),
        demur_version=metadata.version("demur"),
    )
