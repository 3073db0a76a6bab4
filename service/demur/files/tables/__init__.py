"""Reads users' CSV and Parquet files in chunks, and refuses what it could only guess at.

table.py finds columns by name and makes the chunks, from the cells that delimited.py or parquet.py
supplies. cells.py turns text into numbers and times. header.py and totals.py keep what is no row of
data out of a CSV's rows.
"""

from collections.abc import Sequence
from pathlib import Path

from demur.errors import DataError, cause, quoted
from demur.files.tables.delimited import DelimitedTable
from demur.files.tables.table import Chunk, Table

__all__ = ["Chunk", "Table", "open_table"]

# The bytes with which each kind of file begins.
_EXCEL_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_MAGIC = b"PAR1"
_GZIP_MAGIC = b"\x1f\x8b"


def open_table(path: Path, expect: Sequence[str] = (), *, decimal: str | None = None) -> Table:
    """Opens delimited text, gzipped or not, or Parquet.

    `expect` names columns that the caller will need, which helps to find the header under a
    title. `decimal` is "." or ",", for files whose numbers can be read both ways.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"`decimal=` must be '.' or ',', not {quoted(decimal)}.")
    magic = _first_bytes(path)
    if magic in _EXCEL_MAGIC:
        raise DataError(f"{path} is an Excel workbook or a zip archive. Save it as CSV UTF-8.")
    if magic == _PARQUET_MAGIC or path.suffix.lower() in (".parquet", ".pq"):
        from demur.files.tables.parquet import ParquetTable  # pyarrow is slow to import

        return ParquetTable(path, decimal)
    return DelimitedTable(path, expect, decimal, gzipped=magic.startswith(_GZIP_MAGIC))


def _first_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise DataError(
                f"{path} is a directory. Name a CSV or Parquet file. A folder is for a model that "
                "is exported with `image=`."
            )
        if path.exists() and not path.is_file():  # such as a pipe, which can't be read twice
            raise DataError(f"{path} is not a regular file. Name a CSV or Parquet file.")
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or cause(error)}.") from error
