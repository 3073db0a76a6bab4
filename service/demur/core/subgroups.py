"""Finds each row's subgroup. They are numbered from 1, and 0 stands for none."""

from typing import TypeAlias

import numpy as np

from demur.arrays import Ints
from demur.bundle.manifest import Manifest
from demur.core.context import Contexts, key_in, key_of
from demur.core.names import other_spelling

# Indexes a table that has a line for each subgroup, to give a line for each row or one for all.
Numbers: TypeAlias = Ints | slice
NONE: Numbers = slice(1)

FEWEST_IN_A_SUBGROUP = 30  # independent rows. Quantiles of fewer are no thresholds.


class Subgroups:
    def __init__(self, manifest: Manifest) -> None:
        self.column, self.names = manifest.by, [None, *(it.name for it in manifest.subgroups)]
        self._numbers = {key_of(name): at for at, name in enumerate(self.names) if name}
        for key, number in list(self._numbers.items()):
            self._numbers.setdefault(other_spelling(key) or key, number)

    def number(self, name: str) -> int:
        return self._numbers.get(key_of(name), 0)

    def of(self, contexts: Contexts, rows: int) -> Ints:
        if not (self.column and contexts):
            return np.zeros(rows, int)
        return np.array([self._numbers.get(key_in(it, self.column), 0) for it in contexts])
