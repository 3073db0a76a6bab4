"""The evidence as one HTML file that needs no network. Writing it needs the extra `report`."""

import datetime
import importlib.util
from importlib import metadata
from pathlib import Path

from demur import staging
from demur.bundle.promise_text import promise_text
from demur.bundle.rule_text import rule_text
from demur.bundle.words import Words
from demur.errors import DataError
from demur.evaluation import wording
from demur.offline.tasks.scoring import Facts, log


def check(path: Path) -> None:
    if not all(map(importlib.util.find_spec, ("matplotlib", "jinja2"))):
        raise DataError(
            "--report needs Demur's extra `report`. Run `make install` in a clone, or "
            "`pip install matplotlib jinja2`."
        )
    # A slip of the arguments must not write over the data.
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise DataError(f"--report is {path}. Name an .html file in a folder that exists.")


def write(path: Path, evidence: Facts) -> None:
    import jinja2

    from demur.evaluation.report import charts, decision_charts

    loader = jinja2.PackageLoader(__name__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.globals.update(wording=wording, charts=charts, decision_charts=decision_charts)
    templates.globals.update(promise_text=promise_text, rule_text=rule_text)
    made = {"today": datetime.date.today(), "version": metadata.version("demur")}
    known = {"it": evidence, "model": evidence["model"], "words": Words(evidence["model"]["words"])}
    page = templates.get_template("report.html").render(made | known)
    try:
        staging.write_file(path.resolve(), page.encode())
    except OSError as error:
        raise DataError(f"Can't write {path}: {error.strerror}.") from error
    log.info("Wrote %s", path)
