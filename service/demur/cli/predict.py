"""`demur predict`."""

import sys
import tempfile
from typing import Annotated

from typer import Option

from demur.cli.options import DataPath, Decimal, FanoutOption, ModelPath, ProviderOption
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.errors import DataError


def predict(
    model: ModelPath,
    data: DataPath,
    as_json: Annotated[bool, Option("--json", help="Print the HTTP reply's JSON.")] = False,
    detail: Annotated[bool, Option("--detail", help="Add signals, and in JSON members.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="a,b", help="Columns to copy into the CSV, such as an id.")
    ] = None,
    on_bad_row: Annotated[
        str, Option(metavar="refuse|abstain", help="Whether a faulty row fails the whole file.")
    ] = "refuse",
    decimal: Decimal = None,
    provider: ProviderOption = Provider.AUTO,
    fanout: FanoutOption = Fanout.AUTO,
) -> None:
    """Predict for every row of a file, and print CSV."""
    from demur.bundle import repository
    from demur.files.options import names
    from demur.files.pictures import FILE, Folder
    from demur.files.predictions import predict_chunks, write_csv, write_json
    from demur.files.sources import open_rows
    from demur.pipeline.ensemble import Ensemble

    kept = names(",".join(keep or ()) or None)
    if kept and as_json:
        raise DataError("--keep is for CSV. In JSON, predictions are in the order of the rows.")
    ensemble = Ensemble(repository.resolve(model), EngineOptions(provider, fanout))
    source = open_rows(data, ensemble.manifest.input_schema, (), decimal)
    if isinstance(source, Folder):  # whose rows have no order that the user knows
        kept = list(dict.fromkeys([FILE, *kept]))
    parts = predict_chunks(ensemble, source, kept, detail, on_bad_row)
    # Through a file, so that a bad last row can't leave output that looks whole.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as output:
        if as_json:
            write_json(output, ensemble.reply([]), (predictions for _, predictions in parts))
        else:
            write_csv(output, ensemble, kept, parts, detail)
        output.seek(0)
        sys.stdout.buffer.writelines(iter(lambda: output.buffer.read(2**20), b""))
        sys.stdout.flush()
