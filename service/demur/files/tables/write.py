"""Writes rows to CSV or Parquet. The file appears whole, or not at all."""

import csv
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from demur import staging
from demur.errors import DataError
from demur.files.tables.safe_text import safe_cells

Row = Mapping[str, Any]

_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64()}
_CELLS_AT_ONCE = 200_000


def write_table(path: Path, kinds: Mapping[str, type], rows: Iterable[Row]) -> int:
    """Writes the format that the path's ending names, and returns the number of rows.

    `kinds` gives each column's type.
    """
    write = _write_csv if format_of(path, ".csv", ".parquet") == ".csv" else _write_parquet_rows
    with drafted(path) as draft:
        return write(draft, kinds, iter(rows))


def format_of(path: Path, *endings: str) -> str:
    """Returns the path's ending in lower case, and refuses any but these."""
    if path.suffix.lower() not in endings:
        raise DataError(f"{path.name} must end in {' or '.join(endings)}.")
    return path.suffix.lower()


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a private file to write, which takes the name of `path` unless an error is raised."""
    if path.exists():
        raise DataError(f"{path} is already there. Remove it, or give another name.")
    if not path.parent.is_dir():
        raise DataError(f"Can't write {path}: there is no folder {path.parent}.")
    try:
        with staging.workspace(path.parent) as folder:
            draft = folder / path.name
            draft.touch(0o600)
            yield draft
            staging.publish(draft, path)
    except OSError as error:
        raise DataError(f"Can't write {path}: {error.strerror or error}.") from error


def schema_of(kinds: Mapping[str, type]) -> pa.Schema:
    """Returns the Arrow schema for columns of str, float and int."""
    return pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})


def write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Writes Arrow tables to one Parquet file, one after another."""
    with drafted(path) as draft, pq.ParquetWriter(draft, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(path: Path, kinds: Mapping[str, type], rows: Iterator[Row]) -> int:
    count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        header = safe_cells(kinds)
        writer.writerow(header)
        escaped = header != list(kinds)
        for row in rows:
            cells = [row.get(name) for name in kinds]
            safe = safe_cells(cells)
            writer.writerow(safe)
            escaped |= safe != cells
            count += 1
    if escaped:
        logging.getLogger("demur").warning(
            "Text that a spreadsheet would run as a formula now starts with '. Parquet keeps "
            "text as it is, so use that for calibrate and train."
        )
    return count


def _write_parquet_rows(path: Path, kinds: Mapping[str, type], rows: Iterator[Row]) -> int:
    schema = schema_of(kinds)
    count = 0
    with pq.ParquetWriter(path, schema) as writer:
        while row_group := list(itertools.islice(rows, _CELLS_AT_ONCE // len(kinds) + 1)):
            writer.write_table(pa.Table.from_pylist(row_group, schema))
            count += len(row_group)
    return count
