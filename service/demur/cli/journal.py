"""`demur journal`."""

import json
import re
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from demur.cli.options import AsJson, Decimal
from demur.cli.terminal import printable
from demur.errors import DataError, quoted

if TYPE_CHECKING:
    from demur.journal.storage.database import Database

app = Typer(help="Read and keep a journal.", no_args_is_help=True, rich_markup_mode=None)

Url = Annotated[
    str, Option("--journal", envvar="DEMUR_JOURNAL", metavar="URL", help="As given to demur serve.")
]
Name = Annotated[str, Argument(help="The model's name.")]
OneVersion = Annotated[str | None, Option(metavar="N", help="Only this version.")]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _open(url: str) -> "closing[Database]":
    from demur.journal.storage.database import Database

    return closing(Database.open(url))


def _name(model: str) -> str:
    """Other commands take models/NAME, so these do too."""
    return Path(model).name


@app.command()
def status(journal: Url, as_json: AsJson = False) -> None:
    """Show each version's counts, live figures and breaker."""
    from demur.journal.feedback import status

    with _open(journal) as database:
        summaries = status.summaries(database)
    if as_json:
        print(json.dumps({"versions": summaries}, indent=2))
    else:
        print("\n".join(map(_in_words, summaries)) or "The journal is empty.")


def _in_words(it: dict[str, Any]) -> str:
    def share(name: str) -> str:
        return _share(it[name])

    breaker = f"TRIPPED at {it['tripped_at']}. {it['why_tripped']}" if it["tripped_at"] else ""
    lines = [
        f"{it['model']}/{it['version']}",
        f"  rows      {it['rows']:,}, {it['outcomes']:,} with outcomes",
        f"  trades    {it['trades']:,}, {it['trades_judged']:,} judged",
        f"  error     {share('live_error')} live, {share('promised_error')} promised",
        *(
            f"  cuts      {name} {share(f'live_{name}')} live, {share(f'promised_{name}')} promised"
            for name in ("sensitivity", "specificity") * (it["positive"] is not None)
        ),
        f"  coverage  {share('live_coverage')} live, {share('claimed_coverage')} claimed",
        f"  reviews   {it['reviews_open']:,} open",
        f"  breaker   {breaker or ('watching' if it['promise'] else 'no promise to watch')}",
    ]
    if missing := it["missing_for_max_miss"]:
        lines.append(
            f"            a promise about a class lacks the outcomes of {missing:,} rows held back"
        )
    lines += _drift_lines(it["drift"])
    lines += [
        f"  subgroup  {_subgroup(own, it['positive'] is not None)}" for own in it["subgroups"]
    ]
    return "\n".join(map(printable, lines))


def _share(value: float | None) -> str:
    return "none" if value is None else f"{value:.1%}"


def _drift_lines(drift: dict[str, Any] | None) -> list[str]:
    if drift is None:
        return ["  drift     not tested: calibrate the model to have it tested"]
    shown = [f"  drift     SHOWN: {it['text']}" for it in drift["moved"]]
    caveat = [f"            {drift['caveat']}"] if drift["caveat"] else []
    return (shown or [f"  drift     none shown in {drift['rows']:,} rows"]) + caveat


def _subgroup(it: dict[str, Any], has_cuts: bool) -> str:
    names = (*(("sensitivity", "specificity") if has_cuts else ("error",)), "coverage")
    rates = ", ".join(f"{name} {_share(it[f'live_{name}'])}" for name in names)
    state = ", TRIPPED" if it["tripped_at"] else "" if it["may_trade"] else ", never trades"
    return (
        f"{it['name']}: {it['rows']:,} rows, {it['trades_judged']:,} of {it['trades']:,} trades "
        f"judged, {rates}{state}"
    )


@app.command()
def outcomes(
    model: Name,
    data: Annotated[Path, Argument(help="CSV or Parquet with value, and id and row or context.")],
    journal: Url,
    where: Annotated[
        str | None, Option(metavar="a,b", help="The columns of context that name each row.")
    ] = None,
    amend: Annotated[bool, Option("--amend", help="Correct outcomes that differ.")] = False,
    why: Annotated[str | None, Option(metavar="TEXT", help="The reason for --amend.")] = None,
    decimal: Decimal = None,
) -> None:
    """Record what rows turned out to be."""
    from demur.files.options import names
    from demur.journal.feedback.outcome_file import Options, record_file

    if amend != bool(why and why.strip()):
        raise DataError("--amend and --why go together: say why the outcomes are corrected.")
    with _open(journal) as database:
        counts = record_file(
            database, _name(model), data, Options(names(where), why if amend else None, decimal)
        )
    print(
        f"Recorded {counts['recorded']:,} outcomes. {counts['repeated']:,} were already there, "
        f"and {counts['empty']:,} lines had no value." + f" Amended {counts['amended']:,}." * amend
    )


@app.command()
def export(
    model: Name,
    out: Annotated[Path, Option(help="A new file, ending in .csv or .parquet.")],
    journal: Url,
    labelled: Annotated[
        bool,
        Option("--labelled", help="Only features, outcomes, context and times."),
    ] = False,
    version: OneVersion = None,
) -> None:
    """Write a model's answers, outcomes and verdicts to a file, oldest first."""
    from demur.journal import export as exporter

    with _open(journal) as database:
        count = exporter.export(database, _name(model), version, labelled, out)
    print(f"Wrote {count:,} row(s) to {out}.")


@app.command()
def replay(
    model: Annotated[
        Path, Argument(help="models/NAME, or models/NAME/VERSION to try another version.")
    ],
    id: Annotated[str, Argument(help="The answer's id.")],
    journal: Url,
    as_json: AsJson = False,
) -> None:
    """Run a past request again, and show any difference. Exits with 1 if there is one."""
    from demur.journal import replay as replayer

    with _open(journal) as database:
        result = replayer.replay(database, model, id)
    differences = result["differences"]
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print("Version {version} answered {rows:,} row(s) at {time}.".format_map(result))
        bundle = "the same bundle" if result["same_bundle"] else "another bundle"
        print(f"Replayed with {result['replayed_with']}, {bundle}.")
        for it in differences:
            print(printable("row {row}, {field}: {stored!r} then, {replayed!r} now".format_map(it)))
        print(f"{len(differences):,} difference(s)." if differences else "No difference.")
    raise Exit(bool(differences))


@app.command()
def reset(
    model: Name,
    journal: Url,
    version: OneVersion = None,
    subgroup: Annotated[str | None, Option(metavar="NAME", help="Only this one's stop.")] = None,
    drift: Annotated[
        bool, Option("--drift", help="Clear a warning of drift, and no stop.")
    ] = False,
) -> None:
    """Reset a model's tripped breaker, on every worker and replica."""
    from demur.journal.feedback import drifts, status

    if drift and subgroup is not None:
        raise DataError("--drift clears the warnings of all subgroups. Leave out --subgroup.")
    where = "" if subgroup is None else f" in {quoted(subgroup)}"
    with _open(journal) as database:
        if drift:
            shown = drifts.reset_model(database, _name(model), version)
            afresh = "The test for drift starts afresh, where it had shown any."
            print(afresh if shown else "No drift had been shown.")
        elif stopped := status.reset_model(database, _name(model), version, subgroup):
            print(f"Version {stopped} may trade again{where}.")
        else:
            print(f"The breaker hasn't tripped{where}.")


@app.command()
def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 90d, 12h or 30m.")],
    journal: Url,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
) -> None:
    """Delete old answers with their outcomes and verdicts. Open cases stay."""
    from demur.journal import prune as pruner

    if not (age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", older_than)):
        raise DataError(
            f"--older-than is {quoted(older_than)}. Give a whole number and s, m (minutes), h, d "
            "or w, as in 90d."
        )
    with _open(journal) as database:
        deleted, kept = pruner.prune(
            database, time.time() - int(age[1]) * _SECONDS[age[2]], dry_run
        )
    done = "Would delete" if dry_run else "Deleted"
    print(f"{done} {deleted:,} answers. {kept:,} as old stay, because they have open cases.")
