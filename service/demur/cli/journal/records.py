"""The commands of `demur journal` that add to it, or read it back."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from demur.cli.journal import breaker
from demur.cli.options import (
    AsJson,
    Decimal,
    JournalUrl,
    ModelName,
    Who,
    Why,
    model_name,
    open_journal,
)
from demur.cli.stop_changes import changing_stops
from demur.cli.terminal import printable
from demur.errors import DataError, quoted
from demur.people import at_terminal, checked_why

OneVersion = Annotated[str | None, Option(metavar="N", help="Keep to this version of the model.")]


def outcomes(
    model: ModelName,
    data: Annotated[
        Path,
        Argument(
            help="A CSV or Parquet file with each outcome's value, and its row's id or context."
        ),
    ],
    journal: JournalUrl,
    where: Annotated[
        str | None, Option(metavar="a,b", help="The columns of context that name each row.")
    ] = None,
    amend: Annotated[
        bool,
        Option(
            "--amend", help="Correct the outcomes that differ from recorded ones. This needs --why."
        ),
    ] = False,
    why: Annotated[str | None, Option(metavar="TEXT", help="The reason for --amend.")] = None,
    who: Who = None,
    decimal: Decimal = None,
) -> None:
    """Record what rows turned out to be."""
    from demur.files.options import names
    from demur.journal.feedback.outcome_file import OutcomeFileOptions, record_file

    if amend != bool(why and why.strip()):
        raise DataError("--amend and --why go together: say why the outcomes are corrected.")
    options = OutcomeFileOptions(
        person=at_terminal(who),
        where=names(where),
        why=checked_why(why) if why and amend else None,
        decimal=decimal,
    )
    with changing_stops(journal) as database:
        counts = record_file(database, model_name(model), data, options)
    summary = (
        f"Recorded {counts['recorded']:,} outcomes. {counts['repeated']:,} were already there, "
        f"and {counts['empty']:,} lines had no value."
    )
    if amend:
        summary += f" Amended {counts['amended']:,}."
    print(summary)


def export(
    out: Annotated[Path, Option(help="A new file, ending in .csv or .parquet.")],
    journal: JournalUrl,
    model: Annotated[
        str | None, Argument(help="The model's name. With --audit, leave it out for all.")
    ] = None,
    labelled: Annotated[
        bool,
        Option(
            "--labelled",
            help="Write only features, outcomes, context and times, in a form that `demur "
            "calibrate` and `demur train` can read.",
        ),
    ] = False,
    verdicts: Annotated[
        bool,
        Option(
            "--verdicts",
            help="With --labelled, add reviewers' answers where no outcome is known. They are "
            "marked, so that the file can train a model and never test one.",
        ),
    ] = False,
    keep_novel: Annotated[
        bool,
        Option(
            "--keep-novel",
            help="With --labelled, keep the spells of rows that the gate held as novel. Give it "
            "if they show a real change, and not a faulty feed.",
        ),
    ] = False,
    version: OneVersion = None,
    audit: Annotated[bool, Option("--audit", help="Write the audit trail instead.")] = False,
    since: Annotated[
        str | None,
        Option(metavar="DATE", help="With --audit: from this date or time on, in UTC by default."),
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="DATE", help="With --audit: up to and including this date or time."),
    ] = None,
    who: Annotated[
        str | None, Option(metavar="NAME", help="With --audit: only what this person did.")
    ] = None,
) -> None:
    """Write a model's answers, outcomes and verdicts to a file, oldest first."""
    from demur.journal import export as exporter
    from demur.journal.times import period_from

    name = None if model is None else model_name(model)
    if audit and (labelled or version):
        raise DataError("--audit writes events, so leave out --labelled and --version.")
    if not audit and (since, until, who) != (None, None, None):
        raise DataError("--since, --until and --who search the audit trail, so add --audit.")
    period = period_from(since, until)
    if (verdicts or keep_novel) and not labelled:
        flag = "--verdicts" if verdicts else "--keep-novel"
        raise DataError(f"{flag} goes with --labelled. The whole export has them anyway.")
    with open_journal(journal) as database:
        if audit:
            count = exporter.export_audit(database, name, out, who, period)
        elif name is None:
            raise DataError("Name a model, or give --audit.")
        else:
            count = exporter.export(database, name, version, labelled, out, verdicts, keep_novel)
    print(f"Wrote {count:,} {'event' if audit else 'row'}(s) to {out}.")


def replay(
    model: Annotated[
        Path, Argument(help="models/NAME, or models/NAME/VERSION to try another version.")
    ],
    id: Annotated[str, Argument(help="The answer's id.")],
    journal: JournalUrl,
    as_json: AsJson = False,
) -> None:
    """Run a past request again, and show any difference. Exits with 1 if there is one."""
    from demur.journal import replay as replayer

    with open_journal(journal) as database:
        result = replayer.replay(database, model, id)
    differences = result["differences"]
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print("Version {version} answered {rows:,} row(s) at {time}.".format_map(result))
        bundle = "the same bundle" if result["same_bundle"] else "another bundle"
        print(f"Replayed with {result['replayed_with']}, {bundle}.")
        for difference in differences:
            line = "row {row}, {field}: {stored!r} then, {replayed!r} now".format_map(difference)
            print(printable(line))
        print(f"{len(differences):,} difference(s)." if differences else "No difference.")
    raise Exit(bool(differences))


def reset(
    model: ModelName,
    journal: JournalUrl,
    version: OneVersion = None,
    subgroup: Annotated[
        str | None, Option(metavar="NAME", help="End only this subgroup's stop.")
    ] = None,
    drift: Annotated[
        bool,
        Option("--drift", help="Clear a warning of drift instead, and leave any stop in place."),
    ] = False,
    why: Why = "",
    who: Who = None,
) -> None:
    """End a model's stop by the breaker or by its drawdown, on every worker and replica."""
    from demur.journal.feedback import drifts, resets

    if drift and subgroup is not None:
        raise DataError("--drift clears the warnings of all subgroups. Leave out --subgroup.")
    name = model_name(model)
    person = at_terminal(who)
    why = checked_why(why, needed=False)
    with changing_stops(journal) as database:
        if drift:
            shown = drifts.reset_model(database, name, version, person, why)
            if shown:
                print("The test for drift starts afresh, where it had shown any.")
            else:
                print("No drift had been shown.")
            return
        done = resets.reset_model(
            database, name, version, resets.ResetRequest(person, why, subgroup=subgroup)
        )
    where = "" if subgroup is None else f" in {quoted(subgroup)}"
    if done.drawdown_ended:
        print("The stop by the drawdown has ended, and the present profit is the new peak.")
    if done.ended and done.drawdown_holds:
        print(f"The breaker is reset{where}, but the drawdown stops all of {name}.")
    elif done.ended:
        print(f"Version {done.version} may trade again{where}.")
        if len(done.freed) > 1:
            print(f"The stop has ended for all of: {', '.join(done.freed)}.")
    else:
        print(f"The breaker hasn't tripped{where} for version {done.version}, so nothing changed.")
    for recovery in done.recoveries:
        print("\n".join(map(printable, breaker.recovery_lines(recovery))))
    if done.still_stopped:
        print(
            f"A stop still holds for version {', '.join(done.still_stopped)}, in whole or in "
            "part. `demur journal status` says why, and --version names another version."
        )
