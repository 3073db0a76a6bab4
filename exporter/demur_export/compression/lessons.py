"""The rows on which a student is taught, with what the members say of each.

Members agree most on their own training rows, so those alone would teach a student that they always
do. Most of the rows are therefore new ones, and some are spoilt.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from demur.arrays import Array
from demur.core.batch import Batch
from demur.core.ragged import row_sizes
from demur.parts import in_parts
from demur.pipeline.predictor import Predictor

_MEMBERS_SECONDS = 90
_MOST_ROWS = 300_000
_MOST_VALUES = 2**26
_MOST_COPIES = 100  # of each row
_BLOCK_VALUES = 2**20
_BLOCKS_IN_A_ROUND = 8  # of which one is spoilt


@dataclass(frozen=True)
class Lessons:
    batches: list[Batch]
    outputs: Array  # the members', as (members, all the batches' rows, values)

    @classmethod
    def of(cls, members: Predictor, rows: Batch, random: np.random.Generator) -> Self:
        """Makes as many as the members answer in about a minute and a half, within some limits."""
        kind, values_each = members.input, math.ceil(row_sizes(rows).mean())
        count = min(
            _MOST_ROWS,
            _MOST_COPIES * rows.row_count,
            _MOST_VALUES // values_each,
            int(_MEMBERS_SECONDS / members.engine.row_seconds),
        )
        size = max(min(_BLOCK_VALUES // values_each, count // _BLOCKS_IN_A_ROUND), 2)
        real = random.permutation(rows.row_count)[: count // 3 + 1].tolist()
        batches = [rows.take(places) for places in in_parts(real, size)]
        for number in range(max((count - len(real)) // size, 1)):
            drawn = rows.take(random.integers(rows.row_count, size=size).tolist())
            make = kind.varied if number % _BLOCKS_IN_A_ROUND else kind.spoilt
            batches.append(kind.answerable(make(drawn, random)))
        batches = [batch for batch in batches if batch.row_count]
        return cls(batches, np.concatenate(list(map(members.outputs, batches)), axis=1))
