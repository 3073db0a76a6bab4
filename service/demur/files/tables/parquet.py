"""Parquet, in batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demur.errors import DataError, cause, quoted
from demur.files.tables.table import Block, Cells, Role, Table


class ParquetTable(Table):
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

    def _blocks(self, wanted: Sequence[tuple[int, Role]], rows: int) -> Iterator[Block]:
        names = list(dict.fromkeys(self._fields[at] for at, _ in wanted))
        start = 1
        with self._open() as file:
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                columns = [self._cells(batch, self._fields[at], role) for at, role in wanted]
                yield range(start, start + batch.num_rows), columns
                start += batch.num_rows
        pa.default_memory_pool().release_unused()  # which numpy couldn't otherwise use

    def _cells(self, batch: pa.RecordBatch, name: str, role: Role) -> Cells:
        column = batch.column(name)
        kind, types = column.type, pa.types
        if types.is_nested(kind):
            raise DataError(
                f"{self.path.name} column {quoted(name)} holds {quoted(str(kind))}, "
                "not single values. Give each value its own column."
            )
        numeric = types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)
        if role != "text" and numeric:
            return np.array(column.to_numpy(zero_copy_only=False), np.float64)
        if role == "time" and (types.is_timestamp(kind) or types.is_date(kind)):
            since = column.to_numpy(zero_copy_only=False) - np.datetime64(0, "s")
            return np.asarray(since / np.timedelta64(1, "s"), np.float64)
        if role != "text" and types.is_decimal(kind):
            return np.array(column.to_pylist(), np.float64)
        empty = (None, "nan") if types.is_floating(kind) else (None,)
        return ["" if cell in empty else cell for cell in column.cast(pa.string()).to_pylist()]
