"""`demur calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from demur.cli.options import DataPath, Decimal, HighestPath, Target, Tolerance
from demur.cli.terminal import print_grid
from demur.errors import CalibrationError, quoted


def calibrate(
    model: HighestPath,
    data: DataPath,
    target: Target = None,
    coverage: Annotated[
        float | None, Option(help="Of intervals and label sets. At first it is 0.9.")
    ] = None,
    per_class: Annotated[bool, Option("--per-class", help="Cover each true class.")] = False,
    gate: Annotated[Path | None, Option(help="A gate.toml, in place of fitted thresholds.")] = None,
    max_error: Annotated[
        float | None, Option(metavar="A", help="Promise at most this share of errors in trades.")
    ] = None,
    confidence: Annotated[
        float | None, Option(help="The chance that the promise is true. At first it is 0.9.")
    ] = None,
    tolerance: Tolerance = None,
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="CLASS=R", help="At most this share of the class is traded wrongly."),
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COL", help="Rows of one time count together.")
    ] = None,
    gap: Annotated[
        int | None, Option(min=0, help="How many later times depend on each one, at least.")
    ] = None,
    group_column: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Rows of one group, such as a patient, count together."),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="COL", help="Give each subgroup its own thresholds, intervals and promise."),
    ] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="Of two classes, the one to find.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="S", help="Promise to find this share of that class.")
    ] = None,
    specificity: Annotated[
        float | None,
        Option(metavar="P", help="Promise no false alarm for this share of the other."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="T", help="Flag from this probability up, with no promise.")
    ] = None,
    edge: Annotated[
        float | None,
        Option(metavar="COST", help="Trade a return, at this cost in the target's units."),
    ] = None,
    fit_noise: Annotated[
        bool, Option("--fit-noise", help="Learn how the noise of a `mean` head varies.")
    ] = False,
    word: Annotated[
        list[str] | None,
        Option(metavar="DECISION=TEXT", help="What /ui and the report call a decision."),
    ] = None,
    intended_use: Annotated[
        str | None, Option(metavar="TEXT", help="Your statement, for the model card.")
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(metavar="OPTION", help="Don't keep this from the version before, or `all`."),
    ] = None,
    decimal: Decimal = None,
) -> None:
    """Fit confidence, intervals and the gate to held-out rows, and write the next version."""
    from demur.bundle.gate_file import read_gate
    from demur.calibration import steps
    from demur.cli.inspect import show_written
    from demur.files.labelled import Columns
    from demur.files.options import names, numbers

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
        "words": dict(map(_word, word or ())),
        "intended_use": intended_use,
    }
    columns, dropped = Columns(names(target), decimal=decimal), names(",".join(drop or ()) or None)
    states: dict[str, Any] = {}
    try:
        written = steps.run(model, data, columns, given, dropped, states)
    finally:
        if states:
            _compare(data.name, states)
    print()
    show_written(written)


def _compare(data: str, states: dict[str, Any]) -> None:
    from demur.bundle.words import Words
    from demur.evaluation import wording

    rows, words = states["before"]["rows"], Words({})
    print(f"On the {rows:,} rows of {data}, which flatter whatever was fitted to them:")
    print_grid(wording.scores({name: facts["ensemble"] for name, facts in states.items()}))
    for name, facts in states.items():
        print_grid(wording.listing(f"decision, {name}", facts["decisions"], words))
    for name, facts in states.items():
        if "by_class" in facts:
            print_grid(wording.listing(f"true class, {name}", facts["by_class"], words))


def _miss(text: str) -> tuple[str, float]:
    name, _, limit = text.rpartition("=")
    try:
        if name:
            return name.strip(), float(limit)
    except ValueError:
        pass
    raise CalibrationError(f"--max-miss is {quoted(text)}. Write it as CLASS=0.05.")


def _word(text: str) -> tuple[str, str]:
    decision, _, word = text.partition("=")
    return decision.strip(), word.strip()
