"""Reads users' CSV and Parquet files in chunks, and refuses what it could only guess at."""

from collections.abc import Sequence
from pathlib import Path

from demur.errors import DataError, cause, quoted
from demur.files.tables.delimited import DelimitedTable
from demur.files.tables.table import Chunk, Table

__all__ = ["Chunk", "Table", "open_table"]


def open_table(path: Path, expect: Sequence[str] = (), *, decimal: str | None = None) -> Table:
    """Open delimited text (gzipped or not) or Parquet.

    `expect` names columns that the caller will need, which helps to find the header under a
    title. `decimal` is "." or ",", for files whose numbers can be read both ways.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"--decimal must be '.' or ',', not {quoted(decimal)}.")
    try:
        # A pipe is refused too: the file may have to be read twice.
        if path.exists() and not path.is_file():
            kind = "a directory" if path.is_dir() else "not a regular file"
            pictures = " A folder is for a model that is exported with --image." * path.is_dir()
            raise DataError(f"{path} is {kind}. Name a CSV or Parquet file.{pictures}")
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or cause(error)}.") from error
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{path} is an Excel workbook or a zip archive. Save it as CSV UTF-8.")
    if magic == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
        from demur.files.tables.parquet import ParquetTable  # pyarrow is slow to import

        return ParquetTable(path, decimal)
    return DelimitedTable(path, expect, decimal, gzipped=magic.startswith(b"\x1f\x8b"))
