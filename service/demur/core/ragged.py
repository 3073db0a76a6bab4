"""Columns whose rows are arrays of unlike lengths."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.core.batch import Batch

_VALUES_AT_ONCE = 2**16
_MOST_PADDED = 1.25  # times a row's own length
_FREE_PADDING = 4  # steps, which cost less than another run would


def as_column(rows: Sequence[Any]) -> Array:
    """Returns an array of objects. `np.array` would stack rows that happen to be of one length."""
    return np.fromiter(rows, object, len(rows))


def lengths_of(rows: Sequence[Array] | Array) -> Ints:
    """Counts each row's steps."""
    return np.fromiter(map(len, rows), np.int64, len(rows))


def padded_at_end(rows: Sequence[Array] | Array, fill: float, dtype: type) -> Array:
    """Stacks rows into one tensor that is as long as the longest."""
    lengths = lengths_of(rows)
    longest = lengths.max()
    tensor: Array = np.full((len(rows), longest, *rows[0].shape[1:]), fill, dtype)
    tensor[np.arange(longest) < lengths[:, None]] = np.concatenate(list(rows))
    return tensor


def like_lengths(lengths: Ints, most_steps: int, *, padded: bool) -> Iterator[Ints]:
    """Groups rows of one length, or of like lengths if they may be `padded`.

    A group of several rows has at most `most_steps`, with its padding.
    """
    order = lengths.argsort(kind="stable")
    ascending = lengths[order]
    start = 0
    while start < len(order):
        longest = ascending[start]
        if padded:
            longest = int(longest * _MOST_PADDED) + _FREE_PADDING
        alike = int(ascending.searchsorted(longest, "right"))
        stop = min(alike, start + max(most_steps // longest, 1))
        yield order[start:stop]
        start = stop


def without_gaps(steps: Floats) -> Floats:
    """Fills each channel's gaps with its other values in turn, which keeps their spread."""
    filled = steps.copy()
    for channel in filled.T:
        is_gap = np.isnan(channel)
        channel[is_gap] = np.resize(channel[~is_gap], is_gap.sum())
    return filled


def row_sizes(batch: Batch) -> Ints:
    """Counts each row's values, or for a text, its tokens."""
    sizes = np.zeros(batch.row_count, np.int64)
    for column in batch.columns.values():
        if column.dtype.hasobject:
            sizes += [row.size if isinstance(row, np.ndarray) else len(row) for row in column]
        else:
            sizes += math.prod(column.shape[1:])
    return sizes


@dataclass(frozen=True)
class StackedSteps:
    """The steps of many sequences, one after another. Each sequence has at least one."""

    values: Floats  # (steps, channels), with NaN for a gap
    lengths: Ints  # by sequence

    @classmethod
    def of(cls, sequences: Iterable[Array]) -> "StackedSteps":
        """Rounds the values as the members will, so that the type they came in changes nothing."""
        arrays = list(sequences)
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.concatenate(arrays, dtype=np.float32).astype(np.float64)
        return cls(values, lengths_of(arrays))

    @cached_property
    def starts(self) -> Ints:
        """The place of each sequence's first step."""
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @cached_property
    def owners(self) -> Ints:
        """The sequence to which each step belongs."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def reduce(self, operation: np.ufunc, by_step: Array) -> Array:
        """Combines each sequence's steps, as `np.add` or `np.fmax` does."""
        return operation.reduceat(by_step, self.starts, axis=0)

    def counts(self, by_step: Floats) -> Ints:
        """Counts each sequence's values that are no gaps."""
        counts: Ints = np.add.reduceat(~np.isnan(by_step), self.starts, axis=0, dtype=np.int64)
        return counts

    def means(self, by_step: Floats) -> Floats:
        """Averages each sequence's values. Where it has only gaps, the mean is NaN."""
        with np.errstate(invalid="ignore"):
            totals = self.reduce(np.add, np.where(np.isnan(by_step), 0, by_step))
            return totals / self.counts(by_step)


def stacked_in_parts(sequences: Array) -> Iterator[StackedSteps]:
    """Stacks a column's sequences a few at a time, so that work on them takes little memory."""
    ends = np.fromiter((steps.size for steps in sequences), np.int64, len(sequences)).cumsum()
    cuts = 1 + np.flatnonzero(np.diff(ends // _VALUES_AT_ONCE))
    return map(StackedSteps.of, np.split(sequences, cuts))
