"""Turns one sequence, in any form that callers write it, into an array of (steps, channels)."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np

from demur.arrays import Array, Floats
from demur.core.instances import frame_columns, is_gap
from demur.errors import listed, quoted

_LISTS = (list, tuple)
_PLAIN = {float, int, type(None)}
_NUMBERS = (int, float, np.integer, np.floating)


class StepsError(Exception):
    """A sequence can't be read. The message follows the row's name and a colon."""

    def __init__(self, problem: str, channel: str | None = None) -> None:
        super().__init__(problem)
        self.channel = channel


def at_step(channel: str, step: int) -> str:
    """Names one value of a sequence, as errors and reasons do. Steps count from 0."""
    return f"{channel} at step {step}"


def from_text(text: str) -> Any:
    """Reads a sequence that stands in one cell of a table or of the journal, as JSON."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise StepsError(f"{quoted(text)} is no sequence in JSON") from None


def as_text(steps: Array, channels: Sequence[str]) -> str:
    """Writes a sequence by channel, in one text whatever order a version has them in."""
    by_channel = dict(zip(channels, steps.T.astype(np.float64).tolist(), strict=True))
    return msgspec.json.encode(by_channel, order="sorted").decode()


def length_of(row: Any) -> int:
    """Counts a sequence's steps, without reading them. What is no sequence has none."""
    if isinstance(row, Mapping):
        return max((len(values) for values in row.values() if isinstance(values, list)), default=0)
    return len(row) if isinstance(row, list) else 0


class StepReader:
    """Reads sequences of these channels. Only their form and their types are checked here.

    Values by name may come with the two columns of a long table, as its lines would.
    """

    def __init__(
        self,
        channels: Sequence[str],
        sequence_column: str | None = None,
        step_column: str | None = None,
    ) -> None:
        self._channels = channels
        self._sequence_column = sequence_column
        self._step_column = step_column
        self._known = {*channels, *filter(None, [sequence_column, step_column])}

    def read(self, row: Any) -> Array:
        """Takes a list of steps, an array, or each channel's values by name, as in a frame."""
        steps = self._as_array(row)
        if not len(steps):
            raise StepsError("it is an empty sequence. Send at least one step")
        return steps

    def _as_array(self, row: Any) -> Array:
        if hasattr(row, "detach"):  # a tensor of PyTorch's
            row = row.detach().cpu().numpy()
        if isinstance(row, np.ndarray):
            if np.ma.is_masked(row) and row.dtype.kind in "fiub":
                row = row.astype(np.float64).filled(np.nan)  # type: ignore[attr-defined]
            if row.dtype.kind in "fiub" and row.shape[1:] == (len(self._channels),):
                return np.asarray(row)
            row = row.tolist()
        if isinstance(row, _LISTS):
            return self._numbers(self._by_step(row))
        by_channel = row if isinstance(row, Mapping) else frame_columns(row)
        if by_channel is None:
            raise StepsError(f"it is {quoted(row)}. Send a list of steps")
        return self._numbers(self._by_channel(by_channel))

    def _by_step(self, steps: Sequence[Any]) -> list[Any]:
        width = len(self._channels)
        if set(map(type, steps)) != {list} or set(map(len, steps)) != {width}:
            named = [step for step in steps if isinstance(step, Mapping)]
            self._require_one_in_order(
                ids=[step.get(self._sequence_column) for step in named],
                times=[step.get(self._step_column) for step in named],
            )
            steps = [self._step(step, number) for number, step in enumerate(steps)]
        return list(chain.from_iterable(steps))

    def _step(self, step: Any, number: int) -> Sequence[Any]:
        width = len(self._channels)
        if isinstance(step, Mapping):
            self._require_known(step, f"step {number}")
            return list(map(step.get, self._channels))
        if isinstance(step, np.ndarray):
            step = step.tolist()
        if isinstance(step, _LISTS):
            if len(step) == width:
                return step
            raise StepsError(
                f"step {number} has {len(step)} values, and the model takes {width} channel(s): "
                f"{listed(self._channels)}"
            )
        if width == 1:
            return [step]
        raise StepsError(
            f"step {number} is {quoted(step)}. A row is a list of steps, and a step is a list of "
            f"{width} values or an object by channel. For a single sequence, send [sequence]"
        )

    def _by_channel(self, given: Mapping[Any, Any]) -> list[Any]:
        self._require_known(given, "it")
        columns = {name: _as_values(name, values) for name, values in given.items()}
        lengths = {len(values) for values in columns.values()}
        if len(lengths) > 1:
            raise StepsError("its channels differ in length. Put null in each gap")
        self._require_one_in_order(
            ids=columns.get(self._sequence_column, ()), times=columns.get(self._step_column, ())
        )
        gaps = [None] * max(lengths, default=0)
        in_order = [columns.get(name, gaps) for name in self._channels]
        return list(chain.from_iterable(zip(*in_order, strict=True)))

    def _require_one_in_order(self, ids: Sequence[Any], times: Sequence[Any]) -> None:
        if len({str(given) for given in ids if not is_gap(given)}) > 1:
            column = self._sequence_column
            raise StepsError(f"its steps differ in {quoted(column)}. Send a row for each", column)
        try:
            given = [time for time in times if not is_gap(time)]
            is_in_order = all(earlier < later for earlier, later in pairwise(given))
        except TypeError:
            is_in_order = False
        if not is_in_order:
            column = self._step_column
            raise StepsError(f"{quoted(column)} must rise from each step to the next", column)

    def _require_known(self, given: Mapping[Any, Any], holder: str) -> None:
        if given.keys() <= self._known:
            return
        key = str(next(key for key in given if key not in self._known))
        raise StepsError(
            f"{holder} has the unknown key {quoted(key)}. The model's channels are "
            f"{listed(self._channels, 30)}",
            channel=key[:200],
        )

    def _numbers(self, values: list[Any]) -> Floats:
        if not set(map(type, values)) <= _PLAIN:
            values = [self._number(value, place) for place, value in enumerate(values)]
        try:
            return np.array(values, np.float64).reshape(-1, len(self._channels))
        except OverflowError:
            raise StepsError("a value is too large for float32") from None

    def _number(self, value: object, place: int) -> object:
        if is_gap(value):
            return None
        if isinstance(value, _NUMBERS) and type(value) is not bool:
            return value
        step, column = divmod(place, len(self._channels))
        channel = self._channels[column]
        raise StepsError(
            f"{at_step(quoted(channel), step)} is {quoted(value)}. Send a number, without quotes, "
            "or null for a gap",
            channel=channel,
        )


def _as_values(channel: str, values: Any) -> Sequence[Any]:
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    elif hasattr(values, "__len__") and hasattr(values, "dtype"):
        values = np.asanyarray(values).tolist()
    if not isinstance(values, _LISTS):
        raise StepsError(
            f"{quoted(channel)} has one value. A row is a list of steps, so for a single "
            "sequence, send [sequence], and for a long table, a frame for each sequence",
            channel=channel,
        )
    return values
