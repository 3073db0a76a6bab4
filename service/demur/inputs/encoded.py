"""The base of input kinds whose row is one value to be decoded, such as a file or a text."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from demur.arrays import Array
from demur.bundle.schema import Schema
from demur.core.answer_view import times_the_limit
from demur.core.batch import Batch, Faults
from demur.core.replies import Reason
from demur.errors import BundleError, RequestError
from demur.inputs.kind import Cells, InputKind, T, TensorSpec


class DecodingError(Exception):
    """A row can't be decoded. The message follows the row's name, as in "is no PNG file"."""


class EncodedInput(InputKind):
    """Decodes each row into the members' one input.

    A subclass needs only a `name`, `decode` and `encode`. A row is then a text, alone or under
    the input's name, in JSON, in a BYTES tensor or in a table's column. The journal keeps it.
    """

    keeps_sent_rows = True
    reads_slowly = True
    noun = "text"
    # Where a row may be a file: the formats' names, their suffixes, and the suffixes of like files
    # that this kind can't read, which a user is told about.
    file_formats: ClassVar[tuple[str, ...]] = ()
    file_suffixes: ClassVar[tuple[str, ...]] = ()
    unread_suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.input, *others = schema.inputs
        if others:
            raise BundleError(f"The input kind {self.name} gives the members one input, not more.")
        self.cell_types = {self.input.name: str}

    @property
    def formats_in_words(self) -> str:
        """Names the files' formats, as in "PNG, JPEG or DICOM"."""
        *first, last = self.file_formats
        return f"{', '.join(first)} or {last}" if first else last

    @abstractmethod
    def decode(self, row: Any) -> Array:
        """Returns one row's values, in the input's shape, or raises DecodingError."""

    @abstractmethod
    def encode(self, values: Array) -> str:
        """Returns a text for one row of a batch, which need only be good enough for an example."""

    def text_of(self, row: Any) -> str:
        """Returns the text of a row as it was sent, which is empty for a row of another form."""
        if isinstance(row, Mapping):
            row = row.get(self.input.name)
        return row if isinstance(row, str) else ""

    def row_from_tensor(self, value: str | bytes | None) -> Any:
        """Returns the row that one item of a BYTES tensor stands for."""
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def recognises(self, cell: str) -> bool:
        """Says whether a table's cell is plainly a row, so that its column needs no set name."""
        return cell.lower().endswith(self.file_suffixes)

    def recognises_file(self, path: Path) -> bool:
        """Says whether a file is a row."""
        return path.suffix.lower() in self.file_suffixes

    def is_whole_file(self, cell: str) -> bool:
        """Says whether a table's cell holds a file's own content, which no message may quote."""
        return False

    def row_from_table(self, cell: str, folder: Path) -> Any:
        """Returns the row that a cell stands for, in a table that lies in `folder`."""
        return cell

    def _read_columns(
        self, rows: Sequence[Any], first: int, faults: Faults | None
    ) -> dict[str, Array]:
        def decode(place: int) -> Array | None:
            try:
                return self.decode(rows[place])
            except DecodingError as error:
                fault = self._fault(first + place, 0, str(error))
                if faults is None:
                    raise fault from None
                faults[place] = fault.feature
                return None

        return self.fill_columns(len(rows), decode)

    def fill_columns(
        self, row_count: int, decode: Callable[[int], Array | None]
    ) -> dict[str, Array]:
        """Decodes one row after another into a column. A bad row, which gives None, is zeros."""
        column = None
        for place in range(row_count):
            values = decode(place)
            if values is None:
                continue
            if column is None:
                column = np.zeros((row_count, *values.shape), values.dtype)
            column, row = self._in_one_type([column, values[None]])
            column[place] = row
        if column is None:
            column = np.zeros((row_count, *self.input.shape), self.input.dtype)
        return {self.input.name: column}

    def _join_columns(self, columns: Sequence[Array]) -> Array:
        return np.concatenate(self._in_one_type(columns))

    def _in_one_type(self, columns: Sequence[Array]) -> Sequence[Array]:
        """Converts columns to a type that holds them all, and copies none that has it already."""
        dtype = np.result_type(*{column.dtype for column in columns})
        return [column.astype(dtype, copy=False) for column in columns]

    def feature_name(self, column: int) -> str:
        return self.input.name

    def tensor_specs(self) -> list[TensorSpec]:
        return [TensorSpec(name=self.input.name, dtype="text")]

    def read_tensors(self, tensors: Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        return self.read(self._rows_in(tensors), forgiving=forgiving)

    def weigh_tensors(self, tensors: Mapping[str, Array]) -> int:
        return self.weigh(self._rows_in(tensors))

    def _rows_in(self, tensors: Mapping[str, Array]) -> list[Any]:
        tensor, *others = tensors.values()
        if others or tensor.size != len(tensor) or tensor.dtype.kind != "O":
            row = f"{self.formats_in_words} file" if self.file_formats else self.noun
            raise RequestError(
                f"The model takes one input of type BYTES, with a {row} for each row."
            )
        return list(map(self.row_from_tensor, tensor.ravel().tolist()))

    def cells(self, batch: Batch) -> list[Cells]:
        if batch.sent:
            return [[self.text_of(row)] for row in batch.sent]
        return [[self.encode(values)] for values in batch.columns[self.input.name]]

    def from_cells(self, table: list[Cells]) -> Batch:
        return self.read(list(map(self.as_instance, table)), forgiving=True)

    def as_instance(self, cells: Cells) -> Any:
        return {self.input.name: cells[0]}

    def misreadings_to_try(self, misreadings: Iterable[T]) -> Iterable[T]:
        """Keeps none, since no caller handles a row's values."""
        return ()

    def explain_novelty(self, reason: Reason) -> str:
        explanation = f"The {self.noun} is unlike those that the model learned from"
        if reason.threshold:
            extent = times_the_limit(reason.value, reason.threshold)
            explanation += f": its distance from a typical case is {extent}"
        return f"{explanation}. What stands out most: {reason.feature}."

    def warn_of_strange_rows(self, file: str, share: float, blamed: str, unseen: bool) -> str:
        return f"{share:.0%} of {file} is unlike the training {self.noun}s: {blamed}."
