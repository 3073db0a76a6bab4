"""What a model's rows cost beyond its members, judged by the size of one row and its answer."""

from dataclasses import dataclass

import msgspec

from demur.bundle.manifest import Manifest
from demur.inputs.weights import RowWeights
from demur.pipeline.ensemble import Ensemble

_VALUE_BYTES = 16  # a float64, and the copy that reading or batching makes
_REASONS_BYTES = 300  # of JSON, which the sample's answer may lack
# An answer's objects, and its JSON in pieces, whole, and on its way to the journal and the socket.
_ANSWER_COPIES = 7
_STORED_COPIES = 4
_LEAST_S = 2e-6
_LEAST_DETAIL_S = 50e-6
_ANSWER_BYTE_S = 5e-9
_OUTCOME_BYTES = 4000
_MEAN_BYTES = 40
_OUTCOME_BODY_COPIES = 8
_SHORTEST_OUTCOME_BYTES = len('{"id":"a","value":1},')


@dataclass(frozen=True)
class RowCost:
    """The time and the memory that one row takes."""

    seconds: float  # with the members'
    bytes: int
    answer_bytes: int = 0  # the part of those that is for its answer


@dataclass(frozen=True)
class RowCosts:
    """The cost of a row without detail, and with it."""

    plain: RowCost
    detailed: RowCost

    @classmethod
    def measured(cls, ensemble: Ensemble, stored: bool) -> "RowCosts":
        """Answers one of the bundle's own rows to find out. `stored` says there is a journal."""
        row = ensemble.sample_batch.take(slice(1))
        input_bytes = _VALUE_BYTES * RowWeights(ensemble.input, ensemble.sample_batch).usual_size
        if stored:
            input_bytes += _STORED_COPIES * len(msgspec.json.encode(ensemble.input.cells(row)))

        def cost(detail: bool, least_s: float) -> RowCost:
            json_bytes = len(msgspec.json.encode(ensemble.predict(row, detail=detail).predictions))
            answer_bytes = _ANSWER_COPIES * (json_bytes + _REASONS_BYTES)
            return RowCost(
                seconds=ensemble.engine.row_seconds + max(least_s, _ANSWER_BYTE_S * json_bytes),
                bytes=input_bytes + answer_bytes,
                answer_bytes=answer_bytes,
            )

        return cls(plain=cost(False, _LEAST_S), detailed=cost(True, _LEAST_DETAIL_S))


def outcome_width(manifest: Manifest) -> int:
    """Counts the values in an outcome, or in the mean that it is judged against."""
    return max(len(manifest.targets), len(manifest.classes or ()))


def of_outcomes(body_bytes: int, most: int, width: int) -> int:
    """Returns the bytes that recording a body of at `most` so many outcomes may take."""
    count = min(body_bytes // _SHORTEST_OUTCOME_BYTES, most)
    return _OUTCOME_BODY_COPIES * body_bytes + count * (_OUTCOME_BYTES + _MEAN_BYTES * width)
