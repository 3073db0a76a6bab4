"""Novelty: how unlike the training rows a row is, in its own values or in the members' features.

Neither is enough alone, so it is the larger of the two, which export has put on one scale.
"""

from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from demur.arrays import Floats, Ints
from demur.bundle.manifest import NOVELTY_FILE
from demur.bundle.store import Bundle
from demur.core.pieces import pieces
from demur.heads.task import Estimate, RowEstimate, average
from demur.inputs.picture import PictureInput
from demur.signals import close_looks
from demur.signals.appearance import Appearance, finding
from demur.signals.close_looks import Look, OneInput
from demur.signals.reference import Reference
from demur.signals.signal import Signal

UNFAMILIAR = "unfamiliar content"  # to the members, where the row's own values look usual

_ROUNDING = 1e-6


class Novelty(Signal):
    name, file, has_quick_path = "novelty", NOVELTY_FILE, True
    shares: ClassVar = {"human-review": 0.98, "abstain": 0.99}
    shares_under_promise: ClassVar = {"human-review": 0.99, "abstain": 0.99}

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        arrays, self._likeness = bundle.arrays(NOVELTY_FILE), bundle.manifest.likeness
        # For pictures, the threshold that the training rows would give under a promise.
        self.line = float(arrays.pop("line", np.inf))
        of_looks = {name: arrays.pop(name) for name in list(arrays) if "." in name}
        self._looks = close_looks.from_arrays(of_looks)
        self.reference = None if self.schema.image else Reference(**arrays)
        if self.schema.image:
            self._appearance, self._kind = Appearance(**arrays), PictureInput(self.schema)
        self._column_name = lru_cache(1024)(self.schema.column_name)

    def measure(self, rows: Floats, estimate: Estimate) -> Floats:
        found = self._of_values(rows)
        if (it := self._likeness) and estimate.likeness is not None:
            own = estimate.likeness.take(it.members, axis=0)
            # Features that are all 0 give no number, and are like nothing.
            likeness = average(np.where(own < np.inf, own, 0))
            found = np.maximum(found, it.least_novelty(1 - likeness))
        return found[:, None]

    def measure_one(self, row: Floats, estimate: RowEstimate) -> float:
        if self.reference and not self._looks:
            found = self.reference.distance_of_one(row)
        else:
            found = self._of_values(row).item()
        if it := self._likeness:
            likeness = sum([estimate.likeness[at] for at in it.members]) / len(it.members)
            found = max(found, it.least_novelty(1 - likeness))
        return found

    def blame(self, rows: Floats, fired: Ints | list[int], values: Any) -> list[str]:
        own = rows[fired]
        if not self.reference:
            # A finding is named if it is rare in itself, or gave the value.
            enough = np.minimum(values, 1) - _ROUNDING
            return [
                finding(*it) or UNFAMILIAR for it in zip(self._scores(own), enough, strict=True)
            ]
        names = list(map(self._column_name, self._blamed(self.reference, own).tolist()))
        if self._likeness and not self.schema.features:  # a table's reason always names a column
            inner = self._of_values(own) < np.multiply(values, 1 - _ROUNDING)
            return [UNFAMILIAR if it else name for it, name in zip(inner, names, strict=True)]
        return names

    def _of_values(self, rows: Floats) -> Floats:
        if self.reference:
            found = self.reference.distance(self.schema.filled(rows))
            for look in self._looks:
                found = np.fmax(found, look.novelty(self._seen_by(look, rows)))
            return found
        highest: Floats = self._scores(rows).max(axis=1, initial=0)
        return highest

    def _blamed(self, reference: Reference, rows: Floats) -> Ints:
        """For each row, the column that stands out in whichever measure is highest."""
        filled = self.schema.filled(rows)
        columns = reference.blame(filled)
        highest = reference.distance(filled) if self._looks else np.inf
        for look in self._looks:
            values = self._seen_by(look, rows)
            own = look.novelty(values)
            columns = np.where(own > highest, look.columns[look.blame(values)], columns)
            highest = np.fmax(highest, own)
        return columns

    def _seen_by(self, look: Look, rows: Floats) -> Floats:
        if self.reference and isinstance(look, OneInput):
            rows = self.reference.without_ids(self.schema.filled(rows))
        return rows[:, look.columns]

    def _scores(self, rows: Floats) -> Floats:
        parts = pieces(rows, rows.shape[1] // 32 + 1)
        return np.concatenate(
            [self._appearance.scores(self._kind.brightnesses(it)) for it in parts]
        )
