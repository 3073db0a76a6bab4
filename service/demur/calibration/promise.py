"""Finds the widest trade region whose error rate can be certified, or says what would help."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.calibration.dependence import Dependence
from demur.calibration.request import Request
from demur.core.maths import certify
from demur.core.maths.certify import Rate
from demur.core.maths.grouped import Groups
from demur.errors import UnprovenError
from demur.pipeline.thresholds import quantile

_CANDIDATES = 200
_BEARABLE = [it / 200 for it in range(1, 91)]  # a promise near a half is one that a coin keeps
_THIN = [it / 200 for it in range(1, 101)]  # but after costs, a coin loses more than half
_GROWTHS = np.geomspace(1.1, 1000, 60).tolist()


@dataclass(frozen=True)
class Trials:
    """Rows as the promise sees them."""

    risk: Floats  # infinite where another signal already holds the row back
    wrong: Bools
    truth: Array
    dependence: Dependence

    def rates(
        self, chosen: Ints, limits: Floats, max_error: float, max_miss: Mapping[int, float]
    ) -> list[Rate]:
        """Of the `chosen` rows, where each limit on risk makes a region."""
        of_classes = (self.of_class(chosen, limits, *it) for it in max_miss.items())
        return [self.of_trades(chosen, limits, max_error), *of_classes]

    def of_trades(self, chosen: Ints, limits: Floats, limit: float) -> Rate:
        return self._rate(chosen, limits, limit, np.ones_like(self.wrong), self.risk)

    def of_class(self, chosen: Ints, limits: Floats, position: int, limit: float) -> Rate:
        always = np.full(len(self.risk), -np.inf)
        return self._rate(chosen, limits, limit, self.truth == position, always)

    def _rate(self, chosen: Ints, limits: Floats, limit: float, own: Bools, start: Floats) -> Rate:
        """Each of its `own` rows is a trial in the regions that reach its `start`."""
        chosen = chosen[own[chosen]]
        fails, starts = np.where(self.wrong, self.risk, np.inf)[chosen], start[chosen]
        groupings = []
        for grouping in self.dependence.groupings:
            sizes, labels = np.bincount(grouping.labels, own, 1), grouping.labels[chosen]
            counts = (
                [np.bincount(labels[it <= reach], minlength=len(sizes)) for it in (fails, starts)]
                for reach in limits
            )
            groupings.append(
                Groups.of(counts, max(int(sizes.max()), 1), self.dependence.weight(grouping))
            )
        failures, trials = (np.sort(it).searchsorted(limits, "right") for it in (fails, starts))
        return Rate(failures, trials, limit, groupings)


@dataclass(frozen=True)
class Certificate:
    risk: float  # rows at or below it trade
    traded: int
    errors: int


def certify_risk(
    trials: Trials, pilot: Ints, test: Ints, request: Request, max_miss: Mapping[int, float]
) -> Certificate:
    """The `pilot` rows pick the candidates, and only the `test` rows certify one."""
    assert request.max_error is not None
    if not np.isfinite(trials.risk[pilot]).any():
        raise UnprovenError("The gate's other thresholds leave no row to trade", "Loosen --gate.")
    steps = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
    limits = np.unique([quantile(trials.risk[pilot], share) for share in steps])
    proposed = trials.rates(pilot, limits, request.max_error, max_miss)
    tested = trials.rates(test, limits, request.max_error, max_miss)
    search = _Search(proposed, tested, len(test) / len(pilot), 1 - request.doubt)
    region = search.widest()
    if region is None:
        rows = trials.dependence.independent
        finding = f"No trade region can be certified from {rows:,} independent rows"
        raise UnprovenError(
            finding, search.advice(rows, _BEARABLE if request.edge is None else _THIN)
        )
    traded, errors = int(tested[0].trials[region]), int(tested[0].failures[region])
    return Certificate(float(limits[region]), traded, errors)


@dataclass(frozen=True)
class _Search:
    pilot: Sequence[Rate]
    test: Sequence[Rate]
    scale: float  # the test's rows over the pilot's
    confidence: float

    def widest(self) -> int | None:
        shares = certify.shares_of_doubt(self.pilot, self.scale)
        return certify.widest_certified(certify.p_values(self.test), shares, self.confidence)

    def advice(self, rows: int, bearable: Sequence[float]) -> str:
        options = []
        for flag, which in (("--max-error", slice(1)), ("--max-miss", slice(1, None))):
            if limit := self.test[which] and _first(bearable, partial(self._passes_at, which)):
                options.append(f"These rows would certify {flag} {limit:g}.")
        if growth := _first(_GROWTHS, self._passes_grown):
            needed, unit = float(f"{rows * growth:.2g}"), "independent " * bool(self._largest)
            options.append(f"About {needed:,.0f} {unit}rows would do, if these rates hold.")
        else:
            options.append(
                "More rows are unlikely to help at this limit: even the surest err too often."
            )
        if self._largest > 1:
            options.append(
                f"Each group or time counts as one, and the largest has {self._largest:,} rows, "
                "which could all be wrong together."
            )
        return " ".join(options)

    @property
    def _largest(self) -> int:
        return max((it.largest for it in self.test[0].groupings), default=0)

    def _passes_at(self, which: slice, limit: float) -> bool:
        return self._eased(which, limit).widest() is not None

    def _passes_grown(self, growth: float) -> bool:
        # A handful of rows without an error is no sign that a region is good.
        enough = self.test[0].trials >= min(30, self.test[0].trials[-1])
        level = (1 - self.confidence) * certify.FAVOURITE_SHARE
        return bool((certify.p_values(self.test, growth)[enough] <= level).any())

    def _eased(self, which: slice, limit: float) -> "_Search":
        def eased(rates: Sequence[Rate]) -> list[Rate]:
            changed = list(rates)
            changed[which] = [replace(it, limit=max(it.limit, limit)) for it in rates[which]]
            return changed

        return replace(self, pilot=eased(self.pilot), test=eased(self.test))


def _first(values: Sequence[float], passes: Callable[[float], bool]) -> float | None:
    at = bisect_left(values, True, key=passes)
    return values[at] if at < len(values) else None
