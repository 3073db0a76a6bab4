"""The evidence as one HTML file that needs no network. It needs the extra `report`."""

import datetime
from importlib import metadata

import jinja2

from demur.bundle.promise_text import promise_text
from demur.offline.evaluation import wording
from demur.offline.evaluation.report import charts
from demur.offline.tasks.scoring import Facts


def render(evidence: Facts) -> str:
    loader = jinja2.PackageLoader(__name__, ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("report.html").render(
        it=evidence,
        model=evidence["model"],
        wording=wording,
        charts=charts,
        promise_text=promise_text,
        today=datetime.date.today(),
        version=metadata.version("demur"),
    )
