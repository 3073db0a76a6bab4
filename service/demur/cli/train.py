"""`demur train`."""

import shlex
from typing import Annotated

from typer import Option

from demur.cli.options import DataPath, Decimal, Out, Seed, Target


def train(
    data: DataPath,
    target: Target,
    out: Out,
    task: Annotated[
        str | None, Option(help="regression | classification. Default: by the target's values.")
    ] = None,
    features: Annotated[
        str | None, Option(metavar="a,b", help="Default: all other columns but ids and dates.")
    ] = None,
    method: Annotated[str, Option(help="ensemble | mc-dropout | bayes-by-backprop")] = "ensemble",
    members: Annotated[
        int | None, Option(metavar="M", help="Default: 5 for an ensemble, else 20.")
    ] = None,
    adversarial: Annotated[
        float | None, Option(metavar="EPS", help="Train on FGSM too: a share of each range.")
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COL", help="Validate on the latest rows by this column.")
    ] = None,
    seed: Seed = 0,
    decimal: Decimal = None,
) -> None:
    """Train an ensemble from a table, and write it as a bundle."""
    options = dict(locals())  # each is a keyword of the Python function
    from demur.cli.inspect import show_written
    from demur_export.training import api

    show_written(api.train(**options))
    command = ["demur", "calibrate", str(out), "HELD_OUT.csv", "--target", target]
    command += ["--time-column", time_column] if time_column else []
    print(f"\nNext, with rows that it wasn't trained on:\n  {shlex.join(command)}")
