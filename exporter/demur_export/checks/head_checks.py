"""Refuses members whose answers are not what the head says."""

from collections import Counter
from functools import partial

import numpy as np
import onnx

from demur.arrays import Floats
from demur.engine.graphs import OUTPUT
from demur.errors import ExportError
from demur.heads.head import HeadType
from demur.heads.output_checks import MemberOutputs
from demur_export.conversion.graphs import Conversion, Original
from demur_export.members.onnx.inspection import KEEPS_VALUES, origins

_CLEAR_LEAD = 0.1  # in probability. Rounding, or a calibration of its own, may tip a closer row.
_TOLERATED = 0.02  # of the rows


@np.errstate(all="ignore")
def check_head(
    head: HeadType, conversion: Conversion, answers: Floats, rows_are_real: bool
) -> None:
    """Refuses answers that the head can't mean. `answers` is (members, rows, values)."""
    for original, graph, answer in zip(
        conversion.originals, conversion.graphs, answers, strict=True
    ):
        label = original.label
        finite = answer[np.isfinite(answer).all(axis=1)]
        if not len(finite):
            raise ExportError(
                f"{label} answers NaN or infinity to every row tried. Check its weights, and "
                "give `data=`, so that it is tried on real rows."
            )
        ends_in_probabilities = partial(_ends_in_probabilities, graph)
        head.check_member(MemberOutputs(label, finite, rows_are_real, ends_in_probabilities))
    if rows_are_real:
        head.check_real_outputs(answers)


def _ends_in_probabilities(graph: bytes) -> bool:
    """Tells whether the last step is a sigmoid or softmax, since small logits look alike."""
    last = origins(onnx.load_from_string(graph).graph, OUTPUT, KEEPS_VALUES).values()
    return all(
        node is not None
        and (
            node.op_type in ("Sigmoid", "HardSigmoid", "Softmax")
            or any(attribute.s in (b"LOGISTIC", b"SOFTMAX") for attribute in node.attribute)
        )
        for node in last
    )


def check_labels(head: HeadType, conversion: Conversion, rows: Floats, answers: Floats) -> None:
    """Compares the likeliest class with a classifier's own label, where its graph gives one.

    `answers` are those of the originals to `rows`: (members, rows, values).
    """
    for original, answer in zip(conversion.originals, answers, strict=True):
        chances = head.class_chances(answer[None]) if original.labels else None
        if chances is not None:
            _require_agreement(original, rows, chances[0], conversion.classes)


def _require_agreement(
    original: Original, rows: Floats, chances: Floats, classes: tuple[str, ...]
) -> None:
    second, first = np.sort(chances, axis=1)[:, -2:].T
    clear = first - second > _CLEAR_LEAD
    labels = np.array(original.own_labels(rows))[clear].tolist()
    pairs = Counter(zip(labels, chances.argmax(axis=1)[clear].tolist(), strict=True))
    meant = _outputs_by_label(pairs, classes, chances.shape[1])
    differing = sum(count for (label, place), count in pairs.items() if meant.get(label) != place)
    if differing > _TOLERATED * len(rows):
        raise ExportError(
            f"{original.label} gives another label than the class with its highest score, for "
            f"{differing / len(rows):.0%} of the rows tried. So those scores aren't what `head=` "
            "says, or it has a cut of its own. Convert a model that gives probabilities, and set "
            "any cut with `demur calibrate --threshold`."
        )


def _outputs_by_label(
    pairs: Counter[tuple[str, int]], classes: tuple[str, ...], count: int
) -> dict[str, int]:
    """Finds the output that each label stands for: by name, as a position, or by best fit."""
    for names in (classes, map(str, range(count))):
        places = {name: place for place, name in enumerate(names)}
        if all(label in places for label, _ in pairs):
            return places
    places = {}
    for (label, place), _ in pairs.most_common():
        if label not in places and place not in places.values():
            places[label] = place
    return places
