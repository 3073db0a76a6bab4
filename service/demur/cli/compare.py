"""`demur compare`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from demur.cli.options import AsJson, JournalUrl, ProviderOption, open_journal
from demur.cli.terminal import printable
from demur.engine.choices import EngineOptions, Provider


def compare(
    model: Annotated[
        Path,
        Argument(help="models/NAME (its latest shadow) or models/NAME/VERSION (that shadow)."),
    ],
    journal: JournalUrl,
    provider: ProviderOption = Provider.AUTO,
    as_json: AsJson = False,
) -> None:
    """Say whether the shadow or the live version is better, on the outcomes so far.

    You may ask as often as you like: the chance of ever naming a false winner stays at 5%.
    """
    from demur.journal.shadows import reports

    with open_journal(journal) as database:
        report = reports.afresh(database, model, EngineOptions(provider))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(map(printable, _lines(report))))


def _lines(report: dict[str, Any]) -> list[str]:
    until = f"until {report['ended_at']}" if report["ended_at"] else "and still running"
    lines = [
        f"{report['model']}: version {report['shadow_version']} in the shadow of version "
        f"{report['live_version']}, from {report['began_at']} {until}",
        f"  measure     {report['title']}",
        f"  rows        {_rows(report)}",
    ]
    if report["rows_compared"]:
        lines += [f"  {role:<11} {_contender(report, role)}" for role in ("live", "shadow")]
        lines.append(f"  difference  {_difference(report, report['is_share'])}")
    for subgroup in report["subgroups"]:
        apart = _difference(subgroup, report["is_share"])
        lines.append(f"  subgroup    {subgroup['name']}: {apart}; better: {subgroup['better']}")
    lines += [f"  note        {note}" for note in report["notes"]]
    lines.append(f"  better      {report['better']}. {report['why']}")
    return lines


def _rows(report: dict[str, Any]) -> str:
    text = f"{report['rows']:,} answered, and {report['rows_compared']:,} compared on an outcome"
    if report["rows_compared"]:
        text += f". The versions differ on {report['rows_differing']:,} of those"
    if report["rows_behind"]:
        text += f". The shadow has yet to answer the last {report['rows_behind']:,}"
    return text


def _contender(report: dict[str, Any], role: str) -> str:
    contender = report[role]
    value, total, trials = contender["value"], contender["total"], contender["trials"]
    if value is None:
        measured = "no row counts yet"
    elif report["is_share"]:
        measured = f"{value:.1%} ({total:,.0f} of {trials:,})"
    else:
        measured = f"{value:.3g} ({total:.5g} in all)"
    text = f"{measured}, acting on {contender['acted_on']:.1%} of the rows"
    if report["is_share"]:
        text += f", and rightly on {contender['acted_rightly']:.1%}"
    return text


def _difference(standing: dict[str, Any], is_share: bool) -> str:
    if standing["difference"] is None:
        return "not known yet"
    spelled: Callable[[float], str] = _points if is_share else "{:+.3g}".format
    text = spelled(standing["difference"])
    if is_share:
        text += " points"
    text += " for the shadow"
    if standing["interval"]:
        low, high = map(spelled, standing["interval"])
        text += f", from {low} to {high}"
    return text


def _points(share: float) -> str:
    return f"{100 * share:+.1f}"
