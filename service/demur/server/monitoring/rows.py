"""The metrics of a version's rows, updated a batch at a time."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from demur.core.replies import ABSTAIN, DECISIONS, STALE, STOPS, TRADE, Prediction
from demur.pipeline.answers import Answers
from demur.pipeline.bad_rows import INVALID_ROW
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import INVALID_OUTPUT, NO_GATE, NO_PROMISE
from demur.server.monitoring.counters import Counters, one_by_one
from demur.server.monitoring.series import SECONDS, Series
from demur.signals import names_for

Labels = tuple[tuple[str, str], ...]

# Every signal is counted on this grid, and a scrape shows the part around the model's own scale.
_GRID = tuple(float(f"{m}e{power}") for power in range(-15, 16) for m in (1, 1.5, 2, 3, 5, 7))
_ABOUT_SIGNALS = "Each row's disagreement, risk or loss_chance, and novelty."
_FEW_ROWS = 4  # up to so many, a loop costs less than numpy's calls
_SIZES = tuple(float(2**power) for power in range(15))


class RowMetrics:
    """Where a stop may change decisions, they are counted after it, and not with their batch."""

    def __init__(self, counters: Counters, ensemble: Ensemble, counts_decisions: bool) -> None:
        labels = (("model", ensemble.name), ("version", ensemble.version))

        def block(
            name: str, text: str, label: str, values: Iterable[object]
        ) -> "memoryview[float]":
            series = [Series(name, text, (*labels, (label, str(it)))) for it in values]
            return one_by_one(counters.block(series))

        own = (*names_for(ensemble.manifest), *ensemble.task.reasons)
        codes = (*own, INVALID_OUTPUT, NO_GATE, NO_PROMISE, INVALID_ROW, *STOPS)
        self._codes = {code: place for place, code in enumerate(codes)}
        members, parts = range(ensemble.engine.members), ("aleatoric", "epistemic")
        self._decisions = block("demur_decisions", "Rows by decision.", "decision", DECISIONS)
        self._reasons = block("demur_reasons", "Rows by each reason given.", "reason", codes)
        self._strays = block(
            "demur_strays", "Rows by who is furthest from the mean.", "member", members
        )
        self._shares = block(
            "demur_variance_share", "The sum of rows' shares of variance.", "part", parts
        )
        signals = _signal_series(ensemble, labels)
        self._signals, size = counters.block(signals), signals[0].cells
        self._starts = np.arange(len(signals))[:, None] * size
        self._sums = self._signals[size - 1 :: size]
        self._signal_cells, self._size = one_by_one(self._signals), size
        self._grid, self._counts_decisions = np.array(_GRID), counts_decisions
        sizes = Series("demur_batch_rows", "Rows that ran together.", labels, _SIZES)
        waits = Series("demur_queue_wait_seconds", "Of a batch's oldest request.", labels, SECONDS)
        self._sizes, self._waits = (one_by_one(counters.block([it])) for it in (sizes, waits))

    def observe(self, answers: Answers, waited: float) -> None:
        rows, sizes, waits = len(answers.rows), self._sizes, self._waits
        sizes[bisect_left(_SIZES, rows)] += 1
        sizes[-1] += rows
        waits[bisect_left(SECONDS, waited)] += 1
        waits[-1] += waited
        if not answers.codes:
            self._decisions[TRADE] += self._counts_decisions * rows
        else:
            for decision in range(len(DECISIONS) * self._counts_decisions):
                self._decisions[decision] += answers.decisions.count(decision)
            for code, count in Counter(answers.codes).items():
                self._reasons[self._codes[code]] += count
        for member, count in answers.furthest.items():
            self._strays[member] += count
        self._shares[0] += sum(answers.furthest.values()) - answers.epistemic_share
        self._shares[1] += answers.epistemic_share
        if rows > _FEW_ROWS:
            signals = np.asarray(answers.signals).T
            # NaN sorts last, so that an invalid row counts as beyond every edge.
            np.add.at(self._signals, self._grid.searchsorted(signals) + self._starts, 1.0)
            self._sums += np.add.reduce(signals, 1, where=np.isfinite(signals))
            return
        cells, size = self._signal_cells, self._size
        for signals_of_row in answers.signals:
            end = 0
            for value in signals_of_row:
                start, end, finite = end, end + size, value < math.inf
                cells[start + (bisect_left(_GRID, value) if finite else len(_GRID))] += 1
                cells[end - 1] += value if finite else 0

    def count_bad_rows(self, count: int) -> None:
        """They join no batch."""
        self._decisions[ABSTAIN] += self._counts_decisions * count
        self._reasons[self._codes[INVALID_ROW]] += count

    def count_final(self, predictions: Sequence[Prediction], stale: int) -> None:
        decided = [prediction.decision for prediction in predictions]
        self.decided(list(map(decided.count, DECISIONS)), {STALE: stale})

    def decided(self, counts: Sequence[int], stops: Mapping[str, int]) -> None:
        for decision, count in enumerate(counts):
            self._decisions[decision] += count
        for code, count in stops.items():
            self._reasons[self._codes[code]] += count


def _signal_series(ensemble: Ensemble, labels: Labels) -> list[Series]:
    gate, several = ensemble.gate, len(ensemble.manifest.targets) > 1
    usual = ensemble.sample_signals
    largest = np.where(np.isfinite(usual), usual, 0).max(axis=0).tolist()
    series = []
    for column, (signal, target) in enumerate(gate.columns):
        magnitude = 10.0 ** round(math.log10(largest[column] or 1))
        scales = [value for value in gate.thresholds[column] if value] or [magnitude]
        named = (("signal", signal), *([("target", target)] if target and several else []))
        shown = min(scales) / 100, max(scales) * 100
        series.append(Series("demur_signal", _ABOUT_SIGNALS, (*labels, *named), _GRID, shown))
    return series
