"""From a data frame of rows to one of predictions. Demur itself needs neither pandas nor polars."""

import sys
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from demur.errors import RequestError
from demur.files.long_table import LongTable
from demur.files.predictions import FindStopped, Part, header, read_parts, tables
from demur.files.sources import open_rows
from demur.files.tables.write import schema_of
from demur.pipeline.predictor import Predictor


def predict_frame(
    predictor: Predictor, frame: Any, detail: bool, on_bad_row: str, find_stopped: FindStopped
) -> Any:
    """Answers a frame a part at a time, and returns a frame of the same library."""
    is_pandas, is_polars = _is_frame_of("pandas", frame), _is_frame_of("polars", frame)
    if not (is_pandas or is_polars or isinstance(frame, pa.Table)):
        raise RequestError(
            "predict_frame takes a pandas or polars DataFrame or a pyarrow Table, and got "
            f"{type(frame).__name__}. Collect a lazy frame first. For lists and arrays, use "
            "predict."
        )
    parts: Iterable[Part] = ()
    source = None
    if len(frame):
        source = open_rows(frame, predictor.manifest.input_schema)
        parts = read_parts(predictor, source, (), on_bad_row, find_stopped)
    empty = schema_of(header(predictor, (), detail)).empty_table()
    table = pa.concat_tables([empty, *tables(predictor, parts, (), detail)])
    if isinstance(source, LongTable):
        heading, *_ = header(predictor, [source.sequence_column], detail)
        table = table.add_column(0, heading, _ids_of(frame, source))
    if is_polars:
        return sys.modules["polars"].from_arrow(table)
    if is_pandas:
        predictions = table.to_pandas(use_threads=False)
        if not isinstance(source, LongTable):
            predictions.index = frame.index
        return predictions
    return table


def _is_frame_of(library: str, frame: Any) -> bool:
    return library in sys.modules and isinstance(frame, sys.modules[library].DataFrame)


def _ids_of(frame: Any, source: LongTable) -> Any:
    """Returns each sequence's id in its own type, for joins, or as text where types are mixed."""
    column = frame[source.sequence_column]
    try:
        ids = pa.array(column)
    except (pa.ArrowException, OverflowError):
        ids = pa.array(map(str, column))
    return ids.take(source.first_steps)
