"""Finds the widest trade region whose error rate can be certified, or says what would help."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur.arrays import Floats, Ints
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths import certify
from demur.core.maths.certify import Rate
from demur.core.maths.quantiles import rounded_quantile
from demur.core.maths.time_series import start_of_harm
from demur.core.maths.trials import Trials
from demur.core.replies import REDUCE, TRADE
from demur.core.words import Words
from demur.errors import UnprovenError, quoted
from demur.files.labelled import Labelled
from demur.pipeline.predictor import Assessment, Predictor

_CANDIDATES = 200  # limits on risk
_ADVICE_STEPS = 200  # between 0 and 1, of the limits that advice names
_GROWTHS = np.geomspace(1.1, 1000, 60).tolist()  # of the rows, that advice tries
_FEWEST_TO_JUDGE = 30  # trades. A handful without an error is no sign that a region is good.
_FEWEST_TO_DESPAIR = 5 * _FEWEST_TO_JUDGE  # trades. With fewer, no small region is judged.
_SURELY_OVER = 1.645  # standard errors, above a promise's limit


def certify_risk(
    trials: Trials,
    split: tuple[Ints, Ints],
    request: CalibrationRequest,
    max_miss: Mapping[int, float],
    loosest: float,
) -> float:
    """Certifies a limit on risk, at or below which rows may trade, or refuses with advice.

    The first rows of the `split` pick the candidates, and only the others test them. The advice
    names no error rate above `loosest`.
    """
    limits, search = _candidates(trials, split, request, max_miss)
    region = search.widest()
    if region is None:
        rows = trials.dependence.independent
        finding = f"No trade region can be certified from {rows:,} independent rows"
        raise UnprovenError(finding, search.advice(rows, loosest))
    return float(limits[region])


def certify_twice(
    trials: Trials,
    others_at: Callable[[float], Trials],
    split: tuple[Ints, Ints],
    request: CalibrationRequest,
    max_miss: Mapping[int, float],
) -> float | None:
    """Finds the widest of the same limits that other trials pass too, which differ by the limit."""
    assert request.max_error is not None
    limits, search = _candidates(trials, split, request, max_miss)
    by_limit = [
        others_at(limit).rates(split[1], np.array([limit]), request.max_error, max_miss)
        for limit in limits.tolist()
    ]
    further = [Rate.joined(of_one_rate) for of_one_rate in zip(*by_limit, strict=True)]
    region = replace(search, test=[*search.test, *further]).widest()
    return None if region is None else float(limits[region])


def _candidates(
    trials: Trials,
    split: tuple[Ints, Ints],
    request: CalibrationRequest,
    max_miss: Mapping[int, float],
) -> tuple[Floats, "_RegionSearch"]:
    """Picks the limits on risk that are to be tested, and counts the rows within each."""
    assert request.max_error is not None
    pilot, test = split
    if not np.isfinite(trials.risk[pilot]).any():
        raise UnprovenError("The gate's other thresholds leave no row to trade", "Loosen `gate=`.")
    shares = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
    limits = np.unique([rounded_quantile(trials.risk[pilot], share) for share in shares])
    return limits, _RegionSearch(
        pilot=trials.rates(pilot, limits, request.max_error, max_miss),
        test=trials.rates(test, limits, request.max_error, max_miss),
        scale=len(test) / len(pilot),
        confidence=1 - request.doubt,
    )


@dataclass(frozen=True)
class _RegionSearch:
    """The rates of every candidate region: that of wrong trades, and then each class's misses."""

    pilot: Sequence[Rate]
    test: Sequence[Rate]
    scale: float  # the test's rows over the pilot's
    confidence: float

    def widest(self) -> int | None:
        shares = certify.shares_of_doubt(self.pilot, self.scale)
        return certify.widest_certified(certify.p_values(self.test), shares, self.confidence)

    def advice(self, rows: int, loosest: float) -> str:
        """Says which looser limit, or how many more rows, would give a certificate."""
        steps = range(1, round(loosest * _ADVICE_STEPS) + 1)
        bearable = [step / _ADVICE_STEPS for step in steps]
        sentences = []
        for keyword, rates in (("max_error", slice(1)), ("max_miss", slice(1, None))):
            limit = _first(bearable, partial(self._passes_at, rates)) if self.test[rates] else None
            if limit:
                sentences.append(f"These rows would certify `{keyword}={limit:g}`.")
        largest = max((groups.largest for groups in self.test[0].groupings), default=0)
        if growth := _first(_GROWTHS, self._passes_grown):
            needed = float(f"{rows * growth:.2g}")
            unit = "independent rows" if largest else "rows"
            sentences.append(f"About {needed:,.0f} {unit} would do, if these rates hold.")
        elif self.test[0].trials[-1] < _FEWEST_TO_DESPAIR:
            sentences.append("These are too few to tell how many would do. Try several hundred.")
        else:
            sentences.append(
                "More rows are unlikely to help at this limit: even the surest err too often."
            )
        if largest > 1:
            sentences.append(
                f"Each group or time counts as one, and the largest has {largest:,} rows, "
                "which could all be wrong together."
            )
        return " ".join(sentences)

    def _passes_at(self, which: slice, limit: float) -> bool:
        """Says whether a region passes once `which` of the rates may reach this limit."""

        def eased(rates: Sequence[Rate]) -> list[Rate]:
            changed = list(rates)
            changed[which] = [replace(rate, limit=max(rate.limit, limit)) for rate in rates[which]]
            return changed

        return replace(self, pilot=eased(self.pilot), test=eased(self.test)).widest() is not None

    def _passes_grown(self, growth: float) -> bool:
        """Says whether a region would pass with so many times the rows, at the same rates."""
        trades = self.test[0].trials
        enough = trades >= min(_FEWEST_TO_JUDGE, trades[-1])
        level = (1 - self.confidence) * certify.FAVOURITE_SHARE
        return bool((certify.p_values(self.test, growth)[enough] <= level).any())


def _first(values: Sequence[float], passes: Callable[[float], bool]) -> float | None:
    """Finds the first value that passes, where all later ones pass too."""
    position = bisect_left(values, True, key=passes)
    return values[position] if position < len(values) else None


def require_kept_lately(
    predictor: Predictor, assessment: Assessment, data: Labelled, gap: int
) -> None:
    """Refuses a promise that all the rows together keep, and that the latest ones break."""
    manifest = predictor.manifest
    if data.times is None or manifest.promise is None:
        return
    wrong = predictor.rule.errors(assessment.estimate, data.truth)
    assert wrong is not None
    for bound in manifest.bounds:
        acted = assessment.gate_result.decisions <= (REDUCE if bound.counts_reduce else TRADE)
        if bound.of_class is None:
            trials, what = acted, Words(manifest.words).trades
        else:
            trials = data.truth == predictor.head.classes.index(bound.of_class)
            what = f"rows of {quoted(bound.of_class)}"
        errors = trials & acted & wrong
        start = start_of_harm(data.times, errors - bound.limit * trials, gap, _SURELY_OVER)
        if start is not None:
            latest = data.times >= start
            raise UnprovenError(
                "The latest rows break the promise",
                f"In the last {latest.sum():,} rows, "
                f"{errors[latest].sum() / trials[latest].sum():.1%} of the {what} are errors, "
                f"against the limit of {bound.limit:.1%}. That is worse than before, beyond "
                "chance. Train the model again, on rows that include the change.",
            )
