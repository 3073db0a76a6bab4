"""What every input kind offers. Nothing outside a kind's own file knows the form of its rows."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.bundle.schema import Schema
from demur.core import misspellings
from demur.core.batch import Batch, Faults
from demur.core.context import UNKNOWN, Contexts, moments_of, read_contexts, value_in
from demur.core.instances import as_instances
from demur.core.names import loose
from demur.core.pieces import pieces
from demur.core.reasons import Hold
from demur.core.replies import Reason
from demur.engine.engine import Engine, in_flight
from demur.errors import RequestError, RowError, quoted
from demur.inputs import variations
from demur.inputs.categories import Categories
from demur.inputs.own_novelty import FittedInputNovelty, InputNovelty

T = TypeVar("T")
Cells: TypeAlias = list[Any]  # a row as the journal keeps it

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
_FEW_VALUES = 10_000  # past that, a dot product would wake numpy's own threads


class TensorSpec(NamedTuple):
    """One tensor that callers of the Open Inference Protocol send."""

    name: str
    dtype: str  # float32, int64 or text
    shape: tuple[int, ...] = ()  # of one row


class Run(NamedTuple):
    """Rows that go through the members together, as tensors of one shape."""

    places: Ints | slice  # in their batch
    tensors: list[Array]


class ValueTable(NamedTuple):
    """A batch's values as a matrix, in which other scalings and orders of columns can be tried."""

    schema: Schema  # names the columns, and says which may have gaps
    values: Floats
    filled: Floats  # the same, with no gaps
    as_columns: Callable[[Floats], dict[str, Array]]  # makes the batch's from such a matrix


class InputKind(ABC):
    """Reads a model's rows into a Batch, checks them, and gives them to the members.

    A fault in a row is a RowError that names the row and the feature. A batch that is read as
    `forgiving` notes it among its `faults` instead.

    Where `rows_vary` in size, a column is an array of objects, with one for each row. Such a kind
    sets `width`, and overrides `flat`, `check`, `runs`, `cells` and `from_cells`. Its flat row is
    only a summary for statistics, from which no batch can be made.
    """

    name: ClassVar[str]  # as `input_kind=` and a schema's `kind` give it
    noun: ClassVar[str] = "row"  # what messages call a row
    takes_flat_numbers = False  # whether a flat list of numbers is a row as it stands
    keeps_sent_rows = False  # whether a batch needs more than its values, for `cells` or context
    reads_slowly = False  # whether even a small request must be read off the event loop
    views_a_tensor = False  # whether `read_tensors` takes one tensor of numbers with no copy
    rows_vary = False  # in size
    picture_cell: str | None = None  # names a cell that holds a picture in base64, for reviewers
    text_cell: str | None = None  # names one that holds a text for them to read

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.width = schema.width  # the number of values in a flat row
        self.steps_axes = tuple(item.steps_axis for item in schema.inputs)  # of `tensors`
        self.has_quick_path = not (schema.whole_numbers or schema.imputation or self.rows_vary)
        self.categories: Mapping[int, Categories] = {}  # by their place in a flat row
        self.context_columns: Sequence[str] = ()  # the context that a row may hold itself
        self.context_features: Sequence[str] = ()  # those columns that are features too
        self.amounts: Sequence[str] = ()  # the keys of context that hold numbers
        self.time_column: str | None = None
        self._expected_keys: tuple[str, ...] = ()  # of context, wherever a row may have it
        self.brief_reasons: dict[str, str] = {}  # by the code of each of its holds, a few words
        self._dtypes = [(item.name, np.dtype(item.dtype)) for item in schema.inputs]
        first, *others = schema.inputs
        self._flat_input = first.name if len(first.shape) == 1 and not others else None

    @classmethod
    def takes(cls, schema: Schema) -> bool:
        """Recognises a schema of this kind that doesn't name its `kind`."""
        return False

    def load(self, files: Mapping[str, bytes]) -> None:
        """Takes what it needs from a bundle's files, such as a tokenizer, before members run.

        Reading rows and making them flat must work without.
        """
        return

    # Parts

    @property
    def parts(self) -> Sequence["InputKind"]:
        """The kinds that a row is made of. Where a table's values are beside another, they lead."""
        return (self,)

    def split(self, batch: Batch) -> Sequence[Batch]:
        """Returns the batch as each of the `parts` has it, with no copy."""
        return (batch,)

    def merge(self, batches: Sequence[Batch]) -> Batch:
        """Undoes `split`."""
        (batch,) = batches
        return batch

    # Reading

    def read(self, rows: Sequence[Any], *, first: int = 0, forgiving: bool = False) -> Batch:
        """Reads rows as a request's JSON holds them. Errors count the rows from `first`.

        This checks their form and their types, and `check` checks their values.
        """
        if not len(rows):
            raise RequestError("instances is empty. Send at least one row.")
        faults: Faults | None = {} if forgiving else None
        return Batch(
            self._read_columns(rows, first, faults),
            len(rows),
            sent=rows if self.keeps_sent_rows else (),
            faults=faults,
        )

    @abstractmethod
    def _read_columns(
        self, rows: Sequence[Any], first: int, faults: Faults | None
    ) -> dict[str, Array]:
        """Returns a batch's columns. A bad row raises, unless there are `faults` to note it in."""

    def read_numbers(self, rows: object, *, forgiving: bool = False) -> Batch | None:
        """Reads an array, or a mapping of columns, if its form and types leave nothing to check."""
        return None

    def rows_from_python(self, rows: Any) -> list[Any]:
        """Turns a list, an array or a frame from the same process into rows for `read`."""
        return as_instances(rows)

    def read_arrays(self, rows: Array | Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        """Reads one array of rows, or an array for each feature, in which NaN is a gap."""
        if batch := self.read_numbers(rows, forgiving=forgiving):
            return batch
        row_count = len(next(iter(rows.values())) if isinstance(rows, Mapping) else rows)
        parts = []
        for places in pieces(range(row_count), self.width):
            span = slice(places.start, places.stop)
            if isinstance(rows, Mapping):
                part: Any = {name: _as_list(name, column[span]) for name, column in rows.items()}
            else:
                part = rows[span]
            parts.append(self.read(as_instances(part), first=span.start, forgiving=forgiving))
        return self.join(parts)

    @abstractmethod
    def tensor_specs(self) -> list[TensorSpec]:
        """Describes the tensors that `read_tensors` takes."""

    @abstractmethod
    def read_tensors(self, tensors: Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        """Reads the input tensors of an Open Inference Protocol request."""

    def weigh(self, rows: Sequence[Any]) -> int:
        """Returns the bytes that `read` will take, or raises LimitError if that is too much.

        A server asks this of a kind that `reads_slowly`, before it reads a request's rows.
        """
        return 8 * self.width * len(rows)

    def weigh_tensors(self, tensors: Mapping[str, Array]) -> int:
        """Does for `read_tensors` what `weigh` does for `read`."""
        return sum(8 * tensor.size for tensor in tensors.values())

    def join(self, batches: Sequence[Batch]) -> Batch:
        """Puts batches one after another."""
        if len(batches) == 1:
            return batches[0]
        columns = {
            name: self._join_columns([batch.columns[name] for batch in batches])
            for name in batches[0].columns
        }
        joined = Batch(columns, sum(map(operator.attrgetter("row_count"), batches)))
        if any(map(operator.attrgetter("contexts"), batches)):
            joined.contexts = [
                context for batch in batches for context in batch.contexts or [{}] * batch.row_count
            ]
        if all(batch.sent for batch in batches):
            joined.sent = [row for batch in batches for row in batch.sent]
        if all(batch.faults is not None for batch in batches):
            joined.faults = _joined_faults(batches)
        return joined

    def _join_columns(self, columns: Sequence[Array]) -> Array:
        return np.concatenate(columns)

    # Flat rows: every input's values in order, as statistics about rows need them

    def flat(self, batch: Batch) -> Floats:
        """Returns the rows as a matrix of (rows, width). It may share the batch's memory."""
        if self._flat_input:
            return _as_float64(batch.columns[self._flat_input])
        parts = [batch.columns[name].reshape(batch.row_count, -1) for name, _ in self._dtypes]
        if len(parts) == 1:
            return _as_float64(parts[0])
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return np.concatenate(parts, axis=1, dtype=np.float64)

    def from_flat(self, rows: Array, contexts: Contexts = (), forgiving: bool = False) -> Batch:
        """Makes a batch from a matrix of (rows, width), with no copy."""
        assert not self.rows_vary, "a summary isn't a row"
        columns = {self._flat_input: rows} if self._flat_input else self._split(rows)
        return Batch(columns, len(rows), contexts, faults={} if forgiving else None)

    def features(self, batch: Batch) -> Floats:
        """Returns flat rows without gaps, for a fit such as that of the noise."""
        if self.rows_vary:
            return np.nan_to_num(self.flat(batch))
        return self.schema.filled(self.flat(batch))

    def identities(self, batch: Batch) -> Floats:
        """Returns a matrix whose rows are equal only where the batch's are."""
        return self.flat(batch)

    def unfilled_gaps(self, batch: Batch) -> Bools:
        """Marks the flat values that are missing, and that the model can't do without."""
        return np.isnan(self.features(batch))

    def wrong_lengths(self, batch: Batch) -> Bools:
        """Marks the rows that are too short or too long for the members."""
        return np.zeros(batch.row_count, bool)

    def feature_name(self, column: int) -> str:
        """Names a column of a flat row, as errors and reasons do."""
        return self.schema.column_name(column)

    def _split(self, rows: Array) -> dict[str, Array]:
        return {
            item.name: rows[:, span].reshape(len(rows), *item.shape)
            for item, span in zip(self.schema.inputs, self.schema.spans, strict=True)
        }

    # Checking values

    def check(self, batch: Batch) -> None:
        """Refuses what the runtime would answer wrongly: an LSTM hides NaN, and the id -1 wraps."""
        if not all(map(_fits_float32, batch.columns.values())):
            self._check_finite(self.schema.filled(self.flat(batch)))
        if self.schema.whole_numbers:
            self._check_whole(self.schema.filled(self.flat(batch)))

    def note_bad_values(self, batch: Batch) -> None:
        """Adds to a forgiving batch's faults each row that `check` would refuse."""
        assert batch.faults is not None
        self._note_by_halves(batch, first=0, faults=batch.faults)

    def _note_by_halves(self, batch: Batch, first: int, faults: Faults) -> None:
        try:
            self.check(batch)
        except RowError as error:
            if batch.row_count == 1:
                faults.setdefault(first, error.feature)
                return
        else:
            return
        half = batch.row_count // 2
        self._note_by_halves(batch.take(slice(half)), first, faults)
        self._note_by_halves(batch.take(slice(half, None)), first + half, faults)

    def _check_finite(self, rows: Floats) -> None:
        wrong = ~(abs(rows) <= _FLOAT32_MAX)
        if not wrong.any():
            return
        row, column = divmod(int(wrong.argmax()), rows.shape[1])
        value = rows[row, column]
        if math.isfinite(value):
            raise self._fault(row, column, f"is {value:g}, too large for float32")
        wanted = self._wanted_in(column)
        raise self._fault(row, column, f"is missing or not finite ({value}). Send {wanted}")

    def _check_whole(self, rows: Floats) -> None:
        columns, lowest, highest = self._whole_number_ranges
        ids = rows[:, columns]
        wrong = (ids < lowest) | (ids > highest) | (ids != np.rint(ids))
        if wrong.any():
            row, place = np.argwhere(wrong)[0].tolist()
            allowed = f"a whole number from {lowest[place]} to {highest[place]}"
            raise self._fault(row, columns[place], f"is {ids[row, place]:.17g}. Send {allowed}")

    @cached_property
    def _whole_number_ranges(self) -> tuple[Array, Array, Array]:
        """The columns that take whole numbers, with the lowest and the highest that each takes."""
        spans = self.schema.whole_numbers
        sizes = [span.stop - span.start for span in spans]
        return (
            np.concatenate([np.arange(span.start, span.stop) for span in spans]),
            np.repeat([span.low for span in spans], sizes),
            np.repeat([span.high for span in spans], sizes),
        )

    def _wanted_in(self, column: int) -> str:
        return "a category" if column in self.categories else "a number"

    def _fault(self, row: int, column: int, problem: str) -> RowError:
        feature = self.feature_name(column)
        return RowError(f"Row {row}: {quoted(feature)} {problem}.", row=row, feature=feature)

    # For the members

    def run_on(self, engine: Engine, batch: Batch, *, may_pad: bool = True) -> Array:
        """Returns the members' raw outputs for a checked batch, as (members, rows, values)."""
        if not self.rows_vary:
            return engine.run(self.tensors(batch))
        runs = self.runs(batch, may_pad=may_pad)
        by_run = engine.run_each([run.tensors for run in runs])
        members, _, values = by_run[0].shape
        outputs = np.full((members, batch.row_count, values), np.nan, by_run[0].dtype)
        for run, of_run in zip(runs, by_run, strict=True):
            outputs[:, run.places] = of_run
        return outputs

    def submit_to(self, engine: Engine, batch: Batch, *, may_pad: bool = True) -> Future[Array]:
        """Starts the same work, and returns a future of it."""
        if self.rows_vary:
            return in_flight(partial(self.run_on, engine, batch, may_pad=may_pad))
        return engine.submit(self.tensors(batch))

    def runs(self, batch: Batch, *, may_pad: bool = True) -> list[Run]:
        """Divides a batch among runs of the members. Every row is in exactly one."""
        return [Run(slice(None), self.tensors(batch))]

    def sample_tensors(self, batch: Batch) -> list[Array]:
        """Returns the fullest of those runs, with which an engine can be warmed up and timed."""
        return max((run.tensors for run in self.runs(batch)), key=lambda tensors: len(tensors[0]))

    def holds(self, batch: Batch) -> Sequence[Hold]:
        """Gives the rows that are held back for what they are, whatever the members say."""
        return ()

    def tensors(self, batch: Batch) -> list[Array]:
        """Returns the members' inputs, in their order and their types."""
        if self.schema.imputation:
            return self._tensors_with_gaps_filled(batch)
        return [batch.columns[name].astype(dtype, "C") for name, dtype in self._dtypes]

    def tensors_of_flat(self, rows: Array) -> list[Array]:
        """Does the same for a matrix of flat rows."""
        return self.tensors(self.from_flat(rows))

    def _tensors_with_gaps_filled(self, batch: Batch) -> list[Array]:
        """Adds a last input, with a flag for each feature that may have a gap."""
        filled = self.schema.filled(self.flat(batch))
        columns = self._split(filled)
        flags = filled[:, self.width :].astype(np.float32, "C")
        return [*(columns[name].astype(dtype, "C") for name, dtype in self._dtypes), flags]

    def imputed(self, batch: Batch, row: int) -> list[str]:
        """Names the features of one row whose gaps are filled."""
        return []

    # For export and for novelty. A kind that overrides nothing here gets a distance between rows.

    def fit_own_novelty(self, batches: Iterable[Batch]) -> FittedInputNovelty | None:
        """Fits a measure to the training rows, where a distance between flat rows won't do."""
        return None

    def own_novelty(self, arrays: Mapping[str, Array]) -> InputNovelty | None:
        """Makes that measure from the arrays of the novelty file."""
        return None

    def as_arrays(self, batch: Batch) -> dict[str, Array]:
        """Returns a few rows as a bundle stores them."""
        if not self.rows_vary:
            return {"rows": self.flat(batch)}
        return {"rows": np.frombuffer(msgspec.json.encode(self.cells(batch)), np.uint8)}

    def from_arrays(self, arrays: Mapping[str, Array]) -> Batch:
        """Reads those rows back, or raises ValueError if they are another model's."""
        rows = arrays["rows"]
        if self.rows_vary:
            batch = self.from_cells(msgspec.json.decode(rows.tobytes()))
            if not batch.faults:
                return Batch(batch.columns, batch.row_count, sent=batch.sent)
        elif rows.shape[1:] == (self.width,):
            return self.from_flat(rows)
        raise ValueError("The rows don't fit the schema.")

    def rows_along(self, usual: Batch, count: int) -> Batch:
        """Makes rows ever further out along the lines through some usual ones, for examples.

        No line joins rows of two sizes, so those come back as they are.
        """
        if self.rows_vary:
            return usual
        flat = self.flat(usual)
        start, end = flat[np.random.default_rng(0).integers(len(flat), size=(2, count))]
        steps = np.nan_to_num(end - start) * np.geomspace(0.01, 30, count)[:, None]
        for span in self.schema.whole_numbers:
            steps[:, span.start : span.stop] = 0
        return self.from_flat(start + steps)

    def made_up_batch(self, random: np.random.Generator, training: Batch | None) -> Batch | None:
        """Makes a few ordinary rows for a bundle to store, that tell of no one.

        With None, export blends flat rows, which won't do if they vary in size or show a person.
        """
        return None

    def columns_that_may_have_gaps(self) -> list[str]:
        """Names the columns in which export may find gaps, and then allow them."""
        return []

    def value_table(self, batch: Batch) -> ValueTable | None:
        """Lays out the values that may have been misread, or returns None if there are none."""
        if self.rows_vary:
            return None
        rows = self.flat(batch)
        filled = self.schema.filled(rows)[:, : self.width]
        return ValueTable(self.schema, rows, filled, lambda other: self.from_flat(other).columns)

    def misreadings_to_try(self, misreadings: Iterable[T]) -> Iterable[T]:
        """Keeps those ways of scaling or swapping values that a caller could have got wrong."""
        return misreadings

    # For compression. Where rows vary in size, a kind that overrides nothing makes no new ones.

    def varied(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Makes from each row another that might well come."""
        if self.rows_vary:
            return batch
        return self.from_flat(variations.varied_rows(self.flat(batch), self._continuous, random))

    def spoilt(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Gives each row a fault that the members can still be run on, such as a wrong unit."""
        if self.rows_vary:
            return batch
        return self.from_flat(variations.spoilt_rows(self.flat(batch), self._continuous, random))

    def answerable(self, made: Batch) -> Batch:
        """Leaves out those of such rows that `check` would refuse."""
        made.faults = {}
        self.note_bad_values(made)
        return made.take([row for row in range(made.row_count) if row not in made.faults])

    @cached_property
    def _continuous(self) -> Bools:
        """Marks the flat columns that may hold any number."""
        continuous = np.ones(self.width, bool)
        for span in self.schema.whole_numbers:
            continuous[span.start : span.stop] = False
        for place, name in enumerate(self.schema.features or ()):
            continuous[place] &= name not in self.schema.flags
        return continuous

    # Words

    def explain(self, reason: Reason) -> str | None:
        """Tells a reviewer what one of its own holds means."""
        return None

    def explain_novelty(self, reason: Reason) -> str | None:
        """Tells a reviewer why a row is unusual. With None, the page points to a cell."""
        return None

    def warn_of_strange_rows(self, file: str, share: float, blamed: str, unseen: bool) -> str:
        """Says that a share of a file is novel. `unseen` blames categories new to the model."""
        advice = "Check the columns' units and scaling."
        if unseen:
            advice = "They have categories that training never held. An id should not be a feature."
        return (
            f"{share:.0%} of the rows of {file} are unlike the training rows, most of all in "
            f"{blamed}. {advice}"
        )

    def described(self) -> Iterator[tuple[str, str]]:
        """Gives the headed lines in which `demur inspect` tells how rows are read."""
        yield from ()

    # For a shadow

    def takes_batches_of(self, other: "InputKind") -> bool:
        """Says whether `from_other_version` can convert the batches that another version reads."""
        return bool(self._form == other._form)

    @property
    def _form(self) -> Any:
        """The schema, without what a retrained model learns afresh."""
        form = self.schema.model_dump(exclude={"whole_numbers", "imputation", "flags"})
        return form | {"categories": set(self.schema.categories)}

    def from_other_version(self, batch: Batch, other: "InputKind") -> Batch:
        """Returns a new batch of the rows that another version's input kind has read."""
        return Batch(batch.columns, batch.row_count, batch.contexts)

    # Context

    def expect_context(
        self, columns: Sequence[str], amounts: Sequence[str], time_column: str | None
    ) -> None:
        """Learns what context the model was calibrated with."""
        self.amounts = amounts
        self.time_column = time_column
        self._expected_keys = tuple(columns)

    def may_have_context(self, batch: Batch, sent_context: Any) -> bool:
        """Says whether `add_context` has anything to do."""
        if sent_context is not None or self.context_features:
            return True
        return bool(batch.sent and self.context_columns)

    def add_context(self, batch: Batch, sent_context: Any) -> None:
        """Gives each row its context, from a request's `context` and from the row itself."""
        if not self.may_have_context(batch, sent_context):
            return
        needed = list(self.amounts)
        if self.time_column:
            needed.append(loose(self.time_column))
        inline = self._inline_contexts(batch)
        batch.contexts = read_contexts(sent_context, batch.row_count, inline, needed)
        if self._expected_keys:
            self._check_spelling(batch)
        self.check_times(batch)

    def _check_spelling(self, batch: Batch) -> None:
        """Refuses a row whose context lacks a key that the model reads, and has a near miss."""
        for row, context in enumerate(batch.contexts):
            slip = misspellings.among_keys(tuple(context), self._expected_keys)
            if slip is None:
                continue
            if batch.faults is None:
                message = f"Row {row}: {slip.advice('key of context')}"
                raise RowError(message, row=row, feature=slip.meant)
            batch.faults.setdefault(row, slip.meant)

    def check_times(self, batch: Batch) -> None:
        """Refuses a row whose context names the time column but holds no time there."""
        column = self.time_column
        if column is None:
            return
        for row, context in enumerate(batch.contexts):
            value = value_in(context, column)
            if value is None or moments_of(value):
                continue
            if batch.faults is None:
                given = "missing" if value == UNKNOWN else f"{quoted(value)}, which is no time"
                problem = f"is {given}. Send a time such as 2024-01-31 or 2024-01-31T09:30:00Z"
                raise RowError(f"Row {row}: {quoted(column)} {problem}.", row=row, feature=column)
            batch.faults.setdefault(row, column)

    def _inline_contexts(self, batch: Batch) -> Contexts:
        """Returns what the rows themselves hold for `context_columns`."""
        return ()

    # For the journal and for reviewers

    @cached_property
    def cell_types(self) -> Mapping[str, type]:
        """The name and the type of each of a row's cells."""
        names = map(self.schema.column_name, range(self.width))
        return {name: str if name in self.schema.categories else float for name in names}

    def cells(self, batch: Batch) -> list[Cells]:
        """Returns each row as the journal keeps it."""
        table: list[Cells] = self.flat(batch).tolist()
        return table

    def cells_are_flat(self) -> bool:
        """Says whether `cells` gives only the numbers of `flat`, which can be stored raw."""
        return False

    def from_cells(self, table: list[Cells]) -> Batch:
        """Reads rows that the journal kept."""
        return self.from_flat(np.array(table, float))

    def named_cells(self, cells: Cells) -> dict[str, Any]:
        """Returns one row's cells by name."""
        return dict(zip(self.cell_types, cells, strict=False))

    def cells_for_reviewer(self, cells: Cells) -> dict[str, Any]:
        """Returns one row's cells by name, in a form that the review page can show."""
        return self.named_cells(cells)

    @abstractmethod
    def as_instance(self, cells: Cells) -> Any:
        """Returns one row as a caller would send it."""


def _as_float64(values: Array) -> Floats:
    return values if values.dtype == _FLOAT64 else _widened(values)


@np.errstate(invalid="ignore")  # a signalling NaN
def _widened(values: Array) -> Floats:
    return values.astype(np.float64)


def _fits_float32(column: Array) -> bool:
    """Clears almost every column in one quick pass. False only calls for a closer look."""
    if column.dtype is _FLOAT64 and column.size <= _FEW_VALUES:
        return bool(np.vdot(column, column) <= _FLOAT32_MAX**2)
    if column.dtype.kind != "f":
        return True
    if column.itemsize <= _FLOAT32.itemsize:
        return bool(np.count_nonzero(np.isfinite(column)) == column.size)
    return float(column.min()) >= -_FLOAT32_MAX and float(column.max()) <= _FLOAT32_MAX


def _joined_faults(batches: Sequence[Batch]) -> Faults:
    faults: Faults = {}
    first = 0
    for batch in batches:
        faults |= {first + row: feature for row, feature in (batch.faults or {}).items()}
        first += batch.row_count
    return faults


def _as_list(name: str, column: Array) -> list[Any]:
    try:
        return [value.decode() if isinstance(value, bytes) else value for value in column.tolist()]
    except UnicodeDecodeError:
        raise RequestError(f"The input {quoted(name)} isn't UTF-8.", feature=name) from None
