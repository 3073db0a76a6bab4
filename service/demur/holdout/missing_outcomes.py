"""Tests whether the live rows that got an outcome are a fair sample of those that were answered.

They aren't if a row's chance of an outcome depends on what the model said, as when only trades are
settled, or only flagged patients get a biopsy. Outcomes that are missing at random do no harm, and
nor do those that aren't due yet, once their period is left out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.dependence import labels_of
from demur.core.replies import DECISIONS, REVIEW, Prediction
from demur.errors import quoted

_FALSE_ALARMS = 0.01  # by a bound, so that there are fewer in fact
_HARMLESS_RATIO = 0.95  # of two kinds of row's chances of an outcome
_PERIODS = 10  # rows are compared within each, since reporting and the model's answers both drift
_FEWEST_IN_A_PERIOD = 200
_FEW_VALUES = 20  # so few are sites or symbols, and to lack some of them is no accident
_COMMONEST_ANSWERS = 8

_USUAL_WAITS = 0.99  # the share of outcomes that aren't stragglers
_STRETCHES = 40
_PLAIN_FALL = 2  # times the deviation of the count of outcomes, which chance passes once in 3,000


class Said(NamedTuple):
    """What the model said of one row, as `AnsweredRows` holds it."""

    decision: int
    answer: str
    forecast: float
    variance: float

    @classmethod
    def of(cls, prediction: Prediction) -> "Said":
        return cls(
            decision=DECISIONS.index(prediction.before_stops),
            answer=str(prediction.label or prediction.labels or prediction.direction or ""),
            forecast=_first_number(prediction.mean),
            variance=_first_number(prediction.total_variance),
        )


def _first_number(field: Any) -> float:
    if isinstance(field, dict):
        field = list(field.values())
    return (field[0] if isinstance(field, list) else field) or 0.0


@dataclass(frozen=True)
class AnsweredRows:
    """What the model said of each live row, and whether an outcome came. The oldest is first."""

    answered_at: Floats
    outcome_at: Floats  # NaN where none has come
    versions: Ints
    decisions: Ints  # the gate's, as places in DECISIONS
    answers: Array  # text: the label or the direction, if the model gives one
    forecasts: Floats  # the first number of the mean
    variances: Floats
    groupings: Sequence[Ints] = ()  # ways in which rows may get their outcomes together

    def __len__(self) -> int:
        return len(self.answered_at)

    @property
    def has_outcome(self) -> Bools:
        return ~np.isnan(self.outcome_at)

    def take(self, chosen: Array | slice) -> "AnsweredRows":
        columns = {name: rows[chosen] for name, rows in vars(self).items() if name != "groupings"}
        return replace(self, **columns, groupings=[labels[chosen] for labels in self.groupings])


def reported_span(rows: AnsweredRows) -> slice:
    """Returns the requests from the first that has an outcome to the last.

    Here and below, a request stays whole: its rows are equally old, and may have come sorted.
    """
    known = rows.answered_at[rows.has_outcome]
    start, end = (
        rows.answered_at.searchsorted(known[0]),
        rows.answered_at.searchsorted(known[-1], "right"),
    )
    return slice(int(start), int(end))


def due_span(rows: AnsweredRows) -> slice:
    """Leaves out the latest rows too, while their outcomes are plainly still arriving.

    The first to arrive are no fair sample. A row that has waited longer than outcomes take is due.
    """
    span = reported_span(rows)
    rows = rows.take(span)
    longest_wait = np.nanquantile(rows.outcome_at - rows.answered_at, _USUAL_WAITS)
    overdue = int(rows.answered_at.searchsorted(np.nanmax(rows.outcome_at) - longest_wait))
    requests = np.flatnonzero(np.diff(rows.answered_at)) + 1  # the first row of each later one
    young, end = requests[requests >= overdue], len(rows)
    while fall := _start_of_a_fall(rows.has_outcome[:end], young[young < end]):
        end = fall
    # A fall begins before it shows. But where outcomes came in one lot, few rows are overdue.
    if end < len(rows) and overdue >= end / 2:
        end = overdue
    return slice(span.start, span.start + end)


def _start_of_a_fall(has_outcome: Bools, candidates: Ints) -> int | None:
    """Finds the row, among the candidates, from which on there are surely fewer outcomes."""
    count, share = len(has_outcome), has_outcome.mean()
    if not len(candidates) or count < _STRETCHES:
        return None
    surplus = np.cumsum(has_outcome - share)[candidates - 1]
    # Whole days may lack their outcomes, so the noise is measured between neighbouring stretches.
    # The largest step is passed over, since it may be the fall itself.
    shares = [stretch.mean() for stretch in np.array_split(has_outcome, _STRETCHES)]
    steps = np.sort(np.square(np.diff(shares) * count / _STRETCHES))[:-1]
    variance = max(steps.sum() / 2, count * share * (1 - share))
    if surplus.max() <= _PLAIN_FALL * math.sqrt(variance):
        return None
    return int(candidates[surplus.argmax()])


class _Bias(NamedTuple):
    """A kind of row that gets outcomes more or less often than the others."""

    evidence: float  # less the logarithm of a bound on its chance
    text: str


def find_bias(rows: AnsweredRows, subgroups: Mapping[str, Array] | None = None) -> str | None:
    """Says how having an outcome depends on what the model said, if it surely does.

    `subgroups` has the places of each one's rows. Each is certified alone, so it is tested alone.
    """
    parts = {"": rows}
    if subgroups:
        parts = {f" in {quoted(name)}": rows.take(places) for name, places in subgroups.items()}
        # They may differ from each other in both respects, which harms none of them.
        strata = np.zeros(len(rows), int)
        for number, places in enumerate(subgroups.values(), 1):
            strata[places] = number
        parts[""] = replace(rows, versions=labels_of(rows.versions * len(rows) + strata))
    biases = [
        bias
        for where, part in parts.items()
        for bias in _biases(part, where, _FALSE_ALARMS / len(parts))
    ]
    return max(biases).text if biases else None


def _biases(rows: AnsweredRows, where: str, false_alarms: float) -> Iterator[_Bias]:
    """Compares each kind of row with the others of its version and period."""
    has_outcome = rows.has_outcome
    if has_outcome.all() or not has_outcome.any():
        return
    periods = min(max(len(rows) // _FEWEST_IN_A_PERIOD, 1), _PERIODS)
    earlier = rows.answered_at.searchsorted(rows.answered_at)
    strata = labels_of(rows.versions * periods + earlier * periods // len(rows))
    sizes = np.bincount(strata)

    def centred(flags: Bools) -> Floats:
        values: Floats = flags - (np.bincount(strata, flags) / sizes)[strata]
        return values

    reported = centred(has_outcome)
    spreads = np.bincount(strata, reported**2) / np.maximum(sizes - 1, 1)
    kinds = dict(_kinds_of_row(rows))
    needed = math.log(2 * len(kinds) / false_alarms)
    for name, is_of_kind in kinds.items():
        said = centred(is_of_kind)
        surplus, variance = float(said @ reported), float(np.bincount(strata, said**2) @ spreads)
        evidence = _bennett(abs(surplus), variance)
        if evidence < needed:
            continue
        own, others = has_outcome[is_of_kind].mean(), has_outcome[~is_of_kind].mean()
        if abs(surplus) / (said @ said) < (1 - _HARMLESS_RATIO) * max(own, others):
            continue
        together = (_shared_variance(said, reported, labels) for labels in rows.groupings)
        evidence /= 1 + max(together, default=0) / variance
        if evidence >= needed:
            text = f"{own:.0%} of the rows{where} {name} have one, and {others:.0%} of the others"
            yield _Bias(evidence, text)


def _kinds_of_row(rows: AnsweredRows) -> Iterator[tuple[str, Bools]]:
    """Names the ways in which someone may have picked rows by the model's answers."""
    for number, decision in enumerate(DECISIONS):
        yield f"that the gate gave `{decision}`", rows.decisions == number
    acted_on = rows.decisions < REVIEW
    yield "that could be acted on", acted_on
    answers, counts = np.unique(rows.answers, return_counts=True)
    for answer in answers[np.argsort(-counts)[:_COMMONEST_ANSWERS]] if len(answers) > 1 else ():
        has_answer = rows.answers == answer
        yield f"with the answer {quoted(answer)}", has_answer
        yield f"that could be acted on as {quoted(answer)}", has_answer & acted_on
    forecast = _ranks(rows.forecasts, rows.versions)
    yield "with the higher half of the means", forecast > 1 / 2
    yield "with the highest or the lowest means", abs(forecast - 1 / 2) > 2 / 5
    for name, ranks in (("means", forecast), ("variances", _ranks(rows.variances, rows.versions))):
        for part, share in (("fifth", 1 / 5), ("twentieth", 1 / 20)):
            yield f"with the highest {part} of the {name}", ranks > 1 - share
            yield f"with the lowest {part} of the {name}", ranks < share


def _ranks(values: Floats, versions: Ints) -> Floats:
    """Gives each value its place from 0 to 1 among those of its version. Equal ones share it."""
    ranks = np.empty(len(values))
    for version in np.unique(versions):
        own = values[versions == version]
        ordered = np.sort(own)
        middle = ordered.searchsorted(own) + ordered.searchsorted(own, "right")
        ranks[versions == version] = middle / (2 * len(own))
    return ranks


def _bennett(surplus: float, variance: float) -> float:
    """Gives the exponent of Bennett's bound, which unlike the normal curve holds for rare rows."""
    if variance <= 0:
        return 0.0
    ratio = surplus / variance
    return variance * ((1 + ratio) * math.log1p(ratio) - ratio)


def _shared_variance(said: Floats, reported: Floats, labels: Ints) -> float:
    """Gives what groups add to the surplus's variance, if they share answers and outcomes too."""
    labels = labels_of(labels)
    sizes = np.bincount(labels)
    pairs = float(sizes @ (sizes - 1))
    if len(sizes) <= _FEW_VALUES or not pairs:
        return 0.0

    def covariance(values: Floats) -> float:
        products = np.square(np.bincount(labels, values)).sum() - values @ values
        return max(float(products), 0.0) / pairs

    return pairs * covariance(said) * covariance(reported)
