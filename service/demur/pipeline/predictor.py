"""From checked rows to arrays of means, variances, signals and decisions."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.manifest import NOVELTY_FILE
from demur.bundle.store import Bundle
from demur.engine.engine import Engine
from demur.pipeline.gate import Verdict
from demur.pipeline.maths import decompose, heads
from demur.pipeline.maths.conformal import GAUSSIAN_COVERAGE, GAUSSIAN_RADIUS
from demur.pipeline.maths.decompose import Classification, Regression
from demur.pipeline.signals.novelty import Reference

_ROUNDING = 1e-8  # keeps a label whose score ties with the limit in its set


@dataclass(slots=True)
class Assessment:
    rows: Floats
    estimate: Regression | Classification
    interval: tuple[Floats, Floats] | None  # both ends are (rows, targets)
    label_sets: Bools | None  # (rows, classes)
    signals: Floats  # (rows, the gate's columns)
    verdict: Verdict

    @property
    def valid(self) -> Bools:
        """Whether every member's output for the row made sense."""
        valid: Bools = np.isfinite(self.estimate.risk.sum(axis=1))
        return valid


class Assessor:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        manifest = self.manifest = bundle.manifest
        self.engine = engine
        self.novelty = (
            Reference(**bundle.arrays(NOVELTY_FILE)) if NOVELTY_FILE in bundle.files else None
        )
        self.gate = manifest.build_gate(self.novelty is not None)
        self._tensors, self._filled = manifest.input_schema.tensors, manifest.input_schema.filled
        self._head, self._classifies = manifest.head, manifest.head.classifies
        self._noise = np.array(manifest.noise_variance) if manifest.noise_variance else None
        self._scale = np.array(manifest.variance_scale) if manifest.variance_scale else None
        self.coverage = None if self._classifies else GAUSSIAN_COVERAGE
        self.interval_method = None if self._classifies else "gaussian"
        self.radius: Floats = np.array([GAUSSIAN_RADIUS])  # of an interval, over risk
        self.set_floors: Floats | None = None
        if calibration := manifest.calibration:
            self.coverage, self.interval_method = calibration.coverage, "conformal"
            self.radius = np.array(calibration.scores)
            self.set_floors = 1 - self.radius - _ROUNDING

    def assess(self, rows: Floats) -> Assessment:
        return self.judge(rows, self.outputs(rows))

    def outputs(self, rows: Floats) -> Array:
        """The members' raw outputs: (members, rows, values)."""
        return self.engine.run(self._tensors(rows))

    def estimate(self, outputs: Array) -> Regression | Classification:
        """Calibrates each member, then decomposes, so that the variances still add up."""
        if self._classifies:
            temperature = self.manifest.temperature
            return decompose.classification(heads.probabilities(self._head, outputs, temperature))
        means, variances = heads.means_and_variances(self._head, outputs, self._noise)
        if self._scale is not None:
            variances *= self._scale
        return decompose.regression(means, variances)

    def label_sets(self, estimate: Classification) -> Bools | None:
        return None if self.set_floors is None else estimate.mean >= self.set_floors

    # An invalid output is expected now and then: it becomes NaN, and then an abstention.
    @np.errstate(all="ignore")
    def judge(self, rows: Floats, outputs: Array) -> Assessment:
        estimate = self.estimate(outputs)
        risk, interval, sets = estimate.risk, None, None
        if isinstance(estimate, Regression):
            radius = self.radius * risk
            interval = estimate.mean - radius, estimate.mean + radius
        else:
            sets = self.label_sets(estimate)
        columns = [estimate.disagreement.T, risk.T]
        if self.novelty:
            columns.append(self.novelty.distance(self._filled(rows))[None])
        # Each signal lies in one piece, which numpy runs through several times faster.
        signals = np.concatenate(columns).T
        return Assessment(rows, estimate, interval, sets, signals, self.gate.decide(signals))
