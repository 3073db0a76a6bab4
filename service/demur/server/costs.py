"""What a model's rows cost beyond its members, judged by the size of one row and its answer."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.bundle.manifest import Manifest
from demur.core.batch import Batch
from demur.core.ragged import row_sizes
from demur.pipeline.ensemble import Ensemble

_VALUE_BYTES = 16  # a float64, and the copy that reading or batching makes
_REASONS_BYTES = 300  # of JSON, which the sample's answer may lack
# An answer's objects, and its JSON in pieces, whole, and on its way to the journal and the socket.
_ANSWER_COPIES = 7
_STORED_COPIES = 4
_LEAST_S = 2e-6
_LEAST_DETAIL_S = 50e-6
_ANSWER_BYTE_S = 5e-9
_LINEAR_STRETCH = 16  # times the usual size, past which attention would take most of the time
_OUTCOME_BYTES = 4000
_MEAN_BYTES = 40
_OUTCOME_BODY_COPIES = 8
_SHORTEST_OUTCOME_BYTES = len('{"id":"a","value":1},')


class RowWeights:
    """Counts rows that vary in size as so many of the bundle's own, on which costs are measured."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._vary = ensemble.input.rows_vary
        self.usual_size = ensemble.input.width  # in values
        if self._vary:
            self.usual_size = max(int(row_sizes(ensemble.sample_batch).mean()), 1)

    def in_memory(self, batch: Batch) -> int:
        return math.ceil(self._stretches(batch).sum()) if self._vary else batch.row_count

    def in_time(self, batch: Batch) -> float:
        return float(self.each_in_time(batch).sum()) if self._vary else batch.row_count

    def each_in_time(self, batch: Batch) -> Floats:
        if not self._vary:
            return np.ones(batch.row_count)
        stretches = self._stretches(batch)
        return stretches * np.maximum(stretches / _LINEAR_STRETCH, 1)

    def _stretches(self, batch: Batch) -> Floats:
        return np.maximum(row_sizes(batch) / self.usual_size, 1.0)


@dataclass(frozen=True)
class RowCost:
    """The time and the memory that one row takes."""

    seconds: float  # with the members'
    bytes: int


@dataclass(frozen=True)
class RowCosts:
    """The cost of a row without detail, and with it."""

    plain: RowCost
    detailed: RowCost

    @classmethod
    def measured(cls, ensemble: Ensemble, stored: bool) -> "RowCosts":
        """Answers one of the bundle's own rows to find out. `stored` says there is a journal."""
        row = ensemble.sample_batch.take(slice(1))
        input_bytes = _VALUE_BYTES * RowWeights(ensemble).usual_size
        if stored:
            input_bytes += _STORED_COPIES * len(msgspec.json.encode(ensemble.input.cells(row)))

        def cost(detail: bool, least_s: float) -> RowCost:
            answer_bytes = len(
                msgspec.json.encode(ensemble.predict(row, detail=detail).predictions)
            )
            return RowCost(
                seconds=ensemble.engine.row_seconds + max(least_s, _ANSWER_BYTE_S * answer_bytes),
                bytes=input_bytes + _ANSWER_COPIES * (answer_bytes + _REASONS_BYTES),
            )

        return cls(plain=cost(False, _LEAST_S), detailed=cost(True, _LEAST_DETAIL_S))


def outcome_width(manifest: Manifest) -> int:
    """Counts the values in an outcome, or in the mean that it is judged against."""
    return max(len(manifest.targets), len(manifest.classes or ()))


def of_outcomes(body_bytes: int, most: int, width: int) -> int:
    """Returns the bytes that recording a body of at `most` so many outcomes may take."""
    count = min(body_bytes // _SHORTEST_OUTCOME_BYTES, most)
    return _OUTCOME_BODY_COPIES * body_bytes + count * (_OUTCOME_BYTES + _MEAN_BYTES * width)
