"""`demur calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli.options import (
    Decimal,
    HighestPath,
    LabelledPath,
    RowsJournal,
    RowsSince,
    RowsUntil,
    SequenceColumn,
    StepColumn,
    Target,
    Tolerance,
)
from demur.cli.terminal import print_table
from demur.errors import CalibrationError, quoted

if TYPE_CHECKING:
    from demur.evaluation.summary import ScoreSummary


def calibrate(
    model: HighestPath,
    data: LabelledPath = None,
    target: Target = None,
    journal: RowsJournal = None,
    since: RowsSince = None,
    until: RowsUntil = None,
    coverage: Annotated[
        float | None,
        Option(
            help="The share of true values that intervals and label sets cover. A first "
            "calibration takes 0.9."
        ),
    ] = None,
    per_class: Annotated[
        bool, Option("--per-class", help="Make label sets reach the coverage for each true class.")
    ] = False,
    gate: Annotated[
        Path | None,
        Option(help="Take the thresholds from this gate.toml. A promise can only narrow them."),
    ] = None,
    max_error: Annotated[
        float | None,
        Option(metavar="A", help="Promise that at most this share of the trades are errors."),
    ] = None,
    confidence: Annotated[
        float | None,
        Option(
            help="The confidence level of all the promises together. A first calibration takes 0.9."
        ),
    ] = None,
    tolerance: Tolerance = None,
    max_miss: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=R",
            help="Also promise that at most a share R of this class's rows are traded under a "
            "wrong label.",
        ),
    ] = None,
    time_column: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="The column of times. Rows of one time count as one piece of evidence.",
        ),
    ] = None,
    gap: Annotated[
        int | None,
        Option(
            min=0,
            help="How many later times depend on each one, at least: 4 for a forecast of five "
            "days.",
        ),
    ] = None,
    group_column: Annotated[
        list[str] | None,
        Option(
            metavar="COL",
            help="A column of ids. Rows of one group, such as a patient, count as one piece of "
            "evidence.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="Give each value of this column its own thresholds, intervals and promise.",
        ),
    ] = None,
    positive: Annotated[
        str | None,
        Option(
            metavar="CLASS",
            help="Of two classes, the one to find. It needs --sensitivity, --specificity or "
            "--threshold.",
        ),
    ] = None,
    sensitivity: Annotated[
        float | None,
        Option(
            metavar="S",
            help="Promise that at most a share 1 - S of the positive rows are acted on as "
            "negative. This sets the rule-out cut.",
        ),
    ] = None,
    specificity: Annotated[
        float | None,
        Option(
            metavar="P",
            help="Promise that at most a share 1 - P of the negative rows are acted on as "
            "positive. This sets the rule-in cut.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="T",
            help="Flag the positive class from this probability up, with no promise. It can't go "
            "with --sensitivity or --specificity.",
        ),
    ] = None,
    edge: Annotated[
        float | None,
        Option(
            metavar="COST",
            help="Trade a return only where it beats this cost of a round trip, in the target's "
            "units.",
        ),
    ] = None,
    fit_noise: Annotated[
        bool,
        Option(
            "--fit-noise", help="Learn how the noise varies, for members that give only a mean."
        ),
    ] = False,
    word: Annotated[
        list[str] | None,
        Option(
            metavar="DECISION=TEXT",
            help="What /ui and the report call a decision, in up to 40 characters.",
        ),
    ] = None,
    intended_use: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="Your statement of what the model is for, which the report's model card quotes.",
        ),
    ] = None,
    rule: Annotated[
        str | None,
        Option(metavar="NAME", help="Answer by this rule, where no other option chooses it."),
    ] = None,
    rule_setting: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A setting of the rule that --rule names."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="OPTION",
            help="Go without this option of the version before. It may also be `promise`, "
            "`subgroups` or `all`.",
        ),
    ] = None,
    sequence_column: SequenceColumn = None,
    step_column: StepColumn = None,
    decimal: Decimal = None,
) -> None:
    """Fit confidence, intervals and the gate to held-out rows, and write the next version.

    Options that you leave out are kept from the version before. If a promise can't be proved on
    these rows, nothing is written.
    """
    from demur.bundle.gate_file import read_gate
    from demur.calibration import steps
    from demur.cli.inspect import show_written
    from demur.evaluation.held_out import data_or_journal
    from demur.files.labelled import Columns
    from demur.files.options import names, numbers
    from demur.files.sequences import LongForm

    rows = data_or_journal(data, journal, since, until)
    given = {
        "coverage": coverage,
        "per_class": per_class or None,
        "gate": read_gate(gate),
        "max_error": max_error,
        "confidence": confidence,
        "tolerance": numbers(tolerance, "--tolerance") or None,
        "max_miss": dict(map(_miss, max_miss or ())),
        "time_column": time_column,
        "gap": gap,
        "group_column": group_column,
        "by": by,
        "positive": positive,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "threshold": threshold,
        "edge": edge,
        "fit_noise": fit_noise or None,
        "words": dict(map(_key_and_value, word or ())),
        "intended_use": intended_use,
        "rule": rule,
        "rule_setting": dict(map(_key_and_value, rule_setting or ())),
    }
    columns = Columns(
        names(target), decimal=decimal, long_form=LongForm(sequence_column, step_column)
    )
    dropped = names(",".join(drop)) if drop else []
    summaries: dict[str, ScoreSummary] = {}
    try:
        written = steps.run(model, rows, columns, given, dropped, summaries)
    finally:
        if summaries:
            _compare(data.name if data else "the journal", summaries)
    print()
    show_written(written)


def _compare(data: str, summaries: dict[str, "ScoreSummary"]) -> None:
    from demur.core.words import Words
    from demur.evaluation.breakdown import decisions_table, errors_table
    from demur.evaluation.summary import scores_table

    words = Words({})
    rows = summaries["before"].rows
    print(f"On the {rows:,} rows of {data}, which flatter whatever was fitted to them:")
    print_table(scores_table(summaries))
    for name, summary in summaries.items():
        print_table(decisions_table(f"decision, {name}", summary.all_rows, words))
    for name, summary in summaries.items():
        if summary.by_class:
            print_table(errors_table(f"true class, {name}", summary.by_class, words))


def _miss(text: str) -> tuple[str, float]:
    name, _, limit = text.rpartition("=")
    try:
        if name:
            return name.strip(), float(limit)
    except ValueError:
        pass
    raise CalibrationError(f"--max-miss is {quoted(text)}. Write it as CLASS=0.05.")


def _key_and_value(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key.strip(), value.strip()
