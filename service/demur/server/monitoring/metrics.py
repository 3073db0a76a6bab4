"""Counts a version's requests as they end, and its rows a batch at a time."""

import logging
import math
import time
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from demur.core.answers import new_id
from demur.core.replies import (
    ABSTAIN,
    DECISIONS,
    INVALID_ROW,
    SILENT,
    STALE,
    STOPS,
    TRADE,
    Prediction,
)
from demur.errors import DemurError
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import INVALID_OUTPUT, NO_GATE, NO_PROMISE
from demur.pipeline.predictor import AnsweredBatch, SignalRows
from demur.server.monitoring.counters import Counters, one_by_one
from demur.server.monitoring.series import SECONDS, Series
from demur.signals import names_for

Labels = tuple[tuple[str, str], ...]

_STATUSES = (200, 400, 401, 403, 404, 405, 409, 413, 422, 500, 503, 504)
_CELL_OF_STATUS = {status: cell for cell, status in enumerate(_STATUSES)}
_FAILURES_LOGGED = 100  # in a second, so that the log doesn't deepen an overload

# Every signal is counted on this grid, and a scrape shows the part around the model's own scale.
_GRID = tuple(
    float(f"{digits}e{power}") for power in range(-15, 16) for digits in (1, 1.5, 2, 3, 5, 7)
)
_ABOUT_SIGNALS = "Each row's value of each signal that the gate watches."
_FEW_ROWS = 4  # up to so many, a loop costs less than numpy's calls
_BATCH_SIZES = tuple(float(2**power) for power in range(15))

log = logging.getLogger("demur.requests")


class RequestMetrics:
    """Counts and logs each request. An error's message may quote a value, so only its code is kept.

    A model that doesn't exist gets empty labels, so that callers can't make new ones.
    """

    def __init__(
        self, counters: Counters, logs_all: bool, model: str = "", version: str = ""
    ) -> None:
        labels = (("model", model), ("version", version))
        by_status = [
            Series("demur_requests", "Requests answered.", (*labels, ("status", str(status))))
            for status in _STATUSES
        ]
        about_duration = "From a request's arrival to its reply."
        duration = Series("demur_request_duration_seconds", about_duration, labels, edges=SECONDS)
        self._cells = one_by_one(counters.block([*by_status, duration]))
        self._labels = dict(labels)
        self._logs_all = logs_all
        self._second = 0
        self._failures_in_second = 0

    def answered(self, request_id: str, arrived: float) -> None:
        """Counts a request that got its reply."""
        seconds = self._count(200, arrived)
        if self._logs_all:
            self._log(logging.INFO, request_id, seconds, status=200)

    def failed(self, error: DemurError, arrived: float, request_id: str | None = None) -> None:
        """Counts an error, and gives it an id by which its caller can find it in the log."""
        seconds = self._count(error.status, arrived)
        error.request_id = request_id or new_id()
        second = int(arrived + seconds)
        if second != self._second:
            self._second = second
            self._failures_in_second = 0
        self._failures_in_second += 1
        if self._logs_all or self._failures_in_second <= _FAILURES_LOGGED:
            self._log(
                logging.WARNING, error.request_id, seconds, status=error.status, code=error.code
            )

    def _count(self, status: int, arrived: float) -> float:
        seconds = time.perf_counter() - arrived
        cells = self._cells
        cells[_CELL_OF_STATUS[status]] += 1
        cells[len(_STATUSES) + bisect_left(SECONDS, seconds)] += 1
        cells[-1] += seconds
        return seconds

    def _log(self, level: int, request_id: str, seconds: float, **outcome: object) -> None:
        fields = {"id": request_id, **self._labels, **outcome, "ms": round(1000 * seconds, 3)}
        log.log(level, "request", extra={"fields": fields})


class RowMetrics:
    """Counts decisions, reasons and signals. A histogram's cells are its buckets, then its sum.

    Where a stop may change decisions, `counts_decisions` is false, and they are counted after the
    stop and not with their batch.
    """

    def __init__(self, counters: Counters, ensemble: Ensemble, counts_decisions: bool) -> None:
        labels = (("model", ensemble.name), ("version", ensemble.version))

        def counter(
            name: str, about: str, label: str, values: Iterable[object]
        ) -> "memoryview[float]":
            series = [Series(name, about, (*labels, (label, str(value)))) for value in values]
            return one_by_one(counters.block(series))

        def histogram(name: str, about: str, edges: tuple[float, ...]) -> "memoryview[float]":
            return one_by_one(counters.block([Series(name, about, labels, edges)]))

        codes = (
            *names_for(ensemble.manifest),
            *ensemble.input.brief_reasons,
            *ensemble.head.brief_reasons,
            *ensemble.rule.reasons,
            *(INVALID_OUTPUT, NO_GATE, NO_PROMISE, INVALID_ROW),
            *STOPS,
        )
        self.counts_decisions = counts_decisions
        self._cell_of_code = {code: cell for cell, code in enumerate(codes)}
        self._decisions = counter("demur_decisions", "Rows by decision.", "decision", DECISIONS)
        self._reasons = counter("demur_reasons", "Rows by each reason given.", "reason", codes)
        self._strays = counter(
            "demur_strays",
            "Rows by who is furthest from the mean.",
            "member",
            range(ensemble.engine.members),
        )
        self._shares = counter(
            "demur_variance_share",
            "The sum of rows' shares of variance.",
            "part",
            ("aleatoric", "epistemic"),
        )
        if ensemble.manifest.student:
            by_student = Series("demur_student_rows", "Rows that the student answered.", labels)
            self._student_rows = one_by_one(counters.block([by_student]))
        self._signals = _SignalHistograms(counters, _signal_series(ensemble, labels))
        self._sizes = histogram("demur_batch_rows", "Rows that ran together.", _BATCH_SIZES)
        self._waits = histogram("demur_queue_wait_seconds", "Of a batch's oldest request.", SECONDS)

    def observe(self, answered: AnsweredBatch, waited_s: float) -> None:
        """Counts a batch, as the gate decided it."""
        rows = answered.batch.row_count
        self._sizes[bisect_left(_BATCH_SIZES, rows)] += 1
        self._sizes[-1] += rows
        self._waits[bisect_left(SECONDS, waited_s)] += 1
        self._waits[-1] += waited_s

        if answered.reason_codes:
            for code in set(answered.reason_codes):
                self._reasons[self._cell_of_code[code]] += answered.reason_codes.count(code)
            if self.counts_decisions:
                for decision in range(len(DECISIONS)):
                    self._decisions[decision] += answered.decisions.count(decision)
        elif self.counts_decisions:
            self._decisions[TRADE] += rows

        for member, count in answered.furthest.items():
            self._strays[member] += count
        valid_rows = sum(answered.furthest.values())
        if answered.student_rows:
            self._student_rows[0] += answered.student_rows
            valid_rows += answered.student_rows
        self._shares[0] += valid_rows - answered.epistemic_share
        self._shares[1] += answered.epistemic_share
        self._signals.observe(answered.signals)

    def count_bad_rows(self, count: int) -> None:
        """Counts rows that abstain without having joined a batch."""
        if self.counts_decisions:
            self._decisions[ABSTAIN] += count
        self._reasons[self._cell_of_code[INVALID_ROW]] += count

    def count_final(self, predictions: Sequence[Prediction], stale: int) -> None:
        """Counts a request's decisions once its stale rows have been held back."""
        decisions = [prediction.decision for prediction in predictions]
        self.count_decided(list(map(decisions.count, DECISIONS)), {STALE: stale})

    def count_silent(self, rows: int) -> None:
        """Counts the rows of a silent trial that has no journal to count them."""
        self._decisions[ABSTAIN] += rows
        self._reasons[self._cell_of_code[SILENT]] += rows

    def count_decided(self, by_decision: Sequence[int], by_stop: Mapping[str, int]) -> None:
        """Counts rows after the stops have had their say."""
        for decision, count in enumerate(by_decision):
            self._decisions[decision] += count
        for code, count in by_stop.items():
            self._reasons[self._cell_of_code[code]] += count


class _SignalHistograms:
    """A histogram for each of the gate's columns, one after another in one block of cells."""

    def __init__(self, counters: Counters, series: Sequence[Series]) -> None:
        self._cells_each = series[0].cells
        self._block = counters.block(series)
        self._cells = one_by_one(self._block)
        self._starts = np.arange(len(series))[:, None] * self._cells_each
        self._sums = self._block[self._cells_each - 1 :: self._cells_each]
        self._grid = np.array(_GRID)

    def observe(self, signals: SignalRows) -> None:
        """Counts each value. One that isn't finite lies beyond every edge, and adds to no sum."""
        if len(signals) > _FEW_ROWS:
            by_column = np.sort(np.asarray(signals).T)  # in order, they are found faster
            np.add.at(self._block, self._grid.searchsorted(by_column) + self._starts, 1.0)
            self._sums += np.add.reduce(by_column, 1, where=np.isfinite(by_column))
            return
        cells, size = self._cells, self._cells_each
        for row in signals:
            start = 0
            for value in row:
                if value < math.inf:
                    cells[start + bisect_left(_GRID, value)] += 1
                    cells[start + size - 1] += value
                else:
                    cells[start + len(_GRID)] += 1
                start += size


def _signal_series(ensemble: Ensemble, labels: Labels) -> list[Series]:
    """Shows each signal around its thresholds, or without any, around its usual values."""
    gate, usual = ensemble.gate, ensemble.sample_signals
    largest = np.where(np.isfinite(usual), usual, 0).max(axis=0).tolist()
    thresholds = gate.thresholds
    series = []
    for column, (signal, target) in enumerate(gate.columns):
        magnitude = 10.0 ** round(math.log10(largest[column] or 1))
        scales = [limit for limit in thresholds[column] if limit] or [magnitude]
        signal_labels = (*labels, ("signal", signal))
        if target and len(ensemble.manifest.targets) > 1:
            signal_labels += (("target", target),)
        shown = (min(scales) / 100, max(scales) * 100)
        series.append(
            Series("demur_signal", _ABOUT_SIGNALS, signal_labels, edges=_GRID, shown=shown)
        )
    return series
