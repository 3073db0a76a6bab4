"""Reads Parquet files, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from demur.errors import DataError, cause, quoted
from demur.files.tables.table import Block, Cells, Table, WantedColumn


class ParquetTable(Table):
    """A Parquet file. Its columns of text are parsed as those of a CSV are."""

    def __init__(self, path: Path, decimal: str | None) -> None:
        self.path = path
        with self._open() as file:
            self._fields: list[str] = file.schema_arrow.names
        super().__init__(path, self._fields, decimal)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Without a buffer size, pyarrow loads a whole row group of each column.
            with pq.ParquetFile(
                self.path, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise DataError(
                f"{self.path.name} is damaged or is not Parquet ({cause(error)}). "
                "Save or copy it again."
            ) from error

    def _blocks(self, wanted: Sequence[WantedColumn], rows: int) -> Iterator[Block]:
        names = list(dict.fromkeys(self._fields[column.position] for column in wanted))
        start = 1
        with self._open() as file:
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                columns = [self._cells(batch, column) for column in wanted]
                yield Block(places=range(start, start + batch.num_rows), columns=columns)
                start += batch.num_rows
        pa.default_memory_pool().release_unused()  # which numpy couldn't otherwise use

    def _cells(self, batch: pa.RecordBatch, wanted: WantedColumn) -> Cells:
        """Returns a column as floats where its type is what was wanted, and otherwise as text."""
        name = self._fields[wanted.position]
        column = batch.column(name)
        dtype = column.type
        if types.is_nested(dtype):
            raise DataError(
                f"{self.name} column {quoted(name)} holds {quoted(str(dtype))}, "
                "not single values. Give each value its own column."
            )
        if wanted.read_as != "text":
            if types.is_floating(dtype) or types.is_integer(dtype) or types.is_boolean(dtype):
                return np.array(column.to_numpy(zero_copy_only=False), np.float64)
            if types.is_decimal(dtype):
                return np.array(column.to_pylist(), np.float64)
        if wanted.read_as == "time" and (types.is_timestamp(dtype) or types.is_date(dtype)):
            since_1970 = column.to_numpy(zero_copy_only=False) - np.datetime64(0, "s")
            return np.asarray(since_1970 / np.timedelta64(1, "s"), np.float64)
        empty = (None, "nan") if types.is_floating(dtype) else (None,)
        return ["" if cell in empty else cell for cell in column.cast(pa.string()).to_pylist()]
