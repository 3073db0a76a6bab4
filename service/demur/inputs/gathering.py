"""Collects all of a file's rows from its batches, in as little memory as their kind allows."""

import numpy as np

from demur.arrays import Floats
from demur.core.batch import Batch
from demur.inputs.kind import InputKind


class GatheredRows:
    """Keeps flat rows, and the rows themselves where the flat ones are only summaries."""

    def __init__(self, kind: InputKind) -> None:
        self._kind = kind
        # This grows in place, where joining the batches would hold every row twice.
        self._flat = bytearray()
        self._batches: list[Batch] = []

    def add(self, batch: Batch) -> None:
        self._flat += self._kind.flat(batch).astype(np.float64, copy=False).tobytes()
        if self._kind.rows_vary:
            self._batches.append(batch)

    def flat(self) -> Floats:
        """Returns the matrix of (rows, width). No batch can be added afterwards."""
        return np.frombuffer(self._flat).reshape(-1, self._kind.width)

    def whole(self) -> Batch | None:
        """Returns the rows, unless they can be made from the flat ones."""
        return self._kind.join(self._batches) if self._batches else None
