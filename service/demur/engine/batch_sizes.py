"""Chooses the few batch sizes that a GPU is given, from their timings.

A new shape costs a GPU a search for kernels or a compilation, and memory that it never returns.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

from demur.arrays import Array

LONGEST_BATCH_S = 0.1  # a larger batch would gain little, and would keep other requests waiting
_MOST_ROWS = 4096
_MOST_VALUES = 2**24  # enough for 64 pictures of 224 x 224
_WORTH_KEEPING = 0.8  # the most that a size may take, as a share of the next size's time


def candidate_sizes(sample: Sequence[Array]) -> Iterator[int]:
    """Yields 1, 2, 4 and so on, up to the largest batch that is worth timing."""
    values_per_row = sum(tensor[0].size for tensor in sample)
    size = 1
    while size == 1 or (size <= _MOST_ROWS and size * values_per_row <= _MOST_VALUES):
        yield size
        size *= 2


class BatchSizes:
    """Keeps the sizes that are clearly quicker than the next one up, and always size 1."""

    def __init__(self, seconds_by_size: Mapping[int, float]) -> None:
        self._seconds = seconds_by_size
        largest, *smaller = sorted(seconds_by_size, reverse=True)
        self.kept = [largest]  # in rising order
        for size in smaller:
            if size == 1 or self._seconds[size] <= _WORTH_KEEPING * self._seconds[self.kept[0]]:
                self.kept.insert(0, size)
        self.row_seconds = self._seconds[largest] / largest

    def cover(self, rows: int, most: int = _MOST_ROWS) -> list[int]:
        """Returns the sizes of the batches in which to run so many rows, none above `most`.

        It pads them to the next size up, or fills smaller batches, whichever is quicker.
        """
        sizes = [size for size in self.kept if size <= most]
        position = bisect_left(sizes, rows)
        padded = sizes[position : position + 1]  # empty beyond the largest size
        if padded == [rows]:
            return padded
        size_below = sizes[position - 1]
        count, rest = divmod(rows, size_below)
        filled = [size_below] * count
        if rest:
            filled += self.cover(rest, most)
        return min(padded, filled, key=self.seconds) if padded else filled

    def seconds(self, batches: Sequence[int]) -> float:
        """Returns the time that batches of these sizes take, one after another."""
        return sum(self._seconds[size] for size in batches)
