"""Checks the bundle's labels against a classifier's own, where its graph has a label output."""

from collections import Counter

import numpy as np

from demur.arrays import Floats
from demur.bundle.heads import Head
from demur.errors import ExportError
from demur.heads.classification import probabilities
from demur_export.conversion.graphs import Conversion, Original

_CLEAR_LEAD = 0.1  # in probability. Rounding, or a calibration of its own, may tip a closer row.
_TOLERATED = 0.02  # of the rows


def check_labels(head: Head, conversion: Conversion, rows: Floats, answers: Floats) -> None:
    """`answers` are those of the originals to `rows`: (members, rows, values)."""
    for original, own in zip(conversion.originals, answers, strict=True):
        if original.labels:
            (chances,) = probabilities(head, own[None])
            _require_agreement(original, rows, chances, conversion.classes)


def _require_agreement(
    original: Original, rows: Floats, chances: Floats, classes: tuple[str, ...]
) -> None:
    second, first = np.sort(chances, axis=1)[:, -2:].T
    clear = first - second > _CLEAR_LEAD
    labels = np.array(original.own_labels(rows))[clear].tolist()
    pairs = Counter(zip(labels, chances.argmax(axis=1)[clear].tolist(), strict=True))
    meant = _places(pairs, classes, chances.shape[1])
    differing = sum(count for (label, place), count in pairs.items() if meant.get(label) != place)
    if differing > _TOLERATED * len(rows):
        raise ExportError(
            f"{original.label} gives another label than the class with its highest score, for "
            f"{differing / len(rows):.0%} of the rows tried. So those scores aren't what --head "
            "says, or it has a cut of its own. Convert a model that gives probabilities, and set "
            "any cut with `demur calibrate --threshold`."
        )


def _places(
    pairs: Counter[tuple[str, int]], classes: tuple[str, ...], count: int
) -> dict[str, int]:
    """The output that each label stands for: by its name, as a position, or else by best fit."""
    for names in (classes, map(str, range(count))):
        places = {name: place for place, name in enumerate(names)}
        if all(label in places for label, _ in pairs):
            return places
    places = {}
    for (label, place), _ in pairs.most_common():
        if label not in places and place not in places.values():
            places[label] = place
    return places
