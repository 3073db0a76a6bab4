"""Finds the dates and ids among the columns that the user didn't name."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.special import gammaincc
from scipy.stats import rankdata

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.dependence import labels_of, usual_size
from demur.errors import DataError
from demur.files import column_names
from demur.files.sources import Source
from demur.files.tables.cells import MISSING
from demur.files.times import Stamps, as_seconds, read_stamps
from demur.holdout.groups import blanks, labels_by_meaning
from demur.spellings import is_date, read_number

_MOST_COLUMNS = 40
_FIRST_ROWS = 100
_REPEATED = 0.05  # of the rows, that have the value of an earlier one
_FEW_VALUES = 20  # so few are categories, such as wards, which new rows will have too
# Rows, on average. A large group is a category too, unless its name says not.
_SMALL_GROUP = 10
_LARGE_GROUP = 100
_IN_ORDER = 0.9  # of the steps from row to row, for plain numbers to be times
_CROWDED = 0.5  # of the rows, in a quarter of the different numbers
_NEIGHBOURS = 4  # successive numbers, among which a measurement's effect hardly changes
_ALIKE = 1.2  # the variance between groups, over that by chance
_BY_CHANCE = 1e-5  # since a wide file has many columns, and each is tried in several ways


class CellType(Enum):
    """What a column's first cells look like."""

    DATES = auto()
    TEXT = auto()
    WHOLE_NUMBERS = auto()


@dataclass(frozen=True, eq=False)
class UnnamedColumn:
    """A column that the user didn't name, and that may hold dates or ids."""

    name: str
    kind: CellType
    cells: Array
    labels: Ints  # from 0, and for numbers in their order. Each blank has its own, after the rest.
    filled: Bools  # the rows that aren't blank

    @property
    def count(self) -> int:
        """The number of its different values, of which a blank is none."""
        return int(self.labels[self.filled].max(initial=-1)) + 1

    @property
    def repeats(self) -> bool:
        """Whether enough rows have the value of an earlier one for it to group them."""
        return self.count > 1 and int(self.filled.sum()) - self.count > _REPEATED * len(self.labels)


def read_columns(
    source: Source, places: Ints, used: Collection[str], features: Collection[str]
) -> list[UnnamedColumn]:
    """Reads the rows at `places` of the columns that may hold dates or ids.

    A feature counts only if its name says that it is an id.
    """
    passed_over = set(map(source.find, used))
    passed_over |= {source.find(name) for name in features if not column_names.names_ids(name)}
    names = [name for name in source.columns if name not in passed_over]
    names.sort(key=lambda name: not column_names.names_ids(name))
    kinds = dict(list(_kinds(source, names))[:_MOST_COLUMNS])
    codes: dict[str, dict[str, int]] = {name: {} for name in kinds}
    parts: dict[str, list[Ints]] = {name: [] for name in kinds}
    for chunk in source.chunks([], list(kinds)) if kinds else ():
        for name in kinds:
            parts[name].append(_coded(chunk.texts[name], codes[name]))
    columns = []
    for name, kind in kinds.items():
        texts = np.fromiter(codes.pop(name), object)
        columns.append(_column(name, kind, texts, np.concatenate(parts.pop(name))[places]))
    return columns


def _coded(cells: list[str | None], codes: dict[str, int]) -> Ints:
    """Gives each cell its code, and adds one to `codes` for each new text."""
    return np.array([codes.setdefault(cell or "", len(codes)) for cell in cells])


def _kinds(source: Source, names: list[str]) -> Iterator[tuple[str, CellType]]:
    """Judges each column by its first cells. Fractions are measurements, and are left out."""
    for name in names:
        with contextlib.suppress(DataError):  # it doesn't hold single values
            first = next(source.chunks([], [name], rows=_FIRST_ROWS)).texts[name]
            cells = [cell for cell in first if cell and cell.lower() not in MISSING]
            numbers = [min(read_number(cell).values(), default=None) for cell in cells]
            if cells and all(map(is_date, cells)):
                yield name, CellType.DATES
            elif None in numbers or column_names.names_ids(name):
                yield name, CellType.TEXT
            elif all(number is not None and number.is_integer() for number in numbers):
                yield name, CellType.WHOLE_NUMBERS


def _column(name: str, kind: CellType, texts: Array, codes: Ints) -> UnnamedColumn:
    blank = blanks(texts)[codes]
    values = labels_by_meaning(texts)
    if (
        kind is CellType.WHOLE_NUMBERS
    ):  # by rank, in which long ids that floats would merge stay apart
        numbers = np.fromiter(map(_least_reading, texts), float, len(texts))
        values = np.unique(np.c_[numbers, values], axis=0, return_inverse=True)[1]
    by_row = np.where(blank, len(texts) + np.arange(len(codes)), values[codes])
    return UnnamedColumn(name, kind, cells=texts[codes], labels=labels_of(by_row), filled=~blank)


def _least_reading(text: str) -> float:
    return min(read_number(text).values(), default=np.inf)


def time_column(
    source: Source, places: Ints, columns: list[UnnamedColumn]
) -> tuple[UnnamedColumn, Stamps] | None:
    """Finds the column that says when each row was seen, if one plainly does."""
    for column in sorted(columns, key=lambda column: not column_names.names_times(column.name)):
        is_dated = column.kind is CellType.DATES and not column_names.names_personal_dates(
            column.name
        )
        is_counted = column.kind is CellType.WHOLE_NUMBERS and column_names.names_times(column.name)
        if column.count <= _FEW_VALUES or not (is_dated or is_counted):
            continue
        try:
            chunks = source.chunks([], [], [column.name])
            moments = np.concatenate([chunk.times[column.name] for chunk in chunks])[places]
        except DataError:  # its dates can still be told apart, as text
            continue
        if np.isnan(moments).any():
            continue
        in_order = np.mean(np.diff(moments) >= 0) >= _IN_ORDER
        if is_dated or in_order or as_seconds(np.unique(moments)) is not None:
            return column, read_stamps(moments, column.cells)
    return None


def names_groups(column: UnnamedColumn, errors: Floats, times: Floats | None) -> bool:
    """Says whether rows with one value must count together. `errors` is (rows, any)."""
    if not column.repeats:
        return False
    if column_names.names_people(column.name):
        return True
    labels, errors = labels_of(column.labels[column.filled]), errors[column.filled]
    if column.kind is CellType.DATES:
        return _err_together(labels, errors)
    size = usual_size(labels)  # so that a few large groups make a category
    distinct_times = 0 if times is None else len(np.unique(times))
    at_most_times = distinct_times > _FEW_VALUES and 2 * size >= distinct_times  # as symbols are
    if len(labels) / size <= _FEW_VALUES or at_most_times:
        return False
    if column_names.names_ids(column.name):
        # Larger groups, such as wards, show plainly whether their rows err together.
        return size <= _SMALL_GROUP or _err_together(labels, errors)
    if size > _LARGE_GROUP:
        return False
    if column.kind is CellType.WHOLE_NUMBERS:
        return _numbers_are_ids(labels, errors)
    return _err_together(labels, errors)


def requests_are_times(requests: Ints, errors: Floats) -> bool:
    """Says whether the rows of one live request err together, as a day's stocks do."""
    labels = labels_of(requests)
    return _FEW_VALUES < labels.max() + 1 < len(labels) and _err_together(labels, errors)


def _numbers_are_ids(labels: Ints, errors: Floats) -> bool:
    """Tells ids from measurements that happen to be whole numbers.

    Rows with one length of stay err alike, but so do those with the next length. An id means
    nothing to its neighbours, so numbers are compared only with those. Nor do ids crowd into one
    part of their range, as counts of days do, whose neighbours may differ sharply.
    """
    quarters = np.bincount(4 * labels // (labels.max() + 1)) / len(labels)
    return quarters.max() <= _CROWDED and _err_together(labels, errors, _NEIGHBOURS)


def _err_together(labels: Ints, errors: Floats, neighbours: int | None = None) -> bool:
    """Runs an analysis of variance on ranks, among all groups or among so many `neighbours`."""
    sizes = np.bincount(labels)
    windows = np.arange(len(sizes)) // (neighbours or len(sizes))
    rows = np.bincount(windows, sizes)  # in each window, as are the groups
    groups = np.bincount(windows)
    window_of_row = windows[labels]
    freedom = np.maximum(rows - 1, 1)
    for ranks in rankdata(errors, axis=0).T:
        rest = ranks - (np.bincount(window_of_row, ranks) / rows)[window_of_row]
        squares = np.bincount(window_of_row, rest**2)
        between = (np.bincount(labels, rest) ** 2 / sizes).sum()
        expected = (squares * (groups - 1) / freedom).sum()
        variance = (2 * squares**2 * (groups - 1) * (rows - groups) / freedom**2 / (rows + 1)).sum()
        if variance > 0 and between > _ALIKE * expected:
            # By chance it is skewed, like a gamma variable with that mean and variance.
            rate = expected / variance
            if gammaincc(rate * expected, rate * between) < _BY_CHANCE:
                return True
    return False
