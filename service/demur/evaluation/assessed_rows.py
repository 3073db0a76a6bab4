"""Labelled rows together with what the model said of them, which every measurement starts from."""

from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Array
from demur.bundle.manifest import Manifest
from demur.core.maths.intervals import Intervals
from demur.core.words import Words
from demur.errors import DataError
from demur.files.labelled import Labelled
from demur.heads.estimate import Estimate
from demur.heads.scoring import Scoring
from demur.holdout import in_blocks
from demur.pipeline.predictor import Assessment, Predictor


@dataclass(frozen=True, kw_only=True)
class AssessedRows:
    """Labelled rows, with the model's estimate, signals and decision for each."""

    predictor: Predictor
    data: Labelled
    assessment: Assessment
    intervals: Intervals  # knows which of these rows depend on each other
    members_alone: Assessment | None = None  # where a student answered some of the rows

    @property
    def manifest(self) -> Manifest:
        return self.predictor.manifest

    @property
    def words(self) -> Words:
        return Words(self.manifest.words)

    @property
    def scoring(self) -> Scoring:
        return self.predictor.scoring

    @property
    def estimate(self) -> Estimate:
        return self.assessment.estimate

    @property
    def of_members(self) -> Assessment:
        """What the members say, for figures about them. A student's stand-ins are no members."""
        return self.members_alone or self.assessment

    @property
    def truth(self) -> Array:
        return self.data.truth

    @property
    def decisions(self) -> Array:
        """Each row's decision, as a position in `DECISIONS`."""
        return self.assessment.gate_result.decisions

    def wrong(self) -> Array | None:
        """Marks the rows whose answer is an error. It is None if nothing says what an error is."""
        return self.predictor.rule.errors(self.estimate, self.truth)

    def only_valid(self, outputs: Array) -> "AssessedRows":
        """Leaves out the rows with an invalid output. `outputs` are the members' for all rows."""
        valid = self.estimate.valid
        if not valid.any():
            raise DataError(f"The members give invalid outputs for every row of {self.data.name}.")
        intervals = self.intervals.take(np.flatnonzero(valid))
        if valid.all():
            return replace(self, intervals=intervals)
        data = self.data.take(valid)
        by_member = bool(len(self.estimate.members))
        assessment = in_blocks.assess(self.predictor, data, outputs[:, valid], by_member=by_member)
        return replace(self, data=data, assessment=assessment, intervals=intervals)
