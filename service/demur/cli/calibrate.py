"""`demur calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli.options import (
    DataPath,
    Decimal,
    ModelPath,
    Target,
    Tolerance,
    name_list,
    number_list,
)
from demur.cli.terminal import print_grid
from demur.engine.choices import ON_CPU
from demur.errors import CalibrationError, quoted

if TYPE_CHECKING:
    from demur.offline.evaluation.quality import Facts


def calibrate(
    model: ModelPath,
    data: DataPath,
    target: Target,
    coverage: Annotated[float, Option(help="Of intervals and label sets.")] = 0.9,
    per_class: Annotated[bool, Option("--per-class", help="Cover each true class.")] = False,
    gate: Annotated[Path | None, Option(help="A gate.toml, in place of fitted thresholds.")] = None,
    max_error: Annotated[
        float | None, Option(metavar="A", help="Promise at most this share of errors in trades.")
    ] = None,
    confidence: Annotated[float, Option(help="The chance that the promise is true.")] = 0.9,
    tolerance: Tolerance = None,
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="CLASS=R", help="At most this share of the class is traded wrongly."),
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COL", help="Rows of one time count together.")
    ] = None,
    gap: Annotated[int, Option(min=0, help="How many later times depend on each one.")] = 0,
    group_column: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Rows of one group, such as a patient, count together."),
    ] = None,
    decimal: Decimal = None,
) -> None:
    """Fit confidence, intervals and the gate to held-out rows, and write the next version."""
    from demur.bundle import repository
    from demur.bundle.gate_file import read_gate
    from demur.cli.inspect import show_written
    from demur.files.labelled import read_labelled
    from demur.files.sources import open_source
    from demur.offline.calibration import steps as steps
    from demur.offline.calibration.request import Request, tolerances
    from demur.offline.evaluation.evidence import summary
    from demur.pipeline.ensemble import Ensemble

    request = Request(
        coverage=coverage,
        per_class=per_class,
        gate=read_gate(gate) if gate else None,
        max_error=max_error,
        confidence=confidence,
        tolerance=number_list(tolerance, "--tolerance"),
        max_miss=dict(map(_miss, max_miss or ())),
        gap=gap,
    )
    old = Ensemble(repository.resolve(model), ON_CPU)
    manifest, targets = old.manifest, name_list(target)
    request.check(manifest)
    source = open_source(data, [*(manifest.input_schema.features or ()), *targets], decimal)
    rows = read_labelled(source, manifest, targets, group_column or (), time_column)
    limits = tolerances(request.tolerance, manifest)
    states = {"before": summary(old.assessor, rows.ungrouped(), limits)}
    try:
        written = steps.write_next(old, steps.calibrate(old, rows, request))
        states["after"] = summary(Ensemble(written, ON_CPU).assessor, rows.ungrouped(), limits)
    finally:
        print(
            f"On the {len(rows):,} rows of {rows.name}, which flatter whatever was fitted to them:"
        )
        _compare(states)
    print()
    show_written(written)


def _compare(states: "dict[str, Facts]") -> None:
    from demur.offline.evaluation import wording

    print_grid(wording.scores({name: facts["ensemble"] for name, facts in states.items()}))
    for name, facts in states.items():
        print_grid(wording.listing(f"decision, {name}", facts["decisions"]))
    for name, facts in states.items():
        if "by_class" in facts:
            print_grid(wording.listing(f"true class, {name}", facts["by_class"]))


def _miss(text: str) -> tuple[str, float]:
    name, _, limit = text.rpartition("=")
    try:
        if name:
            return name.strip(), float(limit)
    except ValueError:
        pass
    raise CalibrationError(f"--max-miss is {quoted(text)}. Write it as CLASS=0.05.")
