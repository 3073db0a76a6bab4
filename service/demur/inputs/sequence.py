"""Rows that are sequences of steps, of any length, with a value or a gap for each channel.

In a batch, each row is an array of (steps, channels), in which a gap is NaN. The journal keeps it
as one cell of JSON.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Bools, Floats, is_numbers
from demur.bundle.schema import Input, Schema
from demur.core.batch import Batch, Faults
from demur.core.instances import as_instances
from demur.core.ragged import (
    StackedSteps,
    as_column,
    lengths_of,
    like_lengths,
    padded_at_end,
    without_gaps,
)
from demur.core.replies import Reason
from demur.errors import BundleError, RequestError, RowError, quoted
from demur.inputs import variations
from demur.inputs.kind import Cells, InputKind, Run, TensorSpec, ValueTable
from demur.inputs.own_novelty import FittedInputNovelty, InputNovelty
from demur.inputs.sequence_cell import steps_by_name
from demur.inputs.sequence_novelty import SequenceNovelty, explanation
from demur.inputs.steps import StepReader, StepsError, as_text, at_step, from_text, length_of
from demur.inputs.usual_steps import UsualSteps, fit_scales, fit_usual_steps

LENGTHS = "lengths"  # names a tensor or an array that says where padded sequences end

_RUN_STEPS = 2**15  # with their padding
_VALUE_BYTES = 48  # as it is read, checked and written out for a journal
_DIGEST_BYTES = 8
_MADE_UP_LENGTHS = (1, 1, 1, 1, 0.5, 0.75)  # as shares of a usual one
_SURVEYED_ROWS = 4000


class SequenceInput(InputKind):
    """A row is a list of steps, alone or under the input's name."""

    name = noun = "sequence"
    rows_vary = True
    reads_slowly = True  # since a few bytes of steps by name may stand for many gaps

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.input, *others = schema.inputs
        if others or not schema.steps or self.input.shape[1:] != (len(schema.steps.channels),):
            raise BundleError("A sequence needs one input, of steps by named channels.")
        self.settings = schema.steps
        self.channels = schema.steps.channels
        self._reader = StepReader(
            self.channels, self.settings.sequence_column, self.settings.step_column
        )
        self._may_have_gaps = np.isin(self.channels, self.settings.gaps)
        self._summaries = [
            *self.channels,  # each stands for its mean
            *(f"{name} (share measured)" for name in self.channels if name in self.settings.gaps),
            "length in steps",
        ]
        self.width = len(self._summaries)
        self.cell_types = {self.input.name: str}

    @classmethod
    def takes(cls, schema: Schema) -> bool:
        return schema.steps is not None

    def sequences(self, batch: Batch) -> Array:
        """Returns the column of a batch's rows."""
        return batch.columns[self.input.name]

    def batch_of(self, sequences: Sequence[Array], faults: Faults | None = None) -> Batch:
        """Makes a batch from arrays of (steps, channels), with no copy."""
        return Batch({self.input.name: as_column(sequences)}, len(sequences), faults=faults)

    # Reading

    def _read_columns(
        self, rows: Sequence[Any], first: int, faults: Faults | None
    ) -> dict[str, Array]:
        sequences = []
        for place, row in enumerate(rows):
            try:
                sequences.append(self._reader.read(self._bare(row)))
            except StepsError as error:
                fault = self._row_error(first + place, error)
                if faults is None:
                    raise fault from None
                faults[place] = fault.feature
                sequences.append(np.zeros((1, len(self.channels))))
        return {self.input.name: as_column(sequences)}

    def _bare(self, row: Any) -> Any:
        if isinstance(row, Mapping) and row.keys() == {self.input.name}:
            return row[self.input.name]
        return row

    def _row_error(self, row: int, error: StepsError) -> RowError:
        return RowError(f"Row {row}: {error}.", row=row, feature=error.channel or self.input.name)

    def read_numbers(self, rows: object, *, forgiving: bool = False) -> Batch | None:
        if is_numbers(rows) and rows.shape[2:] == (len(self.channels),):
            return self.batch_of(list(rows), {} if forgiving else None)
        return None

    def rows_from_python(self, rows: Any) -> list[Any]:
        """Leaves each sequence in its own form, since an array is read much faster than a list."""
        if isinstance(rows, Mapping) and rows.keys() == {self.input.name}:
            rows = rows[self.input.name]
        return list(rows) if isinstance(rows, list | tuple) else as_instances(rows)

    def tensor_specs(self) -> list[TensorSpec]:
        return [TensorSpec(name=self.input.name, dtype="float32", shape=(-1, len(self.channels)))]

    def read_tensors(self, tensors: Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        """Takes one tensor of steps, and where they are padded at the end, one of lengths."""
        others = [tensor for name, tensor in tensors.items() if name != LENGTHS]
        padded = others.pop() if others else None
        if others or not is_numbers(padded) or padded.shape[2:] != (len(self.channels),):
            raise RequestError(
                f"The model takes the input {quoted(self.input.name)}, as numbers of shape "
                f"[rows, steps, {len(self.channels)}]. If the rows differ in length, pad them at "
                f"the end, and add the input {quoted(LENGTHS)}.",
                feature=self.input.name,
            )
        if LENGTHS not in tensors:
            return self.read(list(padded), forgiving=forgiving)
        try:
            return self.read(unpadded(padded, tensors[LENGTHS]), forgiving=forgiving)
        except StepsError as error:
            raise RequestError(f"The input {error}.", feature=LENGTHS) from None

    def weigh(self, rows: Sequence[Any]) -> int:
        steps = sum(length_of(self._bare(row)) for row in rows)
        return _VALUE_BYTES * steps * len(self.channels)

    def weigh_tensors(self, tensors: Mapping[str, Array]) -> int:
        return _VALUE_BYTES * sum(tensor.size for tensor in tensors.values())

    # Checking values

    def check(self, batch: Batch) -> None:
        """Allows gaps only where export found that the members handle them: an LSTM hides NaN."""
        steps = StackedSteps.of(self.sequences(batch))
        is_wrong = np.isinf(steps.values) | (np.isnan(steps.values) & ~self._may_have_gaps)
        is_bad = self.wrong_lengths(batch) | steps.reduce(np.logical_or, is_wrong).any(axis=1)
        if is_bad.any():
            row = int(is_bad.argmax())
            problem = self._problem_of(self.sequences(batch)[row], is_wrong[steps.owners == row])
            raise self._row_error(row, problem)

    def _problem_of(self, steps: Array, is_wrong: Bools) -> StepsError:
        fewest, most = self.settings.fewest, self.settings.most
        if not fewest <= len(steps) <= most:
            return StepsError(
                f"it has {len(steps):,} step(s), and the model takes from {fewest:,} to {most:,}"
            )
        step, column = np.argwhere(is_wrong)[0].tolist()
        channel, value = self.channels[column], steps[step, column]
        if np.isnan(value):
            problem = "is missing, and that channel had no gaps in training. Send a number"
        elif np.isinf(value):
            problem = f"is not finite ({value}). Send a number"
        else:
            problem = f"is {value:g}, too large for float32"
        return StepsError(f"{at_step(quoted(channel), step)} {problem}", channel)

    def wrong_lengths(self, batch: Batch) -> Bools:
        lengths = lengths_of(self.sequences(batch))
        return (lengths < self.settings.fewest) | (lengths > self.settings.most)

    def unfilled_gaps(self, batch: Batch) -> Bools:
        steps = StackedSteps.of(self.sequences(batch))
        has_gaps = steps.reduce(np.logical_or, np.isnan(steps.values))
        unfilled = np.zeros((batch.row_count, self.width), bool)
        unfilled[:, : len(self.channels)] = has_gaps & ~self._may_have_gaps
        return unfilled

    # Summaries

    def flat(self, batch: Batch) -> Floats:
        """Gives each channel's mean, the share of steps that have it, and the length."""
        steps = StackedSteps.of(self.sequences(batch))
        shares = steps.counts(steps.values[:, self._may_have_gaps]) / steps.lengths[:, None]
        return np.column_stack([steps.means(steps.values), shares, steps.lengths])

    def feature_name(self, column: int) -> str:
        return self._summaries[column]

    def identities(self, batch: Batch) -> Floats:
        """Adds to the summary a digest of every value, in digits of 0 to 15.

        Training rows are recognised by their most varied columns. So those are still the means,
        which a file that was saved with fewer decimals hardly changes.
        """
        digests = b"".join(map(_digest, self.sequences(batch)))
        octets = np.frombuffer(digests, np.uint8).reshape(batch.row_count, -1)
        return np.hstack([self.flat(batch), octets >> 4, octets & 15])

    # For the members

    def runs(self, batch: Batch, *, may_pad: bool = True) -> list[Run]:
        sequences = self.sequences(batch)
        padded = may_pad and self.settings.padded
        groups = like_lengths(lengths_of(sequences), _RUN_STEPS, padded=padded)
        return [Run(places, self._padded(sequences[places])) for places in groups]

    def tensors(self, batch: Batch) -> list[Array]:
        return self._padded(self.sequences(batch))

    def _padded(self, sequences: Array) -> list[Array]:
        lengths = lengths_of(sequences)
        assert self.settings.padded or not np.ptp(lengths), "these members would read padding"
        tensor = padded_at_end(sequences, 0, np.float32)
        return [tensor, lengths] if self.settings.padded else [tensor]

    # For compression

    def varied(self, batch: Batch, random: np.random.Generator) -> Batch:
        sequences, fewest = self.sequences(batch), self.settings.fewest
        spreads = variations.spreads_of(StackedSteps.of(sequences).values)
        varied = [variations.varied_steps(steps, spreads, fewest, random) for steps in sequences]
        return Batch({self.input.name: as_column(varied)}, batch.row_count)

    def spoilt(self, batch: Batch, random: np.random.Generator) -> Batch:
        spoilt = [variations.spoilt_steps(steps, random) for steps in self.sequences(batch)]
        return Batch({self.input.name: as_column(spoilt)}, batch.row_count)

    # For export and for novelty

    def fit_own_novelty(self, batches: Iterable[Batch]) -> FittedInputNovelty:
        sequences = (steps for batch in batches for steps in self.sequences(batch))
        usual, novelties = fit_usual_steps(StackedSteps.of(sequences))
        return FittedInputNovelty(
            arrays=usual.arrays(),
            novelties=novelties,
            blind_spot="Novelty will check only each channel's own values, and the length.",
        )

    def own_novelty(self, arrays: Mapping[str, Array]) -> InputNovelty:
        return SequenceNovelty(self.input.name, self.channels, UsualSteps(**arrays))

    def made_up_batch(self, random: np.random.Generator, training: Batch | None) -> Batch:
        """Makes sequences of a few lengths, from noise about each channel's usual value."""
        settings, width = self.settings, len(self.channels)
        middles, spreads, are_whole = (
            np.full(width, 0.5),
            np.full(width, 0.2),
            np.zeros(width, bool),
        )
        if training:
            steps = StackedSteps.of(self.sequences(training)[:_SURVEYED_ROWS])
            scales = fit_scales(steps)
            middles = scales.middles
            spreads = np.where(scales.are_amounts, np.fmin(scales.spreads, middles), scales.spreads)
            # Members may look up a channel of whole numbers.
            are_whole[:] = ~(steps.values % 1 > 0).any(axis=0)
        sequences = []
        for share in _MADE_UP_LENGTHS:
            length = np.clip(round(share * self.input.shape[0]), settings.fewest, settings.most)
            values = middles + spreads * random.uniform(-0.25, 0.25, (length, width))
            decimals = 3 - np.floor(np.log10(np.where(spreads > 0, spreads, 1))).astype(int)
            by_channel = map(np.round, values.T, np.where(are_whole, 0, decimals))
            sequences.append(np.column_stack(list(by_channel)))
        sequences[-1][1::2, self._may_have_gaps] = np.nan
        return self.batch_of(sequences)

    def value_table(self, batch: Batch) -> ValueTable:
        """Gives a line for each step, and a column for each channel."""
        steps = StackedSteps.of(self.sequences(batch))
        schema = Schema(
            inputs=(Input(name=self.input.name, dtype="float32", shape=(len(self.channels),)),),
            features=self.channels,
            imputation=dict.fromkeys(self.settings.gaps, 0.0),
        )

        def as_columns(values: Floats) -> dict[str, Array]:
            return self.batch_of(np.split(values, steps.starts[1:])).columns

        return ValueTable(schema, steps.values, without_gaps(steps.values), as_columns)

    # Words

    def explain_novelty(self, reason: Reason) -> str:
        return explanation(reason, self.channels)

    def described(self) -> Iterator[tuple[str, str]]:
        settings = self.settings
        yield "channels", ", ".join(self.channels)
        yield "steps", f"from {settings.fewest:,} to {settings.most:,} in a sequence"
        if len(settings.gaps) == len(self.channels):
            yield "gaps", "in any channel"
        else:
            yield "gaps", f"in {', '.join(settings.gaps) or 'no channel'}"
        if settings.sequence_column:
            yield "long table", f"by {settings.sequence_column}, in order of {settings.step_column}"

    # For a shadow

    def takes_batches_of(self, other: InputKind) -> bool:
        return isinstance(other, SequenceInput) and set(other.channels) == set(self.channels)

    def from_other_version(self, batch: Batch, other: InputKind) -> Batch:
        assert isinstance(other, SequenceInput)
        order = list(map(other.channels.index, self.channels))
        converted = self.batch_of([steps[:, order] for steps in other.sequences(batch)])
        converted.contexts = batch.contexts
        return converted

    # For the journal and for reviewers

    def cells(self, batch: Batch) -> list[Cells]:
        return [[as_text(steps, self.channels)] for steps in self.sequences(batch)]

    def from_cells(self, table: list[Cells]) -> Batch:
        return self.read([cell and from_text(cell) for (cell,) in table], forgiving=True)

    def cells_for_reviewer(self, cells: Cells) -> dict[str, Any]:
        return {self.input.name: self.as_instance(cells)} if cells else {}

    def as_instance(self, cells: Cells) -> Any:
        """Names each value, and leaves the gaps out."""
        return [
            {name: value for name, value in step.items() if value is not None}
            for step in steps_by_name(cells[0], self.channels)
        ]


def unpadded(padded: Array, lengths: Array) -> list[Array]:
    """Cuts each row of (rows, steps, ...) to its length, with no copy."""
    most = padded.shape[1]
    counts = lengths.ravel()
    are_whole = is_numbers(counts) and (counts == np.rint(counts)).all()
    if not (are_whole and len(counts) == len(padded) and 0 <= counts.min() <= counts.max() <= most):
        raise StepsError(
            f"{quoted(LENGTHS)} must give each row's real steps, which are 1 to {most}"
        )
    return [row[: int(length)] for row, length in zip(padded, counts, strict=True)]


def _digest(steps: Array) -> bytes:
    # Adding 0 makes -0 into 0, and NaN has many spellings too.
    with np.errstate(over="ignore"):
        values = np.where(np.isnan(steps), np.inf, steps).astype(np.float32, "C") + np.float32(0)
    return hashlib.blake2b(values.tobytes(), digest_size=_DIGEST_BYTES).digest()
