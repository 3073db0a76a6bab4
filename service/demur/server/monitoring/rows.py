"""The metrics of a version's rows, updated a batch at a time."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from demur.arrays import Floats
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import DECISIONS, SIGNALS
from demur.pipeline.lone_row import LoneRow
from demur.pipeline.maths.decompose import Regression
from demur.pipeline.predictor import Assessment
from demur.server.monitoring.counters import SECONDS, Ledger, Series, one_by_one

Labels = tuple[tuple[str, str], ...]

# Every signal is counted on this grid, and a scrape shows the part around the model's own scale.
_GRID = tuple(float(f"{m}e{power}") for power in range(-15, 16) for m in (1, 1.5, 2, 3, 5, 7))
_SIZES = tuple(float(2**power) for power in range(15))
_REASONS = (*SIGNALS, "invalid-output", "no-gate", "breaker")
_INVALID, _NO_GATE, _BREAKER = range(len(SIGNALS), len(_REASONS))
_TINY = np.finfo(np.float64).tiny


class RowMetrics:
    """With a journal, decisions are counted once they are stored: the breaker may change them."""

    def __init__(self, ledger: Ledger, ensemble: Ensemble, counts_decisions: bool) -> None:
        labels = (("model", ensemble.name), ("version", ensemble.version))

        def counters(name: str, text: str, label: str, values: Iterable[object]) -> Floats:
            return ledger.block([Series(name, text, (*labels, (label, str(it)))) for it in values])

        members = range(ensemble.engine.members)
        decisions = counters("demur_decisions", "Rows by decision.", "decision", DECISIONS)
        reasons = counters("demur_reasons", "Rows by each reason given.", "reason", _REASONS)
        self._strays = counters(
            "demur_strays", "Rows by who is furthest from the mean.", "member", members
        )
        shares = counters(
            "demur_variance_share",
            "The sum of rows' shares of variance.",
            "part",
            ("aleatoric", "epistemic"),
        )
        signals = _signal_series(ensemble, labels)
        self._signals, self._size = ledger.block(signals), signals[0].cells
        self._starts = np.arange(len(signals))[:, None] * self._size
        self._sums = self._signals[self._size - 1 :: self._size]
        self._grid, self._targets = np.array(_GRID), len(ensemble.manifest.targets)
        sizes = Series("demur_batch_rows", "Rows that ran together.", labels, _SIZES)
        waits = Series("demur_queue_wait_seconds", "Of a batch's oldest request.", labels, SECONDS)
        self._sizes, self._waits = (one_by_one(ledger.block([it])) for it in (sizes, waits))
        self._decisions, self._reasons, self._shares = map(one_by_one, (decisions, reasons, shares))
        self._signal_cells, self._stray_cells = one_by_one(self._signals), one_by_one(self._strays)
        self._counts_decisions, self._gated = counts_decisions, ensemble.assessor.gate.is_set

    def observe(self, seen: Assessment | LoneRow, waited: float) -> None:
        rows, sizes, waits = len(seen.rows), self._sizes, self._waits
        sizes[bisect_left(_SIZES, rows)] += 1
        sizes[-1] += rows
        waits[bisect_left(SECONDS, waited)] += 1
        waits[-1] += waited
        if isinstance(seen, LoneRow):
            self._observe_one(seen)
        else:
            self._observe_signals(seen)
            self._observe_members(seen)

    def decided(self, counts: Sequence[int], by_breaker: int = 0) -> None:
        for decision, count in enumerate(counts):
            self._decisions[decision] += count
        self._reasons[_BREAKER] += by_breaker

    def _observe_signals(self, seen: Assessment) -> None:
        signals, levels, targets = seen.signals.T, seen.verdict.levels.T, self._targets
        if self._counts_decisions:
            self.decided(np.bincount(seen.verdict.decisions).tolist())
        # NaN sorts last, so that an invalid row counts as beyond every edge.
        cells = self._grid.searchsorted(signals) + self._starts
        self._signals += np.bincount(cells.ravel(), minlength=len(self._signals))
        sums, invalid = np.add.reduce(signals, 1), 0
        if not math.isfinite(sum(sums.tolist())):
            sums = np.add.reduce(signals, 1, where=np.isfinite(signals))
            invalid = int((~seen.valid).sum())
        self._sums += sums
        if targets > 1:
            levels = np.maximum.reduceat(levels, range(0, len(levels), targets))
        for at, fired in enumerate(map(np.count_nonzero, levels)):
            self._reasons[at] += fired - invalid * (at < 2)
        self._reasons[_INVALID] += invalid
        self._reasons[_NO_GATE] += len(seen.rows) * (not self._gated)

    def _observe_members(self, seen: Assessment) -> None:
        it = seen.estimate
        strays, epistemic, total = it.strays, it.epistemic, it.total
        if not math.isfinite(np.vdot(total, total)):
            valid = seen.valid
            strays, epistemic, total = strays[:, valid], epistemic[valid], total[valid]
        if strays.shape[2] == 1:
            distances = strays[..., 0]
        else:  # targets differ in scale, and classes don't
            distances = (strays / (total + _TINY) if isinstance(it, Regression) else strays).sum(
                axis=2
            )
        self._strays += np.bincount(distances.argmax(axis=0), minlength=len(self._strays))
        share = float(np.add.reduce(epistemic / (total + _TINY), None)) / self._targets
        self._shares[0] += len(total) - share
        self._shares[1] += share

    def _observe_one(self, row: LoneRow) -> None:
        self._decisions[row.decision] += self._counts_decisions
        cells, size, start = self._signal_cells, self._size, 0
        for value in row.signals:
            cells[start + bisect_left(_GRID, value)] += 1
            start += size
            cells[start - 1] += value if value < math.inf else 0
        if row.decision:
            for at, level in enumerate(row.levels):
                self._reasons[at] += level > 0
        self._stray_cells[row.strays.index(max(row.strays))] += 1
        share = row.epistemic_share
        self._shares[0] += 1 - share
        self._shares[1] += share


def _signal_series(ensemble: Ensemble, labels: Labels) -> list[Series]:
    gate, several = ensemble.assessor.gate, len(ensemble.manifest.targets) > 1
    series = []
    for column, (signal, target) in enumerate(gate.columns):
        thresholds = [gate.threshold(level, column) for level in (1, 2, 3)]
        scales = [value for value in thresholds if value] or [ensemble.typical_signals[column]]
        named = (("signal", signal), *([("target", target)] if target and several else []))
        series.append(
            Series(
                "demur_signal",
                "Each row's disagreement, risk and novelty.",
                (*labels, *named),
                _GRID,
                (min(scales) / 100, max(scales) * 100),
            )
        )
    return series
