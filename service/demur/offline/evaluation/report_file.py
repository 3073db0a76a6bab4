"""Writes the report where the user asked. It imports none of what the report needs until then."""

import importlib.util
from pathlib import Path

from demur.errors import DataError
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
    from demur.offline.evaluation.report import render

    try:
        path.write_text(render(evidence), encoding="utf-8")
    except OSError as error:
        raise DataError(f"Can't write {path}: {error.strerror}.") from error
    log.info("Wrote %s", path)
