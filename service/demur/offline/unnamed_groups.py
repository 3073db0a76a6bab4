"""Finds a column of dates or ids that repeats, which is a sign that rows aren't independent."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from demur.arrays import Ints
from demur.bundle.manifest import Manifest
from demur.errors import DataError, quoted
from demur.files.column_names import names_ids, names_times
from demur.files.labelled import Columns
from demur.files.sources import Source
from demur.files.tables.spellings import is_date, read_number
from demur.offline.calibration.dependence import lies_within

_MOST_COLUMNS, _FIRST_ROWS = 30, 100
_REPEATED = 0.05  # of the rows, that have the value of an earlier one
_MANY_NAMES = 50  # fewer are more like categories than ids


def unnamed_groups(source: Source, manifest: Manifest, columns: Columns) -> Iterator[str]:
    """Warnings. A column is passed over if it lies within one that was named."""
    named = [it for it in map(source.find, [*columns.groups, columns.time or ""]) if it]
    taken = {*named, *map(source.find, [*columns.targets, *columns.context])}
    features = set(map(source.find, manifest.input_schema.features or ()))
    others = [it for it in source.columns if it not in taken]
    # A feature called "day" is more likely a measurement.
    likely = [it for it in others if _by_name(it) == "--group-column"]
    rest = sorted((it for it in others if it not in features), key=lambda it: not _by_name(it))
    options = {it: _option(source, it) for it in [*likely, *rest][:_MOST_COLUMNS]}
    if not (suspects := [it for it, option in options.items() if option]):
        return
    labels = _labels(source, list(dict.fromkeys([*named, *suspects])))
    for column in suspects:
        own = labels[column]
        count = int(own.max()) + 1
        like_ids = _by_name(column) or options[column] == "--time-column" or count > _MANY_NAMES
        repeats = len(own) - count > _REPEATED * len(own)
        if like_ids and repeats and not any(lies_within(own, labels[it]) for it in named):
            yield (
                f"The {len(own):,} rows of {source.name} have only {count:,} different values of "
                f"{quoted(column)}, and each row counts as new evidence. If rows with one value "
                f"err together, no coverage or promise holds: calibrate with {options[column]} "
                f"{quoted(column)}."
            )


def _by_name(column: str) -> str | None:
    if names_ids(column):
        return "--group-column"
    return "--time-column" if names_times(column) else None


def _option(source: Source, column: str) -> str | None:
    """The one that would name it, judging by its first cells."""
    with contextlib.suppress(DataError):  # it doesn't hold single values
        first = next(source.chunks([], [column], rows=_FIRST_ROWS))
        if cells := list(filter(None, first.texts[column])):
            if all(map(is_date, cells)):
                return "--time-column"
            return _by_name(column) or (None if any(map(read_number, cells)) else "--group-column")
    return None


def _labels(source: Source, columns: Sequence[str]) -> dict[str, Ints]:
    """An empty cell repeats nothing."""
    chunks, found = list(source.chunks([], columns)), {}
    for column in columns:
        cells, seen = [cell for it in chunks for cell in it.texts[column]], dict[object, int]()
        found[column] = np.array(
            [seen.setdefault(it or at, len(seen)) for at, it in enumerate(cells)]
        )
    return found
