"""A prediction as a row of a table."""

from collections.abc import Iterator, Sequence
from typing import Any

from demur.bundle.manifest import Manifest
from demur.pipeline.replies import Prediction, Reason

TEXTS = ("label", "label_set", "decision", "reasons")
_VARIANCES = ("aleatoric_variance", "epistemic_variance", "total_variance")


def header(manifest: Manifest, detail: bool) -> Iterator[str]:
    def by_target(*names: str) -> Iterator[str]:
        for name in names:
            several = len(manifest.targets) > 1
            yield from (f"{name}_{it}" for it in manifest.targets) if several else [name]

    if manifest.classes:
        yield from ("label", "label_set", *(f"mean_{name}" for name in manifest.classes))
        yield from (*_VARIANCES, "entropy", "mutual_information")
    else:
        yield from by_target("mean", *_VARIANCES, "interval_low", "interval_high")
    yield from ("decision", "size", "reasons")
    if detail:
        yield from (*by_target("disagreement", "risk"), "novelty")


def cells(manifest: Manifest, it: Prediction, detail: bool) -> list[Any]:
    targets = len(manifest.targets)
    row = _class_cells(it, manifest.classes) if manifest.classes else _number_cells(it, targets)
    row += [it.decision, it.size, "; ".join(map(_reason, it.reasons))]
    if detail and it.signals:
        for signal, value in it.signals.items():
            row += _each(value, 1 if signal == "novelty" else targets)
    return row


def _number_cells(it: Prediction, targets: int) -> list[Any]:
    numbers = [it.mean, it.aleatoric_variance, it.epistemic_variance, it.total_variance]
    if it.mean is None:
        return [None] * 6 * targets
    interval: Any = it.interval
    if targets == 1:
        return numbers + list(interval)
    ends = zip(*interval, strict=True)
    return [value for field in (*numbers, *ends) for value in _each(field, targets)]


def _class_cells(it: Prediction, classes: Sequence[str]) -> list[Any]:
    return [
        it.label or "",
        "|".join(it.label_set or ()),
        *(it.mean.values() if isinstance(it.mean, dict) else [None] * len(classes)),
        it.aleatoric_variance,
        it.epistemic_variance,
        it.total_variance,
        it.entropy,
        it.mutual_information,
    ]


def _each(value: object, count: int) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value] * count


def _reason(reason: Reason) -> str:
    named = reason.feature or reason.target
    return f"{reason.code} ({named})" if named else reason.code
