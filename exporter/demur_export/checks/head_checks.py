"""Refuses members whose answers are not what the head says."""

import logging
from collections import Counter

import numpy as np
import onnx

from demur.arrays import Bools, Floats
from demur.bundle.heads import Head
from demur.engine.graphs import OUTPUT
from demur.errors import ExportError
from demur.heads import HEADS
from demur.heads.probabilities import is_distribution
from demur_export.conversion.graphs import Conversion, Original
from demur_export.members.onnx.inspection import KEEPS_VALUES, origins

_INDEPENDENT = (
    "Independent sigmoids answer separate questions, so return their logits, for the head "
    "multi-label. If exactly one class is true, divide them by their sum inside the member."
)

_NEAR = 0.02  # to 0 or 1
_CROWDING = 0.05  # the share of the values that lie so near


_CLEAR_LEAD = 0.1  # in probability. Rounding, or a calibration of its own, may tip a closer row.
_TOLERATED = 0.02  # of the rows


log = logging.getLogger(__name__)


@np.errstate(all="ignore")
def check_head(head: Head, conversion: Conversion, answers: Floats, rows_are_real: bool) -> None:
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
        if head is Head.PROBABILITIES:
            _check_probabilities(label, finite)
        elif head is Head.LOGITS:
            _check_logits(label, finite, graph)
        elif head is Head.MULTI_LABEL and _are_shares(finite) and _ends_in_probabilities(graph):
            raise ExportError(
                f"{label} returns probabilities, and the head multi-label takes a logit for each "
                "finding. Leave out its last sigmoid."
            )
        elif head in (Head.VARIANCE, Head.STD):
            fix = 'If that output is a log-variance, pass `head="mean,logvar"`.'
            negative = np.split(finite, 2, axis=1)[1] < 0
            _check_rare(f"{label} gives a negative {head.parts[1]}", negative, fix, rows_are_real)
        elif head is Head.STUDENT:
            _, scales, dfs = np.split(finite, 3, axis=1)
            fix = "Return the scale itself, and not its logarithm."
            _check_rare(f"{label} gives a scale of 0 or less", scales <= 0, fix, rows_are_real)
            fix = "There is then no variance. Return df as 2 + softplus(x), after mean and scale."
            _check_rare(f"{label} gives a df of 2 or less", dfs <= 2, fix, rows_are_real)
    if head in (Head.LOGITS, Head.MULTI_LABEL) and rows_are_real and _press_on_a_bound(answers):
        raise ExportError(
            "The members' outputs reach 0 or 1 and never pass them, so they are probabilities, "
            f'which the head {head} would distort. Pass `head="probabilities"`, or return logits.'
        )


def _press_on_a_bound(values: Floats) -> bool:
    """Tells whether the values crowd up to 0 or 1 and never pass them.

    A weak model's logits may all lie between 0 and 1, but they don't crowd up to an end.
    """
    near = np.mean((values < _NEAR) | (values > 1 - _NEAR))
    return bool(_are_shares(values) and np.ptp(values) > 10 * _NEAR and near > _CROWDING)


def _check_rare(fault: str, faulty: Bools, fix: str, rows_are_real: bool) -> None:
    """Refuses a fault that many rows show, and warns of one that a few do."""
    share = faulty.any(axis=1).mean()
    if share > (0.1 if rows_are_real else 0.5):
        raise ExportError(f"{fault} for {share:.0%} of the rows tried. {fix}")
    if share:
        log.warning(
            "%s for %s of the rows tried; such rows abstain. %s", fault, f"{share:.0%}", fix
        )


def _check_logits(label: str, values: Floats, graph: bytes) -> None:
    sum_to_one = values.shape[1] > 1 and is_distribution(values).all()
    if sum_to_one or (_are_shares(values) and _ends_in_probabilities(graph)):
        fix = 'Pass `head="probabilities"`.' if sum_to_one or values.shape[1] == 1 else _INDEPENDENT
        raise ExportError(
            f"{label} returns probabilities, and the head logits would distort them. {fix}"
        )


def _check_probabilities(label: str, values: Floats) -> None:
    full = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
    wrong = ~is_distribution(full)
    if not wrong.any():
        return
    total = np.median(full.sum(axis=1))
    if total > 0 and is_distribution(full / total).all():
        fix = f"They always sum to {total:.3g}, so divide them by that inside the member."
    elif _are_shares(values):
        fix = _INDEPENDENT
    elif wrong.mean() < 0.1 and values.shape[1] > 1:
        fix = "Most of its rows are, so clip and rescale the others inside the member."
    else:
        fix = 'If it ends without a softmax or sigmoid, or in log_softmax, pass `head="logits"`.'
    shown = ", ".join(f"{value:.3g}" for value in values[wrong][0, :5])
    raise ExportError(
        f"{label} returns [{shown}], which are no probabilities of classes: those lie between 0 "
        f"and 1 and sum to 1. {fix}"
    )


def _are_shares(values: Floats) -> bool:
    """Tells whether each value could be the probability of something."""
    return bool(is_distribution(np.stack([1 - values, values], axis=-1)).all())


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


def check_labels(head: Head, conversion: Conversion, rows: Floats, answers: Floats) -> None:
    """Compares the likeliest class with a classifier's own label, where its graph gives one.

    `answers` are those of the originals to `rows`: (members, rows, values).
    """
    for original, answer in zip(conversion.originals, answers, strict=True):
        if original.labels:
            (chances,) = HEADS[head].probabilities(answer[None])
            _require_agreement(original, rows, chances, conversion.classes)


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
