"""What a bundle knows of its calibration rows' inputs: how many met each of some conditions.

A condition is one such as "age is above 61" or "chol is missing". Pictures, text and wide rows
have none, since no single value of theirs means anything to a person.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.bundle.manifest import USUAL_INPUTS_FILE, Manifest
from demur.bundle.store import Bundle
from demur.core.maths.anonymity import crowd
from demur.core.maths.blocks import blocks
from demur.core.names import loose
from demur.core.records import Fit
from demur.core.subgroups import FEWEST_IN_A_SUBGROUP
from demur.inputs.kind import InputKind
from demur.pipeline.predictor import Predictor
from demur.signals.novelty import Novelty, Reference

MOST_INPUTS = 256
_MOST_CATEGORIES = 30  # of one input
# In standard deviations past the range that a crowd reaches.
_FAR = 3
_FAR_FOR_A_WANDERER = 10
_BLOCKS = (8, 32, 128, 256)  # into which rows are cut, to see whether an input wanders in time
_SURELY_WANDERING = 5  # standard errors past the variance of blocks of independent rows
_CAUTION = 3  # since blocks that are shorter than the wandering understate it
_TIMED_ROWS_FOR_ONE = 2  # for wandering that is too slight to be seen
_FLOAT32_ROUNDING = 2e-7


class Comparison(IntEnum):
    """Bundles store these numbers, so they never change."""

    ABOVE = 0
    AT_LEAST = 1
    BELOW = 2
    AT_MOST = 3
    IS = 4
    MISSING = 5
    PRESENT = 6


class Conditions(NamedTuple):
    """One subgroup's conditions. Each field has a value for every condition."""

    columns: Ints
    comparisons: Ints
    cuts: Floats
    slack: Floats  # a value this near to a cut ties with it, however it was rounded on its way
    of_all_rows: Bools  # whether a row with a gap counts, and isn't left out
    rows: Ints  # that could have met it. With 0, it isn't tested.
    met: Ints
    is_bound: Bools  # whether fewer rows than `met` may have met it
    weights: Floats  # of one live row, as evidence

    def test(self, flat_rows: Floats) -> tuple[Bools, Bools]:
        """Says which rows meet each condition, and which could have."""
        values = flat_rows[:, self.columns]
        gaps = np.isnan(values)
        above, below = values > self.cuts + self.slack, values < self.cuts - self.slack
        ties = ~(above | below | gaps)
        by_comparison = [above, above | ties, below, below | ties, ties, gaps, ~gaps]
        counts = (~gaps | self.of_all_rows) & (self.rows > 0)
        return np.choose(self.comparisons, by_comparison) & counts, counts


@dataclass(frozen=True)
class UsualInputs:
    """The conditions of each subgroup by its number, as arrays of (subgroups, conditions)."""

    columns: Ints
    comparisons: Ints
    cuts: Floats
    slack: Floats
    of_all_rows: Bools
    rows: Ints
    met: Ints
    is_bound: Bools
    weights: Floats

    @classmethod
    def stacked(cls, by_subgroup: Sequence[Conditions]) -> "UsualInputs":
        return cls(*map(np.stack, zip(*by_subgroup, strict=True)))

    def arrays(self) -> dict[str, Array]:
        """Returns what a bundle stores."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def of(self, number: int) -> Conditions:
        return Conditions(**{name: array[number] for name, array in self.arrays().items()})


def tested_part(kind: InputKind) -> InputKind:
    """Returns the kind whose flat rows are tested: beside a picture, only that of the values."""
    return kind if _names_in(kind) else kind.parts[0]


def _names_in(kind: InputKind) -> list[str]:
    """Names the flat columns, unless they are too many or have no names of their own."""
    if kind.width > MOST_INPUTS:
        return []
    names = list(map(kind.feature_name, range(kind.width)))
    return names if len(set(names)) == len(names) else []


def tested_columns(manifest: Manifest, kind: InputKind) -> list[int]:
    """Lists the flat columns that a person could be told of. The time always moves."""
    schema, names = kind.schema, _names_in(tested_part(kind))
    spans = [range(span.start, span.stop) for span in schema.whole_numbers if span.is_id]
    tokens = {column for span in spans for column in span if names[column] not in schema.categories}
    return [
        column
        for column, name in enumerate(names)
        if column not in tokens and loose(name) != loose(manifest.time_column or "")
    ]


def of_bundle(bundle: Bundle, predictor: Predictor) -> UsualInputs | None:
    """Reads a bundle's conditions, or makes what it can for one that was calibrated without."""
    manifest = bundle.manifest
    if USUAL_INPUTS_FILE in bundle.files:
        arrays = bundle.arrays(USUAL_INPUTS_FILE)
        # An earlier release would carry the file over to a new calibration.
        if np.array_equal(arrays.pop("mark"), mark_of(manifest)):
            return UsualInputs(**arrays)
    novelty = predictor.signals.get(Novelty.name)
    columns = tested_columns(manifest, predictor.input)
    has_tails = manifest.fits and all(Novelty.name in fit.usual for fit in manifest.fits)
    if not (columns and has_tails and isinstance(novelty, Novelty) and novelty.reference):
        return None
    return UsualInputs.stacked(
        [_bounded(predictor.input, columns, novelty.reference, fit) for fit in manifest.fits]
    )


def mark_of(manifest: Manifest) -> Floats:
    """Returns numbers that tell one calibration from another, and outlast a change of its gate."""
    return np.array(
        [number for fit in manifest.fits for number in (fit.independent_rows, *fit.scores)]
    )


class _Condition(NamedTuple):
    column: int
    comparison: Comparison
    cut: float = 0.0
    slack: float = 0.0


def _uncounted(conditions: Iterable[_Condition], fit: Fit) -> Conditions:
    columns, comparisons, cuts, slack = map(np.array, zip(*conditions, strict=True))
    return Conditions(
        columns=columns,
        comparisons=comparisons,
        cuts=cuts,
        slack=slack + _FLOAT32_ROUNDING * abs(cuts),
        of_all_rows=comparisons >= Comparison.MISSING,
        rows=np.ones(len(cuts), int),
        met=np.zeros(len(cuts), int),
        is_bound=np.ones(len(cuts), bool),
        weights=np.full(len(cuts), fit.row_weight),
    )


def _step_for(spread: float) -> float:
    """Returns a power of ten, from a hundredth to a tenth of a spread."""
    return float(10.0 ** math.floor(math.log10(spread or 1) - 1))


# From the calibration rows


def counted(
    kind: InputKind, columns: Sequence[int], rows: Floats, times: Floats | None, fit: Fit
) -> Conditions:
    """Places the conditions for the rows of one fit, and counts the rows that meet them."""
    # No cut may lie out among the rows of only a few people, and no count may tell of them.
    largest = max((grouping.largest for grouping in fit.groupings), default=1)
    fewest = max(crowd(len(rows)) * len(rows) // max(fit.independent_rows, 1), largest + 1)
    order = slice(None) if times is None else np.argsort(times, kind="stable")
    parts = []
    for column in columns:
        values = rows[order, column]
        conditions = _uncounted(_conditions_on(kind, column, values, fewest, _FAR), fit)
        rows_for_one = 1.0
        if times is not None:
            wandering = _rows_for_one(_test_alone(conditions, values)[0])
            rows_for_one = max(wandering, _TIMED_ROWS_FOR_ONE)
            if wandering > 1:
                far = _FAR_FOR_A_WANDERER
                conditions = _uncounted(_conditions_on(kind, column, values, fewest, far), fit)
        parts.append(_with_counts(conditions, values, fewest, rows_for_one))
    counts = Conditions(*map(np.concatenate, zip(*parts, strict=True)))
    return _without(
        counts, (counts.rows < 2 * fewest) | (fit.independent_rows < FEWEST_IN_A_SUBGROUP)
    )


def _test_alone(conditions: Conditions, values: Floats) -> tuple[Bools, Bools]:
    """Tests the conditions of one input, given only its values."""
    alone = conditions._replace(columns=np.zeros_like(conditions.columns))
    met, counts = np.empty((2, len(values), len(alone.columns)), bool)
    for block in blocks(*met.shape):
        met[block], counts[block] = alone.test(values[block, None])
    return met, counts


def _with_counts(
    conditions: Conditions, values: Floats, fewest: int, rows_for_one: float
) -> Conditions:
    """Counts one input's rows. A count that would tell of too few is raised to a bound."""
    met, rows = (flags.sum(axis=0) for flags in _test_alone(conditions, values))
    are_few, are_nearly_all = met <= fewest, met > rows - fewest
    # However slowly an input wanders, it seldom goes where it has hardly ever been.
    is_remote = met <= fewest // 2
    slowed = np.minimum(conditions.weights, 1 / rows_for_one)
    return conditions._replace(
        rows=rows,
        met=np.select([are_few, are_nearly_all], [fewest, rows], met),
        is_bound=are_few | are_nearly_all,
        weights=np.where(is_remote, conditions.weights, slowed),
    )


def _without(conditions: Conditions, untested: Bools) -> Conditions:
    """Keeps nothing of the conditions that too few rows stand behind, but their places."""
    learnt = ("cuts", "slack", "rows", "met", "is_bound")
    arrays = conditions._asdict()
    return Conditions(**arrays | {name: arrays[name] * ~untested for name in learnt})


def _conditions_on(
    kind: InputKind, column: int, values: Floats, fewest: int, far: float
) -> Iterator[_Condition]:
    """Yields as many for any rows, so that all subgroups have the same ones but for their cuts."""
    name = kind.feature_name(column)
    if categories := kind.schema.categories.get(name):
        never_seen = len(categories)
        for code in [*range(min(never_seen, _MOST_CATEGORIES)), never_seen]:
            yield _Condition(column, Comparison.IS, code)
    else:
        yield from _cuts_in(column, values[~np.isnan(values)], fewest, far)
    if name in kind.schema.imputation:
        yield _Condition(column, Comparison.MISSING)
        yield _Condition(column, Comparison.PRESENT)


def _cuts_in(column: int, values: Floats, fewest: int, far: float) -> Iterator[_Condition]:
    if len(values) < 2 * fewest:
        values = np.zeros(2 * fewest)  # which won't be tested
    ordered = np.sort(values)
    ordered = ordered.clip(ordered[fewest - 1], ordered[-fewest])
    spread = float(ordered.std()) if ordered[0] < ordered[-1] else 0.0
    step = _step_for(spread)
    low, lower, middle, higher, high = np.quantile(
        ordered, [0.05, 0.2, 0.5, 0.8, 0.95], method="nearest"
    )
    for comparison, cuts in (
        (Comparison.ABOVE, (middle, higher, high, ordered[-1] + far * spread)),
        (Comparison.AT_LEAST, (middle,)),  # for an input with few values, such as a flag
        (Comparison.BELOW, (middle, lower, low, ordered[0] - far * spread)),
        (Comparison.AT_MOST, (middle,)),
    ):
        for cut in cuts:
            yield _Condition(column, comparison, np.rint(cut / step) * step, slack=step / 1000)


def _rows_for_one(met: Bools) -> float:
    """Says how many rows, in order of time, are worth one. It is 1 unless they surely wander."""
    inflation, wanders = 1.0, False
    shares = met.mean(axis=0)
    variances = np.maximum(shares * (1 - shares), 1 / len(met))
    for block_count in _BLOCKS:
        size = len(met) // block_count
        if size > 1:
            count = len(met) // size
            means = met[: size * count].reshape(count, size, -1).mean(axis=1)
            ratios = size * means.var(axis=0, ddof=1) / variances
            inflation = max(inflation, float(ratios.max()))
            wanders |= ratios.max() > 1 + _SURELY_WANDERING * math.sqrt(2 / (count - 1))
    return _CAUTION * inflation if wanders else 1.0


# From a bundle that has only its signals' tails


def _bounded(kind: InputKind, columns: Sequence[int], reference: Reference, fit: Fit) -> Conditions:
    """Makes conditions that only a row of high novelty can meet.

    A row's distance from the training rows is at least that of any one of its inputs. So no more
    calibration rows lay far out in an input than had so high a novelty, however unlike the
    training rows they were.
    """
    schema, tails = kind.schema, fit.usual[Novelty.name]
    upper = list(zip(tails.cuts, tails.beyond, strict=True))[: len(tails.cuts) // 2]
    spreads = reference.spreads()
    bounded: list[tuple[_Condition, int]] = []
    for column in columns:
        centre, spread = reference.centre[column], spreads[column]
        if categories := schema.categories.get(kind.feature_name(column)):
            # The novelty of a category that was never seen is infinite.
            bounded.append((_Condition(column, Comparison.IS, len(categories)), upper[-1][1]))
        else:
            step = _step_for(spread)
            for comparison, side in ((Comparison.ABOVE, 1), (Comparison.BELOW, -1)):
                for novelty, beyond in upper:
                    cut = side * math.ceil((side * centre + novelty * spread) / step) * step
                    bounded.append((_Condition(column, comparison, cut), beyond))
        if column in schema.imputed_columns:
            flag = schema.width + schema.imputed_columns.index(column)
            of_a_gap = (1 - reference.centre[flag]) / spreads[flag]
            passed = [beyond for novelty, beyond in upper if of_a_gap > novelty]
            bounded.append(
                (_Condition(column, Comparison.MISSING), min(passed, default=tails.rows))
            )
    conditions = _uncounted([condition for condition, _ in bounded], fit)
    return conditions._replace(
        of_all_rows=np.ones(len(bounded), bool),
        rows=conditions.rows * tails.rows,
        met=np.array([beyond for _, beyond in bounded]),
    )
