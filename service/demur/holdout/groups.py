"""Reads from labelled rows which of them go together, by their groups, times and copies."""

from dataclasses import replace

import numpy as np

from demur.arrays import Array, Bools, Ints
from demur.core.context import meaning_of
from demur.core.maths.dependence import Dependence, Grouping, labels_of, lies_within, usual_size
from demur.files.labelled import Labelled
from demur.files.tables.cells import MISSING

MAX_SUBGROUPS = 1000


def dependence_of(data: Labelled, gap: int) -> Dependence:
    """Finds how the rows depend on each other, if `gap` later times depend on each time."""
    copies = None if data.copies is None else Grouping(labels_of(data.copies))
    groupings = [copies] if copies else []
    for column, cells in data.groups.items():
        groupings.append(Grouping(group_labels(cells, data.places), column=column))
    if data.times is not None:
        groupings.append(Grouping(labels_of(data.times), gap=gap, column=data.time_column))
    # One that lies within another, as visits within a patient, adds nothing to it.
    for grouping in list(groupings):
        others = [other for other in groupings if other is not grouping]
        wider = [np.arange(len(data)), *(other.labels for other in others)]
        if not grouping.gap and any(lies_within(grouping.labels, labels) for labels in wider):
            groupings = others
    if len(groupings) > 1 and groupings[0] is copies:
        # Copies multiply a variance by their size, so a few of them add little to it.
        extra_copies = usual_size(copies.labels) - 1
        groupings[0] = replace(copies, share=min(extra_copies, 1))
    return Dependence(len(data), tuple(groupings))


def labels_by_meaning(cells: Array) -> Ints:
    """Numbers the cells from 0, in sorted order. Spellings of one value are equal, as when live."""
    spellings = list(dict.fromkeys(cells))
    meanings = np.fromiter(map(meaning_of, spellings), object, len(spellings))
    labels = dict(zip(spellings, labels_of(meanings).tolist(), strict=True))
    return np.fromiter(map(labels.__getitem__, cells), int, len(cells))


def blanks(cells: Array) -> Bools:
    """Flags the cells that are empty, or hold a mark for a missing value."""
    marks = {text for text in set(cells) if text.strip().lower() in MISSING}
    return np.fromiter(map(marks.__contains__, cells), bool, len(cells))


def group_labels(ids: Array, lines: Ints | None) -> Ints:
    """Numbers each row's group. A blank is no id and may hide any, so it joins the id above it.

    `lines` are the rows' places in their file, where a patient's visits usually stand together.
    """
    order = np.arange(len(ids)) if lines is None else np.argsort(lines)
    is_filled = ~blanks(ids)[order]
    last_filled = np.maximum.accumulate(
        np.where(is_filled, np.arange(len(ids)), is_filled.argmax())
    )
    return labels_of(labels_by_meaning(ids)[order][last_filled])[np.argsort(order)]
