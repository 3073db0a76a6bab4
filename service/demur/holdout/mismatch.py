"""Finds out from labelled rows if the members are fed, or read, otherwise than in training.

A wrong order of columns or classes, a missing scaler or a wrong class converts perfectly, and then
answers nonsense. A weak model is no misfit: it does about as well as a constant answer, and no
other way of feeding it does much better.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from demur.arrays import Floats, Ints
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.core.ragged import row_sizes
from demur.errors import InferenceError, quoted
from demur.files.labelled import Labelled
from demur.heads.estimate import Estimate
from demur.inputs.kind import ValueTable
from demur.pipeline.predictor import Predictor

_SURE = 3.0  # standard errors
_SURE_OF_BEST = 4.0  # for the best of many readings
_CLEARLY = 0.9  # a loss, over the one that it beats
_FLAWLESS = 0.05  # a loss, over that of a constant answer
_SCREENING_ROWS = 200
_TESTING_ROWS = 2000
_FINALISTS = 3
_MOST_READINGS = 500  # that are screened
_MOST_VALUES = 2**24
_MOST_CODES = 50
_MOST_CHANNELS = 32


class Leeway(NamedTuple):
    """How far sound members may fall behind a constant answer."""

    loss: float  # theirs, over the constant's
    temperatures: tuple[float, ...]
    share: float  # of the outcomes, by which their quantiles may lie on the wrong side of a half


TRAINING = Leeway(loss=1.25, temperatures=(1.0,), share=0.15)
# Members that overfit are too sure there, and the target may have drifted.
HELD_OUT = Leeway(loss=2.0, temperatures=(1.0, 3.0), share=0.3)


class Reading(NamedTuple):
    """Another way to feed the members."""

    how: str  # follows "fit far better"
    advice: str
    change: Callable[[Floats], Floats]
    part: int = 0  # of a row, whose values it changes


def find_misfit(
    predictor: Predictor,
    estimate: Estimate,
    data: Labelled,
    leeway: Leeway,
    worth: float = 1.0,
    suspected: Sequence[Reading] = (),
) -> str | None:
    """Names the likeliest cause of a misfit, with what to do. None means that the rows fit.

    `worth` is that of a row, in independent ones. The `suspected` readings are tried too.
    """
    scoring = predictor.scoring
    comparison = _Comparison(predictor, data, leeway, worth)
    # Exchanged features can look like exchanged classes, and the other way round.
    exchanges = (
        scoring.wrong_order(estimate, data, worth),
        comparison.better_reading(estimate, suspected),
    )
    if any(exchanges):
        return " Or else: ".join(filter(None, exchanges))
    if wrong_scale := scoring.wrong_scale(estimate, data):
        return wrong_scale
    if misplaced := scoring.misplaced(estimate, data, worth, leeway.share):
        return misplaced
    return comparison.worse_than_constant(estimate)


def fits_well(predictor: Predictor, estimate: Estimate, data: Labelled) -> bool:
    """Says whether the members clearly beat a constant answer."""
    comparison = _Comparison(predictor, data, TRAINING, worth=1.0)
    return comparison.beats(comparison.losses(estimate.mean), comparison.constant(), _SURE)


@dataclass(frozen=True)
class _Comparison:
    """Compares the members' losses on some rows with a constant's, and with other readings'."""

    predictor: Predictor
    data: Labelled
    leeway: Leeway
    worth: float

    def losses(self, mean: Floats) -> Floats:
        """Gives (rows, targets) of losses, in units of a constant answer's mean loss."""
        scoring, temperatures = self.predictor.scoring, self.leeway.temperatures
        return self._relative(scoring.proper_losses(mean, self.data.truth, temperatures))

    def constant(self) -> Floats:
        return self._relative(self.predictor.scoring.constant_losses(self.data.truth))

    def _relative(self, losses: Floats) -> Floats:
        units = self.predictor.scoring.constant_losses(self.data.truth).mean(axis=0)
        # A target that never varies tells nothing. An invalid output is as bad as can be.
        return np.nan_to_num(losses / np.where(units > 0, units, np.inf), nan=1e6).clip(max=1e6)

    def beats(self, better: Floats, worse: Floats, sure: float) -> bool:
        """Says whether `better` is clearly the lower loss, by `sure` standard errors."""
        gains = (worse - better).mean(axis=1)
        # A few huge gains widen their own spread, so none counts for more than the usual large one.
        gains = np.minimum(gains, max(np.quantile(gains, 0.8), 3.0))
        surely = gains.mean() * np.sqrt(self.worth * (len(gains) - 1)) > sure * gains.std()
        return bool(surely and better.mean() < _CLEARLY * worse.mean())

    def worse_than_constant(self, estimate: Estimate) -> str | None:
        columns = zip(self.losses(estimate.mean).T, self.constant().T, strict=True)
        for target, (losses, constant) in zip(self.predictor.head.targets, columns, strict=True):
            times = losses.mean()
            if times > self.leeway.loss and self.beats(constant[:, None], losses[:, None], _SURE):
                return (
                    f"On {self.data.name}, the members predict {quoted(target)} far worse than a "
                    f"constant answer does: their loss is {times:.3g} times as large. Check "
                    "the target, and at export the order of `features=` and `classes=`, any "
                    "scalers, and the class in `model=`."
                )
        return None

    def better_reading(self, estimate: Estimate, suspected: Sequence[Reading]) -> str | None:
        """Screens many other ways to feed the members, and names one that is surely better."""
        if self.losses(estimate.mean).mean() < _FLAWLESS:
            return None
        order = np.random.default_rng(0).permutation(len(self.data))
        sample = self._of(order[:_TESTING_ROWS])
        readings = [
            reading
            for place, part in enumerate(self.predictor.input.parts)
            for reading in part.misreadings_to_try(sample.candidates(place, suspected))
        ]
        if not readings:
            return None
        screening, testing = self._of(order[:_SCREENING_ROWS]), self._of(order[:_TESTING_ROWS])
        readings.sort(key=lambda reading: screening.losses_under(reading).mean())
        rivals = testing.losses(estimate.mean[order[:_TESTING_ROWS]]), testing.constant()
        for reading in readings[:_FINALISTS]:
            losses = testing.losses_under(reading)
            if all(testing.beats(losses, rival, _SURE_OF_BEST) for rival in rivals):
                return (
                    f"The members fit {self.data.name} far better {reading.how}, so they were "
                    f"trained on other values than they are given. {reading.advice}"
                )
        return None

    def candidates(self, part: int, suspected: Sequence[Reading]) -> Iterator[Reading]:
        """Yields as many readings of one part as can be screened in good time."""
        if table := self.tables[part]:
            values_in_a_row = row_sizes(self.data.inputs(self.predictor.input)).mean()
            most = min(_MOST_READINGS, int(_MOST_VALUES / (_SCREENING_ROWS * values_in_a_row)))
            yield from (reading for reading in suspected if reading.part == part)
            for reading in islice(_readings(table), max(most, 1)):
                yield reading._replace(part=part)

    @cached_property
    def tables(self) -> list[ValueTable | None]:
        """The values of each part of the rows, which a reading changes."""
        kind = self.predictor.input
        pairs = zip(kind.parts, kind.split(self.data.inputs(kind)), strict=True)
        return [part.value_table(own) for part, own in pairs]

    def _of(self, rows: Ints) -> "_Comparison":
        return _Comparison(self.predictor, self.data.take(rows), self.leeway, self.worth)

    @np.errstate(all="ignore")
    def losses_under(self, reading: Reading) -> Floats:
        predictor, table = self.predictor, self.tables[reading.part]
        assert table
        rows = reading.change(table.values)
        # A gap may have moved to a feature that takes none.
        stray = np.isnan(rows)
        stray[:, table.schema.imputed_columns] = False
        if stray.any():
            rows[stray] = reading.change(table.filled)[stray]
        as_given = self.data.inputs(predictor.input)
        batch = Batch(as_given.columns | table.as_columns(rows), as_given.row_count)
        try:
            outputs = predictor.heads(predictor.outputs(batch))
        except InferenceError:
            return np.full((batch.row_count, 1), np.inf)
        return self.losses(predictor.task.estimate(outputs, predictor.row_facts(batch)).mean)


def _readings(table: ValueTable) -> Iterator[Reading]:
    """Lists other ways to feed the members, likeliest first, since only so many are tried."""
    filled = table.filled
    features = _features(table.schema)
    yield from _scalings(features, filled)
    for name, columns in features.items():
        values = np.unique(filled[:, columns])
        is_whole = 2 < len(values) <= _MOST_CODES and (values == np.rint(values)).all()
        if is_whole and (values != np.arange(len(values))).any():
            yield Reading(
                f"with the values of {quoted(name)} numbered from 0, as pandas' categories are",
                "Train on the values that callers will send, and not on their codes.",
                partial(_as_codes, columns, values),
            )
    names = list(features)
    advice = "Export with `features=` in the order of training, and check the file's header."
    orders = {"in reverse order": names[::-1], "in the order of the alphabet": sorted(names)}
    orders["each moved one place on"] = names[-1:] + names[:-1]
    orders["each moved one place back"] = names[1:] + names[:1]
    alike = len({len(columns) for columns in features.values()}) == 1
    if not alike or len(names) <= 2:
        orders.clear()
    for how, order in orders.items():
        places = np.concatenate([features[name] for name in names])
        sources = np.concatenate([features[name] for name in order])
        yield Reading(f"with the features {how}", advice, partial(_moved, places, sources))
    pairs = combinations(range(min(len(names), _MOST_READINGS)), 2)
    for first, second in sorted(pairs, key=lambda pair: pair[1] - pair[0]):
        one, other = features[names[first]], features[names[second]]
        if len(one) == len(other):
            how = f"with {quoted(names[first])} and {quoted(names[second])} exchanged"
            yield Reading(how, advice, partial(_moved, np.r_[one, other], np.r_[other, one]))


def _features(schema: Schema) -> dict[str, Ints]:
    """Gives the flat columns of each quantity. A sequence's channel has one for each step."""
    whole = {column for span in schema.whole_numbers for column in range(span.start, span.stop)}
    features: dict[str, Ints] = {}
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        columns = np.arange(span.start, span.stop)
        if len(item.shape) < 2:
            parts = columns[:, None]
        elif len(item.shape) == 2 and item.shape[1] <= _MOST_CHANNELS:
            parts = columns.reshape(item.shape).T
        else:
            parts = columns[None]
        for part in parts:
            if part[0] not in whole:
                features[schema.column_name(int(part[0]))] = part
    return features


def _scalings(features: dict[str, Ints], filled: Floats) -> Iterator[Reading]:
    width = filled.shape[1]
    mean, spread = np.zeros(width), np.ones(width)
    low, reach = np.zeros(width), np.ones(width)
    for columns in features.values():
        values = filled[:, columns]
        mean[columns], spread[columns] = values.mean(), values.std() or 1
        low[columns], reach[columns] = values.min(), np.ptp(values) or 1
    advice = "Export with the `feature_scaler=`, and give every file raw values."
    yield Reading("with the features standardised", advice, lambda rows: (rows - mean) / spread)
    yield Reading("with the features scaled to 0 to 1", advice, lambda rows: (rows - low) / reach)


def _as_codes(columns: Ints, values: Floats, rows: Floats) -> Floats:
    coded = rows.copy()
    given = rows[:, columns]
    coded[:, columns] = np.where(np.isnan(given), np.nan, values.searchsorted(given))
    return coded


def _moved(places: Ints, sources: Ints, rows: Floats) -> Floats:
    moved = rows.copy()
    moved[:, places] = rows[:, sources]
    return moved
