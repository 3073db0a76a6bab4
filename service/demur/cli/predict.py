"""`demur predict`."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Annotated

from typer import Option

from demur.cli.options import (
    DataPath,
    Decimal,
    FanoutOption,
    ModelPath,
    ProviderOption,
    SequenceColumn,
    StepColumn,
)
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.errors import DataError


def predict(
    model: ModelPath,
    data: DataPath,
    as_json: Annotated[bool, Option("--json", help="Print the HTTP reply's JSON.")] = False,
    detail: Annotated[
        bool, Option("--detail", help="Add the signals, and in JSON each member's answer too.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="a,b",
            help="Copy these columns to the CSV or Parquet, as text. One with the name of a "
            "column of Demur's gets the prefix input_.",
        ),
    ] = None,
    on_bad_row: Annotated[
        str,
        Option(
            metavar="refuse|abstain",
            help="Whether a faulty row fails the whole file, or abstains. A line with the wrong "
            "number of cells always fails it.",
        ),
    ] = "refuse",
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write a new .csv, .parquet or .json file instead, which only you may read. "
            "Parquet is much the quickest.",
        ),
    ] = None,
    journal: Annotated[
        str | None,
        Option(envvar="DEMUR_JOURNAL", metavar="URL", help="Obey this journal's stops and halts."),
    ] = None,
    sequence_column: SequenceColumn = None,
    step_column: StepColumn = None,
    decimal: Decimal = None,
    provider: ProviderOption = Provider.AUTO,
    fanout: FanoutOption = Fanout.AUTO,
) -> None:
    """Predict for every row of a file, and print CSV."""
    from demur.bundle import repository
    from demur.files.options import names
    from demur.files.predictions import header, read_parts, tables, write_csv, write_json
    from demur.files.sequences import LongForm
    from demur.files.sources import naming_columns, open_rows
    from demur.files.tables.write import drafted, format_of, schema_of, write_parquet
    from demur.pipeline.ensemble import Ensemble
    from demur.transports.python.guard import LocalGuard

    kept = names(",".join(keep or ()) or None)
    form = ".json" if as_json else ".csv"
    if out:
        form = format_of(out, ".csv", ".parquet", ".json")
    if as_json and form != ".json":
        raise DataError(f"--json asks for JSON, and --out for {form}. Leave one of them out.")
    if kept and form == ".json":
        raise DataError(
            "--keep is for CSV and Parquet. In JSON, predictions are in the order of the rows."
        )
    ensemble = Ensemble(repository.current(model), EngineOptions(provider, fanout))
    long_form = LongForm(sequence_column, step_column)
    source = open_rows(data, ensemble.manifest.input_schema, (), decimal, long_form)
    kept = list(dict.fromkeys([*naming_columns(source), *kept]))
    parts = read_parts(ensemble, source, kept, on_bad_row, LocalGuard(ensemble, journal).stopped)

    def write(output: IO[str]) -> None:
        if form == ".json":
            write_json(output, ensemble, parts, detail)
        else:
            write_csv(output, ensemble, parts, kept, detail)

    if out and form == ".parquet":
        schema = schema_of(header(ensemble, kept, detail))
        write_parquet(out, schema, tables(ensemble, parts, kept, detail))
    elif out:
        with drafted(out) as draft, draft.open("w", encoding="utf-8", newline="") as output:
            write(output)
    else:
        _print_whole(write)


def _print_whole(write: Callable[[IO[str]], None]) -> None:
    """Prints by way of a file, so that a bad last row can't leave output that looks whole."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as output:
        write(output)
        output.seek(0)
        sys.stdout.buffer.writelines(iter(lambda: output.buffer.read(2**20), b""))
        sys.stdout.flush()
