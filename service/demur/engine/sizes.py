"""The few batch sizes that a GPU is given, chosen by timing them.

A new shape costs a GPU a search for kernels or a compilation, and memory that it never returns.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

from demur.arrays import Array

_MOST_ROWS, _MOST_VALUES = 4096, 2**22
LONGEST_S = 0.1  # a larger batch would gain little, and would keep other requests waiting
_WORTH_KEEPING = 0.8  # of the time of the next size up


def ladder(sample: Sequence[Array]) -> Iterator[int]:
    """1, 2, 4 and so on."""
    size, width = 1, sum(tensor[0].size for tensor in sample)
    while size == 1 or (size <= _MOST_ROWS and size * width <= _MOST_VALUES):
        yield size
        size *= 2


class Sizes:
    def __init__(self, seconds: Mapping[int, float]) -> None:
        self._seconds, self.kept = seconds, [max(seconds)]
        for size in sorted(seconds, reverse=True)[1:]:
            if size == 1 or seconds[size] <= _WORTH_KEEPING * seconds[self.kept[0]]:
                self.kept.insert(0, size)
        self.row_seconds = seconds[self.kept[-1]] / self.kept[-1]

    def cover(self, rows: int) -> list[int]:
        """The batches to run. Padding to the next size competes with filling smaller ones."""
        at = bisect_left(self.kept, rows)
        padded = self.kept[at : at + 1]
        if padded == [rows]:
            return padded
        count, rest = divmod(rows, size := self.kept[at - 1])
        filled = [size] * count + (self.cover(rest) if rest else [])
        return min(filter(None, [padded, filled]), key=self.seconds)

    def seconds(self, batches: Sequence[int]) -> float:
        return sum(self._seconds[size] for size in batches)
