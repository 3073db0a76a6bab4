"""Two classes, told apart by cuts on the positive one's probability and not by the likeliest."""

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.manifest import Manifest
from demur.core.replies import REVIEW
from demur.core.subgroups import NONE, Numbers
from demur.heads.classification import Classification, Distribution
from demur.heads.task import Batch, Hold

BETWEEN_CUTS = "between-cuts"


class OperatingPoint(Classification):
    reasons = (BETWEEN_CUTS,)

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        assert manifest.positive is not None and manifest.cuts
        self.positive, self.has_quick_path = self.classes.index(manifest.positive), False
        cuts = [manifest.cuts, *(it.cuts or manifest.cuts for it in manifest.subgroups)]
        self._rule_out, self._rule_in = np.array([(it.rule_out, it.rule_in) for it in cuts]).T

    @classmethod
    def takes(cls, manifest: Manifest) -> bool:
        return manifest.positive is not None

    def estimate(self, outputs: Array, batch: Batch) -> Distribution:
        """Risk stays the chance that the label is wrong."""
        found = super().estimate(outputs, batch)
        labels = self.answers(found.mean, found.subgroups)
        found.risk = np.take_along_axis(found.mean, 1 - labels[:, None], axis=1)
        return found

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Ints:
        """A row that isn't ruled out is positive, even if it isn't ruled in."""
        ruled_out = mean[..., self.positive] < self._rule_out[subgroups]
        return np.where(ruled_out, 1 - self.positive, self.positive)

    def holds(self, estimate: Distribution) -> list[Hold]:
        chance, rule_in = estimate.mean[:, self.positive], self._rule_in[estimate.subgroups]
        flagged = self.answers(estimate.mean, estimate.subgroups) == self.positive
        return [Hold(BETWEEN_CUTS, REVIEW, flagged & (chance < rule_in), chance, rule_in)]
