"""`demur evaluate` measures a version on labelled rows, and prints what it finds."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli.options import (
    AsJson,
    Decimal,
    LabelledPath,
    ModelPath,
    RowsJournal,
    RowsSince,
    RowsUntil,
    SequenceColumn,
    StepColumn,
    Target,
    Tolerance,
)
from demur.cli.terminal import print_table, printable

if TYPE_CHECKING:
    from demur.evaluation.results import Evaluation

log = logging.getLogger(__name__)


def evaluate(
    model: ModelPath,
    data: LabelledPath = None,
    target: Target = None,
    journal: RowsJournal = None,
    since: RowsSince = None,
    until: RowsUntil = None,
    shifted: Annotated[
        Path | None,
        Option(
            metavar="DATA",
            help="Also measure whether the signals notice these unfamiliar rows, which need no "
            "target.",
        ),
    ] = None,
    adversarial: Annotated[
        float | None,
        Option(
            metavar="EPS",
            help="Also attack the rows by FGSM, which moves each value by this share of its range.",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="COL",
            help="Also give the figures for each value of this column. Repeat it for more columns.",
        ),
    ] = None,
    time_column: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="The column of times. Rows of one time count together, and the promise is also "
            "judged period by period.",
        ),
    ] = None,
    period: Annotated[
        str | None,
        Option(
            metavar="UNIT",
            help="The length of a period: year, quarter, month, week or day. By default the "
            "file's span decides.",
        ),
    ] = None,
    tolerance: Tolerance = None,
    positive: Annotated[
        str | None,
        Option(metavar="CLASS", help="Of two classes, the one whose sensitivity is reported."),
    ] = None,
    edge: Annotated[
        float | None,
        Option(
            metavar="COST",
            help="Report the profit from trading a return, at this cost of a round trip.",
        ),
    ] = None,
    as_json: AsJson = False,
    report: Annotated[
        Path | None, Option(metavar="out.html", help="Also write a report, as one HTML file.")
    ] = None,
    check: Annotated[
        bool,
        Option("--check", help="Exit with status 1 unless the rows bear the model's promise out."),
    ] = False,
    sequence_column: SequenceColumn = None,
    step_column: StepColumn = None,
    decimal: Decimal = None,
) -> None:
    """Measure accuracy, calibration and the gate on labelled rows."""
    import msgspec

    from demur.evaluation import run
    from demur.evaluation.held_out import data_or_journal
    from demur.evaluation.promise_verdict import require_unambiguous_version
    from demur.evaluation.report import check_report_path, write_report
    from demur.files.labelled import Columns
    from demur.files.options import names, numbers
    from demur.files.sequences import LongForm

    rows = data_or_journal(data, journal, since, until)
    if check:
        require_unambiguous_version(model)
    if report:
        check_report_path(report)
    columns = Columns(
        targets=names(target),
        groups=by or (),
        time=time_column,
        decimal=decimal,
        long_form=LongForm(sequence_column, step_column),
    )
    options = run.EvaluationOptions(
        tolerance=numbers(tolerance, "--tolerance"),
        shifted=shifted,
        adversarial=adversarial,
        period=period,
        positive=positive,
        edge=edge,
    )
    evaluation = run.evaluate(model, rows, columns, options).with_flags()
    if as_json:
        print(msgspec.json.format(evaluation.encode_json()).decode())
    else:
        _print_evaluation(evaluation)
    for note in evaluation.counting_notes:
        log.info("%s", note)
    for warning in evaluation.warnings:
        log.warning("%s", warning)
    if report:
        write_report(report, evaluation)
    if check:
        evaluation.verdict.require_kept()


def _print_evaluation(evaluation: "Evaluation") -> None:
    card = evaluation.card
    summary = evaluation.summary
    title = (
        f"{card.name} version {card.version}, on {summary.rows:,} rows of {evaluation.data_name}, "
        f"for {' / '.join(card.manifest.targets)}"
    )
    print(printable(title))
    if summary.invalid_rows:
        print(f"{summary.invalid_rows:,} got an invalid output, and count in no score.")
    for table in evaluation.terminal_tables():
        print_table(table)
    print()
    for sentence in evaluation.terminal_sentences():
        print(printable(sentence))
