"""Rows that hold a table's values, such as age and lab results, beside a picture or a sequence.

Each part is read, checked and stored by its own kind, and this one only divides the work. The
values come first among the tensors, in a flat row and among a row's cells, so each feature has
the place that it would have in a table.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from demur.arrays import Array, Bools, Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch, Faults
from demur.core.context import Contexts
from demur.core.instances import as_instances
from demur.core.reasons import Hold
from demur.core.replies import Reason
from demur.errors import RequestError, RowError, listed, quoted
from demur.inputs.kind import Cells, InputKind, Run, TensorSpec
from demur.inputs.table import TableInput

_ARRAYS = (list, tuple, np.ndarray)


class _SentRow(NamedTuple):
    """One row as each part's kind takes it. A part that wasn't kept is None."""

    values: Any
    main: Any


class BesideInput(InputKind):
    """A row is an object: the `main` kind's row under its input's name, and each value by name.

    The values may also come as one list, under the name of their input.
    """

    name = "beside"

    def __init__(self, schema: Schema, main: InputKind) -> None:
        self.rows_vary = main.rows_vary
        super().__init__(schema)
        self.table = TableInput(schema.of_values())
        self.main = main
        self.width = self.table.width + main.width
        self.steps_axes = (*self.table.steps_axes, *main.steps_axes)
        self.has_quick_path = False
        self.reads_slowly = main.reads_slowly
        self.picture_cell = main.picture_cell
        self.text_cell = main.text_cell
        self.brief_reasons = main.brief_reasons
        self.categories = self.table.categories
        self.cell_types = {**self.table.cell_types, **main.cell_types}
        self._features = list(self.table.cell_types)
        self._list_name, self._main_name, *_ = schema.names
        self._keys_of_values = {*self._features, self._list_name}

    def load(self, files: Mapping[str, bytes]) -> None:
        self.main.load(files)

    # The two parts

    @property
    def parts(self) -> Sequence[InputKind]:
        return self.table, self.main

    def split(self, batch: Batch) -> Sequence[Batch]:
        batches = []
        for place, part in enumerate(self.parts):
            sent = [row[place] for row in batch.sent]
            columns = {name: batch.columns[name] for name in part.schema.names}
            is_kept = all(row is not None for row in sent)
            batches.append(replace(batch, columns=columns, sent=sent if is_kept else ()))
        return batches

    def merge(self, batches: Sequence[Batch]) -> Batch:
        values, main = batches
        merged = Batch(values.columns | main.columns, main.row_count, values.contexts)
        if values.sent or main.sent:
            merged.sent = list(
                map(_SentRow, values.sent or repeat(None), main.sent or repeat(None))
            )
        if values.faults is not None or main.faults is not None:
            merged.faults = (values.faults or {}) | (main.faults or {})
        return merged

    def _each_part(self, batch: Batch) -> Iterator[tuple[InputKind, Batch]]:
        return zip(self.parts, self.split(batch), strict=True)

    def join(self, batches: Sequence[Batch]) -> Batch:
        if len(batches) == 1:
            return batches[0]
        joined = super().join([replace(batch, columns={}) for batch in batches])
        by_part = zip(*map(self.split, batches), strict=True)
        for part, own in zip(self.parts, by_part, strict=True):
            joined.columns |= part.join(own).columns
        return joined

    # Reading

    def read(self, rows: Sequence[Any], *, first: int = 0, forgiving: bool = False) -> Batch:
        faults: Faults | None = {} if forgiving else None
        divided = self._divided(rows, first, faults)
        # The values go first, since a slip in them then costs no decoding.
        values = self.table.read([row.values for row in divided], first=first, forgiving=forgiving)
        main = self.main.read([row.main for row in divided], first=first, forgiving=forgiving)
        batch = self.merge([values, main])
        if faults:
            batch.faults = (batch.faults or {}) | faults
        return batch

    def _read_columns(
        self, rows: Sequence[Any], first: int, faults: Faults | None
    ) -> dict[str, Array]:
        raise NotImplementedError("each part reads its own")

    def _divided(self, rows: Sequence[Any], first: int, faults: Faults | None) -> list[_SentRow]:
        divided = []
        for place, row in enumerate(rows):
            try:
                divided.append(self._divide(row, first + place))
            except RowError as error:
                if faults is None:
                    raise
                faults[place] = error.feature
                divided.append(_SentRow(values={}, main={}))
        return divided

    def _divide(self, row: Any, index: int) -> _SentRow:
        if not isinstance(row, Mapping):
            raise self._wrong_form(index, "must be an object")
        values = {key: value for key, value in row.items() if key in self._keys_of_values}
        main = {key: value for key, value in row.items() if key not in values}
        if not main:
            raise self._wrong_form(index, f"lacks {quoted(self._main_name)}", self._main_name)
        if len(main) > 1:
            unknown = next(str(key) for key in reversed(main) if key != self._main_name)
            raise self._wrong_form(index, f"has the unknown key {quoted(unknown)}", unknown[:200])
        # Callers may know the main input by another name. Only text needs its key, as "b64".
        ((key, value),) = main.items()
        if not isinstance(value, str):
            key = self._main_name
        return _SentRow(values=self._by_name(values, index), main={key: value})

    def _by_name(self, values: dict[str, Any], index: int) -> dict[str, Any]:
        """Names the values that came as one list, and keeps any context beside them."""
        name = self._list_name
        if name not in values or (name in self._features and not isinstance(values[name], _ARRAYS)):
            return values
        given = values.pop(name)
        if not isinstance(given, _ARRAYS):
            given = [given]
        if len(given) != len(self._features) or not values.keys().isdisjoint(self._features):
            raise RowError(
                f"Row {index}: {quoted(name)} must be a list of {len(self._features)} value(s), "
                f"in the order {listed(self._features, 30)}. Or leave it out, and send each value "
                "by name.",
                row=index,
                feature=name,
            )
        return values | dict(zip(self._features, given, strict=True))

    def _wrong_form(self, index: int, problem: str, feature: str | None = None) -> RowError:
        keys = listed([self._main_name, *self._features], 30)
        message = f"Row {index} {problem}. The model takes {keys}."
        if self.context_columns:
            message += f" A row may also hold the context {listed(self.context_columns)}."
        return RowError(message, row=index, feature=feature)

    def rows_from_python(self, rows: Any) -> list[Any]:
        """Leaves the main part to its own kind, which may take a path or an array."""
        name = self._main_name
        if isinstance(rows, Mapping) and name in rows:
            mains = self.main.rows_from_python(rows[name])
            columns = {key: rows[key] for key in rows if key != name}
            others = as_instances(columns) if columns else [{}] * len(mains)
            if len(others) != len(mains):
                raise RequestError("The columns differ in length. For a single row, pass [row].")
            return [{**row, name: main} for row, main in zip(others, mains, strict=True)]
        return [self._row_from_python(row) for row in as_instances(rows)]

    def _row_from_python(self, row: Any) -> Any:
        if not isinstance(row, Mapping) or self._main_name not in row:
            return row
        (main,) = self.main.rows_from_python([row[self._main_name]])
        return {**row, self._main_name: main}

    def tensor_specs(self) -> list[TensorSpec]:
        return [*self.table.tensor_specs(), *self.main.tensor_specs()]

    def read_tensors(self, tensors: Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        values, main = self._divided_tensors(tensors)
        return self.merge(
            [
                self.table.read_tensors(values, forgiving=forgiving),
                self.main.read_tensors(main, forgiving=forgiving),
            ]
        )

    def _divided_tensors(
        self, tensors: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        values = {name: tensor for name, tensor in tensors.items() if name in self._keys_of_values}
        main = {name: tensor for name, tensor in tensors.items() if name not in values}
        if not (values and main):
            names = listed([spec.name for spec in self.tensor_specs()], 30)
            raise RequestError(
                f"The model takes the inputs {names}, each with its rows on the first axis."
            )
        return values, main

    def weigh(self, rows: Sequence[Any]) -> int:
        divided = self._divided(rows, first=0, faults={})  # reading will name the bad ones
        return self.table.weigh(rows) + self.main.weigh([row.main for row in divided])

    def weigh_tensors(self, tensors: Mapping[str, Array]) -> int:
        values, main = self._divided_tensors(tensors)
        return self.table.weigh_tensors(values) + self.main.weigh_tensors(main)

    def check(self, batch: Batch) -> None:
        for part, own in self._each_part(batch):
            part.check(own)

    # Flat rows

    def flat(self, batch: Batch) -> Floats:
        return np.hstack([part.flat(own) for part, own in self._each_part(batch)])

    def features(self, batch: Batch) -> Floats:
        return np.hstack([part.features(own) for part, own in self._each_part(batch)])

    def identities(self, batch: Batch) -> Floats:
        return np.hstack([part.identities(own) for part, own in self._each_part(batch)])

    def unfilled_gaps(self, batch: Batch) -> Bools:
        return np.hstack(
            [part.unfilled_gaps(own)[:, : part.width] for part, own in self._each_part(batch)]
        )

    def wrong_lengths(self, batch: Batch) -> Bools:
        _, of_main = self.split(batch)
        return self.main.wrong_lengths(of_main)

    def feature_name(self, column: int) -> str:
        if column < self.table.width:
            return self.table.feature_name(column)
        return self.main.feature_name(column - self.table.width)

    # For the members, which take any flags of the values' gaps last

    def tensors(self, batch: Batch) -> list[Array]:
        of_values, of_main = self.split(batch)
        values, *flags = self.table.tensors(of_values)
        return [values, *self.main.tensors(of_main), *flags]

    def runs(self, batch: Batch, *, may_pad: bool = True) -> list[Run]:
        of_values, of_main = self.split(batch)
        values, *flags = self.table.tensors(of_values)
        return [
            Run(places, [values[places], *tensors, *(tensor[places] for tensor in flags)])
            for places, tensors in self.main.runs(of_main, may_pad=may_pad)
        ]

    def holds(self, batch: Batch) -> Sequence[Hold]:
        _, of_main = self.split(batch)
        return self.main.holds(of_main)

    def imputed(self, batch: Batch, row: int) -> list[str]:
        alone = batch.take(slice(row, row + 1))
        return [name for part, own in self._each_part(alone) for name in part.imputed(own, 0)]

    # For compression

    def varied(self, batch: Batch, random: np.random.Generator) -> Batch:
        return self.merge([part.varied(own, random) for part, own in self._each_part(batch)])

    def spoilt(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Spoils the values of the first half of the rows, and the other part of the rest."""
        halves = (
            batch.take(slice(batch.row_count // 2)),
            batch.take(slice(batch.row_count // 2, None)),
        )
        (values, sound_main), (sound_values, main) = map(self.split, halves)
        return self.join(
            [
                self.merge([self.table.spoilt(values, random), sound_main]),
                self.merge([sound_values, self.main.spoilt(main, random)]),
            ]
        )

    # Words

    def explain(self, reason: Reason) -> str | None:
        return self.main.explain(reason)

    def explain_novelty(self, reason: Reason) -> str | None:
        blamed = self.table if reason.feature in self._features else self.main
        return blamed.explain_novelty(reason)

    def warn_of_strange_rows(self, file: str, share: float, blamed: str, unseen: bool) -> str:
        if unseen:
            return self.table.warn_of_strange_rows(file, share, blamed, unseen)
        return (
            f"{share:.0%} of the rows of {file} are unlike the training rows. What stands out "
            f"most: {blamed}. If that is a column, check its unit."
        )

    def described(self) -> Iterator[tuple[str, str]]:
        return self.main.described()

    # For a shadow

    def takes_batches_of(self, other: InputKind) -> bool:
        if not isinstance(other, BesideInput):
            return False
        return self.table.takes_batches_of(other.table) and self.main.takes_batches_of(other.main)

    def from_other_version(self, batch: Batch, other: InputKind) -> Batch:
        triples = zip(self.parts, other.split(batch), other.parts, strict=True)
        return self.merge([part.from_other_version(own, theirs) for part, own, theirs in triples])

    # Context, which a row may hold among its values

    def expect_context(
        self, columns: Sequence[str], amounts: Sequence[str], time_column: str | None
    ) -> None:
        super().expect_context(columns, amounts, time_column)
        self.table.expect_context(columns, amounts, time_column)
        self.main.expect_context((), (), time_column)  # which dates a long table's sequences
        self.context_columns = self.table.context_columns
        self.context_features = self.table.context_features
        self._keys_of_values |= set(columns) - {self._main_name}

    def _inline_contexts(self, batch: Batch) -> Contexts:
        of_values, _ = self.split(batch)
        return self.table._inline_contexts(of_values)

    # For the journal and for reviewers

    def cells(self, batch: Batch) -> list[Cells]:
        of_values, of_main = (part.cells(own) for part, own in self._each_part(batch))
        return [values + main for values, main in zip(of_values, of_main, strict=True)]

    def from_cells(self, table: list[Cells]) -> Batch:
        count = self.table.width
        values = self.table.from_cells([cells[:count] for cells in table])
        return self.merge([values, self.main.from_cells([cells[count:] for cells in table])])

    def cells_for_reviewer(self, cells: Cells) -> dict[str, Any]:
        count = self.table.width
        values = self.table.cells_for_reviewer(cells[:count])
        return values | self.main.cells_for_reviewer(cells[count:])

    def as_instance(self, cells: Cells) -> Any:
        count = self.table.width
        main = self.main.as_instance(cells[count:])
        if not (isinstance(main, Mapping) and self._main_name in main):
            main = {self._main_name: main}
        return {**main, **self.table.named_cells(cells[:count])}
