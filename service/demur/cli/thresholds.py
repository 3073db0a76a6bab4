"""`demur thresholds`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli.options import HighestPath, Who, Why
from demur.errors import GateError, quoted
from demur.people import at_terminal


def thresholds(
    model: HighestPath,
    why: Why,
    values: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=X",
            help="Set one threshold, such as risk.reduce=0.2 or cuts.rule-out=0.1. The value "
            "`none` removes a signal's threshold.",
        ),
    ] = None,
    gate: Annotated[
        Path | None, Option(help="Replace every signal's thresholds with those of this gate.toml.")
    ] = None,
    subgroup: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Change only this subgroup. By default, all that have thresholds change.",
        ),
    ] = None,
    who: Who = None,
) -> None:
    """Change thresholds without labelled rows, and write the next version.

    The new version loses each promise that the change could break.
    """
    from demur.bundle.gate_file import read_gate
    from demur.calibration import manual_thresholds
    from demur.cli.inspect import show_written

    if not (values or gate):
        raise GateError("Say what changes, with --set or --gate. `demur inspect` shows the gate.")
    named = dict(map(_threshold, values or ()))
    if len(named) < len(values or ()):
        raise GateError("--set names one threshold twice.")
    wanted = manual_thresholds.NewThresholds(read_gate(gate), values=named, subgroup=subgroup)
    show_written(manual_thresholds.write(model, wanted, at_terminal(who), why))


def _threshold(text: str) -> tuple[str, float | None]:
    """Reads SIGNAL.DECISION=X. The value `none` removes the threshold."""
    name, _, value = (part.strip().lower() for part in text.partition("="))
    signal, _, decision = name.partition(".")
    try:
        number = None if value == "none" else float(value)
    except ValueError:
        number = math.nan
    if not decision or (number is not None and not math.isfinite(number)):
        raise GateError(
            f"--set is {quoted(text)}. Write SIGNAL.DECISION=X, as in novelty.abstain=8."
        )
    return f"{signal}.{decision.replace('_', '-')}", number
