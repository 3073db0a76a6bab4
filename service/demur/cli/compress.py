"""`demur compress`."""

import shlex
from typing import Annotated

from typer import Option

from demur.cli.options import (
    DataPath,
    Decimal,
    HighestPath,
    ProviderOption,
    SequenceColumn,
    StepColumn,
)
from demur.engine.choices import Provider


def compress(
    path: HighestPath,
    data: DataPath,
    agreement: Annotated[
        float,
        Option(
            metavar="SHARE",
            help="The least share of rows that keeps the members' decision, from 0.9 to below 1.",
        ),
    ] = 0.99,
    way: Annotated[
        list[str] | None,
        Option(
            metavar="a,b",
            help="Try only these: network | one-member-int8 | one-member | two-members-int8 | "
            "two-members | int8 | float16. Default: all that suit the members.",
        ),
    ] = None,
    provider: ProviderOption = Provider.AUTO,
    seed: Annotated[
        int, Option(help="Fixes the rows that are kept aside, and the first weights.")
    ] = 0,
    sequence_column: SequenceColumn = None,
    step_column: StepColumn = None,
    decimal: Decimal = None,
) -> None:
    """Write the next version, in which a quick student answers most of the rows.

    DATA is the training rows, which need no labels. Nothing is written unless time is gained.
    """
    options = dict(locals())  # each is a keyword of the Python function
    from demur.cli.inspect import show_written
    from demur_export.compression import api

    options["way"] = ",".join(way or ()) or None
    written = api.compress(**options)
    show_written(written)
    command = shlex.join(["demur", "calibrate", str(written), "HELD_OUT", "--target", "COL"])
    print(f"\nNext, on rows that it wasn't trained on. Earlier options are kept:\n  {command}")
