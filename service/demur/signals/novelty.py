"""Novelty: how unlike the training rows a row is, in its own values or in the members' features.

Neither is enough alone, so it is the larger of the two, which export has put on one scale. A row's
own values are measured by their Mahalanobis distance and by closer looks at parts of the row,
unless its input kind has a measure of its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.manifest import NOVELTY_FILE
from demur.bundle.store import Bundle
from demur.core.batch import Batch
from demur.core.maths.products import product
from demur.core.maths.quantiles import rounded_quantile
from demur.core.records import Thresholds
from demur.core.replies import ABSTAIN, Reason
from demur.heads.estimate import Estimate, average
from demur.inputs.kind import InputKind
from demur.inputs.own_novelty import InputNovelty
from demur.signals.signal import HeldRow, LoneRow, Signal
from demur.signals.wide_rows import Projector

UNFAMILIAR = "unfamiliar content"  # to the members, where the row's own values look usual

SURELY_USUAL = 0.95  # the share of calibration rows, however unlike the training rows they are
FAR = 2  # times a threshold, beyond which a row is no mere tail of the usual ones

_ROUNDING = 1e-6
_ROUNDING_IN_FLOAT32 = 1e-3
_VALUES_AT_ONCE = 2**14  # which stay in the cache from one step of a distance to the next
_MOST_CANCELLED = 200  # the factor by which a difference of float32 sums may magnify their rounding


class Novelty(Signal):
    """Catches a row on which the members may agree only because none has seen its like."""

    name = "novelty"
    briefly = "unusual case"
    meaning = "how unlike the training data a row is"
    file = NOVELTY_FILE
    shares: ClassVar = {"human-review": 0.98, "abstain": 0.99}
    shares_under_promise: ClassVar = {"human-review": 0.99, "abstain": 0.99}
    names_features = True

    def __init__(self, bundle: Bundle, kind: InputKind) -> None:
        super().__init__(bundle, kind)
        arrays = bundle.arrays(NOVELTY_FILE)
        # Where export stored one, the threshold that the training rows give under a promise.
        self.line = float(arrays.pop("line", np.inf))
        # No fitted gate lets a row beyond this trade. Bundles of earlier releases have none.
        self.ceiling = float(arrays.pop("ceiling", np.inf))
        self._likeness = bundle.manifest.likeness
        self._of_inputs = _input_novelty(kind, arrays, bool(self._likeness))
        self.headroom = self._of_inputs.headroom

    @property
    def reference(self) -> "Reference | None":
        """The distribution of the rows' first part, unless its kind has a measure of its own."""
        if isinstance(self._of_inputs, RowNovelty | NoveltyBeside):
            return self._of_inputs.reference
        return None

    def flat_deviations(self, rows: Floats) -> Floats | None:
        """Gives flat rows in standard deviations from the usual, if callers pick their units."""
        return self._of_inputs.flat_deviations(rows)

    def measure(self, batch: Batch, estimate: Estimate) -> Floats:
        if estimate.own_novelty is None:
            estimate.own_novelty = self._of_inputs.measure(batch)
        novelty = estimate.own_novelty
        if self._likeness and estimate.likeness is not None:
            by_member = estimate.likeness.take(self._likeness.members, axis=0)
            # Features that are all 0 give no number, and are like nothing.
            by_member[~(by_member < np.inf)] = 0
            of_members = self._likeness.least_novelty(1 - average(by_member))
            novelty, estimate.members_novelty = self._of_inputs.with_members(novelty, of_members)
            novelty = np.maximum(novelty, estimate.members_novelty)
        for hold in self.input.holds(batch):
            if hold.level == ABSTAIN:  # such as empty texts, which would only raise the thresholds
                novelty = np.where(hold.rows, 0, novelty)
        return novelty[:, None]

    def measure_one(self, row: LoneRow) -> float:
        novelty = self._of_inputs.measure_one(row.batch)
        return (
            max(novelty, self.guessed_of_one(novelty, row.likeness)) if self._likeness else novelty
        )

    def guessed(self, values: Floats, estimate: Estimate) -> Floats:
        if estimate.members_novelty is None:
            return np.full_like(values, -np.inf)
        return estimate.members_novelty[:, None]

    def guessed_of_one(self, value: float, likeness: Sequence[float]) -> float:
        if self._likeness is None:
            return -math.inf
        members = self._likeness.members
        return self._likeness.least_novelty(
            1 - sum([likeness[member] for member in members]) / len(members)
        )

    def blame(self, batch: Batch, rows: Ints | list[int], values: Any) -> list[str]:
        held = Batch({name: column[rows] for name, column in batch.columns.items()}, len(rows))
        return [name or UNFAMILIAR for name in self._of_inputs.blame(held, values)]

    @classmethod
    def explain(cls, reason: Reason, row: HeldRow) -> str | None:
        return row.kind.explain_novelty(reason)


def tied_to_training(gate: Thresholds, signals: Mapping[str, Signal], values: Floats) -> Thresholds:
    """Keeps the threshold for trades near the training rows, so faulty rows don't become usual.

    `values` are the novelties to which the gate was fitted.
    """
    novelty = signals.get(Novelty.name)
    if not isinstance(novelty, Novelty):
        return gate
    limits: dict[str, Any] = dict(gate[Novelty.name])
    highest = novelty.ceiling
    if 0 < novelty.headroom * novelty.line < math.inf:
        usual = max(rounded_quantile(values, SURELY_USUAL), novelty.line)
        highest = min(highest, usual, novelty.headroom * novelty.line)
    limits["human-review"] = min(limits["human-review"], highest)
    return {**gate, Novelty.name: limits}


def _input_novelty(
    kind: InputKind, arrays: Mapping[str, Array], has_likeness: bool
) -> InputNovelty:
    if len(kind.parts) > 1:
        return NoveltyBeside(kind, arrays, has_likeness)
    return kind.own_novelty(arrays) or RowNovelty(kind, arrays, has_likeness)


class NoveltyBeside(InputNovelty):
    """The larger of the novelty of a picture or a sequence, and that of the values beside it.

    Each is measured alone, so that neither can drown the other.
    """

    PREFIX = "values/"  # of the values' arrays, whose `offset` and `gain` give the other's scale

    def __init__(self, kind: InputKind, arrays: Mapping[str, Array], has_likeness: bool) -> None:
        self._kind = kind
        table, main = kind.parts
        of_main = {name: arrays[name] for name in arrays if not name.startswith(self.PREFIX)}
        of_values = {
            name.removeprefix(self.PREFIX): arrays[name] for name in arrays.keys() - of_main
        }
        self._offset, self._gain = of_values.pop("offset"), of_values.pop("gain")
        self._of_values = RowNovelty(table, of_values, has_likeness)
        self._of_main = _input_novelty(main, of_main, has_likeness)
        self.reference = self._of_values.reference

    def measure(self, batch: Batch) -> Floats:
        values, main = self._kind.split(batch)
        return np.asarray(np.maximum(self._scaled(values), self._of_main.measure(main)))

    def blame(self, batch: Batch, novelties: Any) -> list[str | None]:
        """Names a value if it is the stranger part, and is rare in itself or gave the novelty."""
        values, main = self._kind.split(batch)
        enough = np.maximum(np.minimum(novelties, 1), self._of_main.measure(main)) - _ROUNDING
        are_to_blame = self._scaled(values) >= enough
        of_values = self._of_values.blame(values, novelties)
        of_main = self._of_main.blame(main, novelties)
        return [
            of_values[row] if is_to_blame else of_main[row]
            for row, is_to_blame in enumerate(are_to_blame)
        ]

    def flat_deviations(self, rows: Floats) -> Floats:
        values, main = np.hsplit(rows, [self._kind.parts[0].width])
        of_values = self._of_values.flat_deviations(values)
        of_main = self._of_main.flat_deviations(main)
        return of_values if of_main is None else np.hstack([of_values, of_main])

    def _scaled(self, values: Batch) -> Floats:
        return np.asarray(self._offset + self._gain * self._of_values.measure(values))


class RowNovelty(InputNovelty):
    """The novelty of flat rows: their distance as a whole, or any closer look that gives more."""

    def __init__(self, kind: InputKind, arrays: Mapping[str, Array], has_likeness: bool) -> None:
        self._kind = kind
        self._schema = kind.schema
        self._looks = looks_from_arrays({name: arrays[name] for name in arrays if "." in name})
        self.reference = Reference(**{name: arrays[name] for name in arrays if "." not in name})
        self._feature_name = lru_cache(1024)(kind.feature_name)
        # A table's reason always names a column, since a reviewer can look at that.
        self._may_name_nothing = has_likeness and not self._schema.features
        self._projector: Projector | None = None
        is_one_tensor = len(self._schema.inputs) == 1 and not self._schema.features
        if is_one_tensor and not (self._looks or self._schema.imputation):
            self._projector = self.reference.projector()

    def measure(self, batch: Batch) -> Floats:
        if self._projector:
            tensor = batch.columns[self._schema.inputs[0].name]
            return self.reference.distance_by(self._projector, tensor.reshape(len(tensor), -1))
        return self._measure_flat(self._kind.flat(batch))

    def _measure_flat(self, rows: Floats) -> Floats:
        novelty = self.reference.distance(self._schema.filled(rows))
        for look in self._looks:
            novelty = np.fmax(novelty, look.novelty(self._seen_by(look, rows)))
        return novelty

    def measure_one(self, batch: Batch) -> float:
        if self._looks or self._projector:
            return super().measure_one(batch)
        return self.reference.distance_of_one(self._kind.flat(batch))

    def blame(self, batch: Batch, novelties: Any) -> Sequence[str | None]:
        rows = self._kind.flat(batch)
        names = list(map(self._feature_name, self._blamed_columns(rows).tolist()))
        if not self._may_name_nothing:
            return names
        if self._projector:
            own, rounding = self.measure(batch), _ROUNDING_IN_FLOAT32
        else:
            own, rounding = self._measure_flat(rows), _ROUNDING
        came_from_members = own < np.multiply(novelties, 1 - rounding)
        pairs = zip(names, came_from_members.tolist(), strict=True)
        return [None if is_inner else name for name, is_inner in pairs]

    def flat_deviations(self, rows: Floats) -> Floats:
        return self.reference.deviations(self._schema.filled(rows))[:, : self._schema.width]

    def _blamed_columns(self, rows: Floats) -> Ints:
        """Finds each row's column that stands out, in whichever measure is highest."""
        filled = self._schema.filled(rows)
        columns = self.reference.blame(filled)
        highest = self.reference.distance(filled) if self._looks else np.inf
        for look in self._looks:
            values = self._seen_by(look, rows)
            novelty = look.novelty(values)
            columns = np.where(novelty > highest, look.columns[look.blame(values)], columns)
            highest = np.fmax(highest, novelty)
        return columns

    def _seen_by(self, look: "Look", rows: Floats) -> Floats:
        if isinstance(look, OneInput):
            rows = self.reference.without_ids(self._schema.filled(rows))
        return rows[:, look.columns]


# The distance of a whole row


@dataclass
class Reference:
    """The training rows' distribution, from which a flat row has a Mahalanobis distance.

    Ids are no quantities, so each is first replaced from a table: a token by how rare it was, and
    a category by 0, or by infinity if it was never seen.
    """

    id_columns: Ints
    id_offsets: Ints  # added to a column's ids to index id_table
    id_table: Floats
    centre: Floats
    scale: Floats
    axes: Floats  # (width, kept): principal axes of the standardised rows
    variances: Floats  # along each axis, then along every direction that they leave out

    def __post_init__(self) -> None:
        self._whiten: Floats = self.axes / self.scale[:, None] / np.sqrt(self.variances[:-1])
        precision_of_the_rest = 1 / self.variances[-1]
        self._gains = self.axes * (1 / self.variances[:-1] - precision_of_the_rest)
        self._precisions = np.vecdot(self._gains, self.axes) + precision_of_the_rest
        self._axes_span_all = self.axes.shape[1] >= len(self.axes)

    def arrays(self) -> dict[str, Array]:
        """Returns what a bundle stores."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def without_ids(self, rows: Floats) -> Floats:
        """Returns the rows with each id replaced by a quantity."""
        return replace_ids(rows, self.id_columns, self.id_offsets, self.id_table)

    def distance(self, rows: Floats) -> Floats:
        """Returns each row's distance, which is infinite for a category never seen."""
        step = max(_VALUES_AT_ONCE // len(self.centre), 1)
        if len(rows) <= step:
            return self._distance(rows)
        starts = range(0, len(rows), step)
        return np.concatenate([self._distance(rows[start : start + step]) for start in starts])

    def _distance(self, rows: Floats) -> Floats:
        offsets = self.without_ids(rows) - self.centre
        whitened = product(offsets, self._whiten)
        squared: Floats = np.vecdot(whitened, whitened)
        if not self._axes_span_all:
            standard = offsets / self.scale
            rest = np.vecdot(standard, standard) - np.vecdot(whitened**2, self.variances[:-1])
            squared += np.maximum(rest, 0) / self.variances[-1]
        if len(self.id_columns):
            squared[np.isnan(squared)] = np.inf
        return np.sqrt(squared)

    def projector(self) -> Projector | None:
        """Returns a quicker way to the distance, if the rows are of a kind that it suits."""
        if len(self.id_columns) or self._axes_span_all:
            return None
        if not Projector.suits(self.centre, self.scale):
            return None
        return Projector(self.centre, self.scale, self.axes)

    @np.errstate(all="ignore")
    def distance_by(self, projector: Projector, rows: Array) -> Floats:
        """Returns the same as `distance`, to about four digits."""
        along_axes, squared_lengths = projector.project(rows)
        squares = np.square(along_axes)
        rest = np.maximum(squared_lengths - np.add.reduce(squares, 1), 0)
        squared = np.vecdot(squares, 1 / self.variances[:-1]) + rest / self.variances[-1]
        distances: Floats = np.sqrt(squared)
        # Where a row lies almost wholly along the axes, little but rounding is left of the rest.
        is_precise = squared_lengths / self.variances[-1] / squared <= _MOST_CANCELLED
        is_precise &= np.isfinite(squared)
        if not is_precise.all():
            distances[~is_precise] = self.distance(rows[~is_precise].astype(np.float64))
        return distances

    def distance_of_one(self, row: Floats) -> float:
        """Returns the distance of a lone row, in fewer calls where that is possible."""
        if len(self.id_columns) or not self._axes_span_all:
            return float(self.distance(row)[0])
        return math.hypot(*(row[0] - self.centre).dot(self._whiten).tolist())

    def spreads(self) -> Floats:
        """Returns each column's standard deviation, as the distance has it."""
        rest = self.variances[-1]
        return np.asarray(self.scale * np.sqrt(self.axes**2 @ (self.variances[:-1] - rest) + rest))

    def deviations(self, rows: Floats) -> Floats:
        """Returns each value's standard deviations from its column's centre."""
        return (self.without_ids(rows) - self.centre) / self.scale

    def blame(self, rows: Floats) -> Ints:
        """Finds each row's column whose correction alone would shorten the distance most."""
        if self._axes_span_all and not len(self.id_columns):
            shortenings: Floats = abs(product(rows - self.centre, self._shortening))
            return np.asarray(shortenings.argmax(axis=1))
        standard = self.deviations(rows)
        unseen = np.isinf(standard)
        standard[unseen] = 0
        pull = product(product(standard, self._gains), self.axes.T) + standard / self.variances[-1]
        blamed: Ints = np.where(unseen, np.inf, pull * pull / self._precisions).argmax(axis=1)
        return blamed

    @cached_property
    def _shortening(self) -> Floats:
        """The steps of `blame` as one square matrix, which only narrow rows can afford."""
        precision = product(self._gains, self.axes.T) + np.eye(len(self.axes)) / self.variances[-1]
        return np.asarray(precision / self.scale[:, None] / np.sqrt(self._precisions))


def replace_ids(rows: Floats, columns: Ints, offsets: Ints, table: Floats) -> Floats:
    """Looks up the ids of these columns in a table, in which each column has its offset."""
    if not len(columns):
        return rows
    values = rows.copy()
    values[:, columns] = table[rows[:, columns].astype(np.int64) + offsets]
    return values


# Closer looks, for what the distance of a whole row would miss


@dataclass
class Look(ABC):
    """Scores some of a row's columns. `offset` and `gain` put that on the scale of the distance."""

    kind: ClassVar[str]
    columns: Ints
    offset: Floats
    gain: Floats

    def novelty(self, values: Floats) -> Floats:
        """Returns each row's novelty, from the values of this look's columns."""
        return np.asarray(self.offset + self.gain * self.score(values))

    @abstractmethod
    def score(self, values: Floats) -> Floats:
        """Returns each row's score, in the look's own units."""

    @abstractmethod
    def blame(self, values: Floats) -> Ints:
        """Finds each row's worst value, as a place among this look's columns."""


@dataclass
class OneInput(Look):
    """The distance within one input, so that a picture can't drown the values beside it."""

    kind = "input"
    centre: Floats
    scale: Floats
    axes: Floats
    variances: Floats

    def __post_init__(self) -> None:
        self._reference = Reference(
            id_columns=np.empty(0, np.int64),
            id_offsets=np.empty(0, np.int64),
            id_table=np.empty(0),
            centre=self.centre,
            scale=self.scale,
            axes=self.axes,
            variances=self.variances,
        )

    def score(self, values: Floats) -> Floats:
        return self._reference.distance(values)

    def blame(self, values: Floats) -> Ints:
        return self._reference.blame(values)


@dataclass
class WorstStep(Look):
    """The value of a sequence that lies furthest out. Padding is no value, and widens no range."""

    kind = "steps"
    padding: Floats  # by column, as are the others
    middle: Floats
    below: Floats  # how far from the middle the usual values reach
    above: Floats

    def score(self, values: Floats) -> Floats:
        return np.asarray(self._reaches(values).max(axis=1))

    def blame(self, values: Floats) -> Ints:
        return np.asarray(self._reaches(values).argmax(axis=1))

    def _reaches(self, values: Floats) -> Floats:
        offsets = values - self.middle
        reaches = np.maximum(offsets / self.above, -offsets / self.below)
        return np.where(values.astype(np.float32) == self.padding, 0, reaches)


@dataclass
class LearntValues(Look):
    """One column that the members look up among the values that they were trained on."""

    kind = "learnt"
    known: Floats

    def score(self, values: Floats) -> Floats:
        is_known = np.isin(values[:, 0].astype(np.float32), self.known) | np.isnan(values[:, 0])
        return np.where(is_known, 0.0, np.inf)

    def blame(self, values: Floats) -> Ints:
        return np.zeros(len(values), np.int64)


_LOOKS: dict[str, type[Look]] = {look.kind: look for look in (OneInput, WorstStep, LearntValues)}


def looks_as_arrays(looks: Sequence[Look]) -> dict[str, Array]:
    """Names each look's arrays for the novelty file, as in steps.0.middle."""
    return {
        f"{look.kind}.{number}.{part.name}": np.asarray(getattr(look, part.name))
        for number, look in enumerate(looks)
        for part in fields(look)
    }


def looks_from_arrays(arrays: Mapping[str, Array]) -> list[Look]:
    """Reads back what `looks_as_arrays` gave."""
    parts_by_look: dict[tuple[str, str], dict[str, Array]] = {}
    for name, array in arrays.items():
        kind, number, part = name.split(".")
        parts_by_look.setdefault((kind, number), {})[part] = array
    return [_LOOKS[kind](**parts) for (kind, _), parts in parts_by_look.items()]
