"""Which rows depend on each other, and how much evidence they are worth together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Array, Bools, Ints
from demur.bundle import manifest
from demur.core.context import meaning_of
from demur.core.maths.fingerprints import row_hashes
from demur.files.labelled import Labelled
from demur.files.tables.cells import MISSING


@dataclass(frozen=True)
class Grouping:
    labels: Ints  # each row's group, from 0, and for times in their order
    gap: int = 0  # this many later groups depend on each one
    column: str | None = None
    share: float = 1.0  # of its variance, that comes on top of the other groupings'

    @property
    def span(self) -> int:
        """The successive groups that are together worth one."""
        return self.gap + 1

    @property
    def variance_factor(self) -> float:
        """Turns the variance of its groups' sums into what it adds to the whole."""
        return self.share * self.span


@dataclass(frozen=True)
class Dependence:
    """Independent rows have no groupings."""

    rows: int
    groupings: tuple[Grouping, ...] = ()

    @classmethod
    def of(cls, data: Labelled, gap: int) -> "Dependence":
        copies = None if data.copies is None else Grouping(labels_of(data.copies))
        groupings = [copies] if copies else []
        for column, cells in data.groups.items():
            groupings.append(Grouping(group_labels(cells, data.places), column=column))
        if data.times is not None:
            groupings.append(Grouping(labels_of(data.times), gap, data.time_column))
        # One that lies within another, as visits within a patient, adds nothing to it.
        for one in list(groupings):
            others = [it for it in groupings if it is not one]
            wider = [np.arange(len(data)), *(it.labels for it in others)]
            if not one.gap and any(lies_within(one.labels, it) for it in wider):
                groupings = others
        if len(groupings) > 1 and groupings[0] is copies:
            # Copies multiply a variance by their size, so a few of them add little to it.
            extra_copies = usual_size(copies.labels) - 1
            groupings[0] = replace(copies, share=min(extra_copies, 1))
        return cls(len(data), tuple(groupings))

    def take(self, chosen: Array) -> "Dependence":
        """`chosen` holds positions."""
        kept = (replace(it, labels=labels_of(it.labels[chosen])) for it in self.groupings)
        return Dependence(len(chosen), tuple(kept))

    def weight(self, grouping: Grouping) -> float:
        """A group's worth. Rows linked in several ways vary by the sum of those, at most."""
        ways_linked = sum(other.share for other in self.groupings)
        return 1 / (grouping.span * ways_linked)

    def stored(self, data: Labelled) -> tuple[manifest.Grouping, ...]:
        """For the breaker. A column that has no repeats here may well have some live."""
        found = tuple(
            manifest.Grouping(
                column=it.column, largest=np.bincount(it.labels).max(), weight=self.weight(it)
            )
            for it in self.groupings
        )
        named = next(filter(None, [*data.groups, data.time_column]), None)
        return found or ((manifest.Grouping(column=named, largest=1, weight=1),) if named else ())

    @property
    def independent(self) -> int:
        counts = (
            math.ceil((grouping.labels.max(initial=-1) + 1) / grouping.span)
            for grouping in self.groupings
        )
        return min(counts, default=self.rows)

    @property
    def effective(self) -> int:
        """The independent rows whose mean is as steady. Unequal groups are worth fewer."""
        if not self.rows:
            return 0
        counts = (
            self.weight(grouping) * self.rows / usual_size(grouping.labels)
            for grouping in self.groupings
        )
        return min((math.ceil(round(it, 6)) for it in counts), default=self.rows)

    def turns(self, data: Labelled) -> Ints:
        """For each row, the place of its group in an order: by time, or else at random."""
        labels = self.groupings[0].labels if self.groupings else np.arange(self.rows)
        count = labels.max() + 1
        # Seeded by the rows, so that no place in their order is always the pilot's.
        order = np.random.default_rng(int(row_hashes(data.rows).sum())).permutation(count)
        if data.times is not None:
            starts = np.full(count, np.inf)
            np.minimum.at(starts, labels, data.times)
            order = order[np.argsort(starts[order], kind="stable")]
        return np.argsort(order)[labels]

    def split(self, data: Labelled, pilot_share: float) -> tuple[Ints, Ints]:
        """The rows that propose and those that test: whole groups, and the earliest propose."""
        turns, gap = self.turns(data), self.groupings[0].gap if self.groupings else 0
        proposing = max(1, round(pilot_share * (turns.max() + 1)))
        return np.flatnonzero(turns < proposing), np.flatnonzero(turns >= proposing + gap)


def one_order(data: Labelled) -> Ints:
    """The rows' places in an order that is the same however the file was sorted."""
    times = [] if data.times is None else [data.times]
    texts = map(labels_by_meaning, [*data.context.values(), *data.groups.values()])
    order = [*data.truth.reshape(len(data), -1).T, row_hashes(data.rows), *times]
    return np.lexsort([*texts, *order])


def labels_by_meaning(cells: Array) -> Ints:
    """From 0, in sorted order. They are equal for spellings of one value, as in live rows."""
    spellings = list(dict.fromkeys(cells))
    meanings = np.fromiter(map(meaning_of, spellings), object, len(spellings))
    labels = dict(zip(spellings, labels_of(meanings).tolist(), strict=True))
    return np.fromiter(map(labels.__getitem__, cells), int, len(cells))


def blanks(cells: Array) -> Bools:
    """The cells that are empty, or hold a mark for a missing value."""
    marks = {text for text in set(cells) if text.strip().lower() in MISSING}
    return np.fromiter(map(marks.__contains__, cells), bool, len(cells))


def group_labels(ids: Array, lines: Ints | None) -> Ints:
    """Each row's group. A blank is no id and may hide any, so its row joins the id above it.

    `lines` are the rows' places in their file, where a patient's visits usually stand together.
    """
    order = np.arange(len(ids)) if lines is None else np.argsort(lines)
    is_filled = ~blanks(ids)[order]
    last_filled = np.maximum.accumulate(
        np.where(is_filled, np.arange(len(ids)), is_filled.argmax())
    )
    return labels_of(labels_by_meaning(ids)[order][last_filled])[np.argsort(order)]


def labels_of(values: Array) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def usual_size(labels: Ints) -> float:
    """The rows in the group of the average row."""
    return float((np.bincount(labels) ** 2).sum() / len(labels))


def lies_within(inner: Ints, outer: Ints) -> bool:
    return bool(len(np.unique(inner * len(outer) + outer)) == inner.max() + 1)
