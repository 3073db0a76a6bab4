"""Calibration and evaluation, for a program or a notebook."""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from demur.bundle.gate_file import read_gate
from demur.calibration import steps
from demur.errors import CalibrationError, DataError
from demur.evaluation import run
from demur.evaluation.held_out import data_or_journal
from demur.evaluation.promise_verdict import require_unambiguous_version
from demur.evaluation.report import check_report_path, write_report
from demur.files.labelled import Columns
from demur.files.options import column_names, names, numbers
from demur.files.sequences import LongForm


def calibrate(
    path: str | os.PathLike[str],
    data: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    journal: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    coverage: float | None = None,
    per_class: bool = False,
    gate: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    max_error: float | None = None,
    confidence: float | None = None,
    tolerance: float | Sequence[float] | None = None,
    max_miss: Mapping[Any, float] | None = None,
    time_column: str | None = None,
    gap: int | None = None,
    group_column: str | Sequence[str] | None = None,
    by: str | None = None,
    positive: Any = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    threshold: float | None = None,
    edge: float | None = None,
    fit_noise: bool = False,
    word: Mapping[str, str] | None = None,
    intended_use: str | None = None,
    rule: str | None = None,
    rule_setting: Mapping[str, Any] | None = None,
    drop: str | Sequence[str] | None = None,
    sequence_column: str | None = None,
    step_column: str | None = None,
    decimal: str | None = None,
) -> Path:
    """Fits a model's confidence, intervals and gate to held-out rows, as its next version.

    The keywords are the options of `demur calibrate`, and those that you leave out are kept from
    the version before. Only those whose values differ in form are listed here. Warnings go to
    Python's `logging`.

    Args:
        path: `models/NAME`, which means its highest version, or `models/NAME/VERSION`.
        data: The labelled rows, as a path, a data frame, or a mapping from names to arrays.
            Unlike in a file, names must match the model's exactly. A frame's index is ignored.
        target: The column with the true answers, or a list of several. `data` needs it.
        journal: In place of `data`, the URL of a journal with the rows and their outcomes.
        since: Of the journal, only rows answered from this time: a text, a date or a datetime.
        until: Likewise, only rows answered before this time.
        gate: The path of a gate.toml, or a mapping like that file's.
        tolerance: For regression, the distance that is an error, or a list with one for each
            target.
        max_miss: The share of each class that may be traded wrongly, as in `{"yes": 0.05}`.
        group_column: A column of ids, or a list of several.
        word: Other words for the decisions, as in `{"trade": "proceed"}`.
        drop: An option of the version before to go without, a list of several, or `"all"`.

    Returns:
        The directory of the new version.

    Raises:
        DemurError: The rows are no fair test of the members, or a promise can't be certified.
            Nothing is written then.
    """
    if not isinstance(max_miss, Mapping | None):
        raise CalibrationError("`max_miss=` takes a share by class, as in {'yes': 0.05}.")
    if not isinstance(word, Mapping | None):
        raise CalibrationError("`word=` takes a text by decision, as in {'trade': 'act'}.")
    if not isinstance(rule_setting, Mapping | None):
        raise CalibrationError("`rule_setting=` takes a value by name, as in {'margin': 0.1}.")
    given = {
        "coverage": coverage,
        "per_class": per_class or None,
        "gate": read_gate(gate),
        "max_error": max_error,
        "confidence": confidence,
        "tolerance": numbers(tolerance, "`tolerance=`") or None,
        "max_miss": {str(name): limit for name, limit in (max_miss or {}).items()},
        "time_column": time_column,
        "gap": gap,
        "group_column": _each(group_column),
        "by": by,
        "positive": _class(positive),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "threshold": threshold,
        "edge": edge,
        "fit_noise": bool(fit_noise) or None,
        "words": word,
        "intended_use": intended_use,
        "rule": rule,
        "rule_setting": rule_setting,
    }
    columns = Columns(
        column_names(target, "`target=`"),
        decimal=decimal,
        long_form=LongForm(sequence_column, step_column),
    )
    rows = data_or_journal(data, journal, since, until)
    return steps.run(_path(path), rows, columns, given, names(drop))


def evaluate(
    path: str | os.PathLike[str],
    data: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    journal: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    shifted: Any = None,
    adversarial: float | None = None,
    by: str | Sequence[str] | None = None,
    time_column: str | None = None,
    period: str | None = None,
    tolerance: float | Sequence[float] | None = None,
    positive: Any = None,
    edge: float | None = None,
    report: str | os.PathLike[str] | None = None,
    check: bool = False,
    sequence_column: str | None = None,
    step_column: str | None = None,
    decimal: str | None = None,
) -> dict[str, Any]:
    """Measures a model's accuracy, calibration and gate on labelled rows.

    The keywords are the options of `demur evaluate`. Only those whose values differ in form are
    listed here.

    Args:
        path: `models/NAME`, which means its current version, or `models/NAME/VERSION`.
        data: The labelled rows, in any form that `calibrate` takes.
        target: The column with the true answers, or a list of several. `data` needs it.
        journal: In place of `data`, the URL of a journal with the rows and their outcomes.
        since: Of the journal, only rows answered from this time: a text, a date or a datetime.
        until: Likewise, only rows answered before this time.
        shifted: Unfamiliar rows, in the same forms as `data`. They need no target.
        by: A column by whose values the figures are repeated, or a list of several.
        tolerance: For regression, the distance that is an error, or a list with one for each
            target.

    Returns:
        The dictionary that `demur evaluate` prints as JSON, with any warnings under `warnings`.

    Raises:
        DemurError: The rows can't be used, or `check` is true and they don't bear the model's
            promise out.
    """
    if check:
        require_unambiguous_version(_path(path))
    if report:
        check_report_path(_path(report))
    columns = Columns(
        targets=column_names(target, "`target=`"),
        groups=_each(by),
        time=time_column,
        decimal=decimal,
        long_form=LongForm(sequence_column, step_column),
    )
    options = run.EvaluationOptions(
        tolerance=numbers(tolerance, "`tolerance=`"),
        shifted=shifted,
        adversarial=adversarial,
        period=period,
        positive=_class(positive),
        edge=edge,
    )
    rows = data_or_journal(data, journal, since, until)
    evaluation = run.evaluate(_path(path), rows, columns, options)
    if report:
        write_report(_path(report), evaluation)
    if check:
        evaluation.verdict.require_kept()
    return msgspec.json.decode(evaluation.encode_json(), type=dict[str, Any])


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        kind = type(given).__name__
        raise DataError(f"A {kind} is no path. Name a model's folder, or a report's file.")
    return Path(given)


def _class(given: object) -> str | None:
    return None if given is None else str(given)


def _each(columns: str | Sequence[str] | None) -> list[str]:
    return [columns] if isinstance(columns, str) else names(columns)
