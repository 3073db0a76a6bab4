"""Finds each row's subgroup. They are numbered from 1, and 0 stands for none."""

from typing import Protocol, TypeAlias

import numpy as np

from demur.arrays import Ints
from demur.core.context import Contexts, key_in, key_of
from demur.core.names import other_spelling
from demur.core.records import Subgroup

# Indexes a table that has a line for each subgroup, to give a line for each row or one for all.
Numbers: TypeAlias = Ints | slice
NONE: Numbers = slice(1)

FEWEST_IN_A_SUBGROUP = 30  # independent rows. Quantiles of fewer are no thresholds.


class Subgrouped(Protocol):
    """A manifest or a calibration, as far as it names subgroups."""

    @property
    def by(self) -> str | None: ...

    @property
    def subgroups(self) -> tuple[Subgroup, ...]: ...


class Subgroups:
    """Numbers a bundle's subgroups, and looks them up by any spelling of their names."""

    def __init__(self, manifest: Subgrouped) -> None:
        self.column = manifest.by
        self.names = [None, *(subgroup.name for subgroup in manifest.subgroups)]
        self._numbers = {key_of(name): number for number, name in enumerate(self.names) if name}
        for key, number in list(self._numbers.items()):
            self._numbers.setdefault(other_spelling(key) or key, number)

    def number(self, name: str) -> int:
        """Returns the number of the subgroup with this name, or 0."""
        return self._numbers.get(key_of(name), 0)

    def of(self, contexts: Contexts, rows: int) -> Ints:
        """Returns the number of each row's subgroup, from the rows' contexts."""
        if not (self.column and contexts):
            return np.zeros(rows, int)
        keys = (key_in(context, self.column) for context in contexts)
        return np.array([self._numbers.get(key, 0) for key in keys])
