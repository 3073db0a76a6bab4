"""Converts all members, and keeps each original at hand to check its graph against."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.heads import Head
from demur.bundle.schema import Schema
from demur.errors import ExportError
from demur.inputs import input_of
from demur_export.conversion.classes import Order, agree_on_classes
from demur_export.conversion.normalise import align_opsets, as_served, normalise, output_order
from demur_export.members.axis import split
from demur_export.members.member import Converted, Member, Reference
from demur_export.members.onnx.encoders import forget_unused_texts
from demur_export.schema import samples
from demur_export.schema.inputs import own_inputs

_MAX_BYTES = 2**31 - 2**20
# The share of an output's size by which a graph may differ from its original.
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 1e-2


@dataclass(frozen=True)
class Original:
    """Answers flat rows as the user's own member does, in the layout of the bundle's graphs."""

    label: str
    schema: Schema
    names: Sequence[str]
    reference: Reference
    order: Ints
    takes_float64: bool
    tolerance: float
    labels: Reference | None = None  # runs the member's own label output

    def __call__(self, rows: Floats) -> Floats:
        return np.concatenate([self._answer(rows[part]) for part in samples.parts(len(rows))])

    def own_labels(self, rows: Floats) -> list[str]:
        assert self.labels
        tensors = dict(zip(self.names, input_of(self.schema).tensors(rows), strict=True))
        return list(map(str, self.labels(tensors)[0].ravel().tolist()))

    def _answer(self, rows: Floats) -> Floats:
        tensors = input_of(self.schema).tensors(rows)
        if self.takes_float64:
            tensors = [
                rows[:, span].reshape(tensor.shape) if tensor.dtype.kind == "f" else tensor
                for tensor, span in zip(tensors, self.schema.spans, strict=True)
            ]
        answers = self.reference(dict(zip(self.names, tensors, strict=True)))
        values = sum(math.prod(answer.shape[1:]) for answer in answers)
        _require_rows(self.label, answers, len(rows), values == len(self.order))
        return as_served(answers, self.order)


@dataclass(frozen=True)
class Conversion:
    graphs: list[bytes]
    originals: list[Original]
    classes: tuple[str, ...]  # empty where neither the user nor a member names them


@dataclass(frozen=True)
class _Draft:
    """A member's graph, before it gets the bundle's interface."""

    original: Original
    converted: Converted
    answers: list[Array]


def convert_all(
    members: Sequence[Member],
    schema: Schema,
    example: Floats,
    head: Head,
    outputs: Sequence[str] | None,
    classes: Sequence[str] = (),
) -> Conversion:
    drafts = [it for member in members for it in _drafts(member, schema, example, head, outputs)]
    first = drafts[0].original
    for other in (draft.original for draft in drafts):
        if len(other.order) != len(first.order):
            raise ExportError(
                f"{other.label} returns {len(other.order)} values a row, and {first.label} "
                f"{len(first.order)}. All members need the same targets or classes."
            )
    classes, orders = agree_on_classes(
        [it.original.label for it in drafts], [it.converted.classes for it in drafts], classes
    )
    originals = [_reordered(it.original, order) for it, order in zip(drafts, orders, strict=True)]
    models = [draft.converted.graph for draft in drafts]
    for model, draft, original in zip(models, drafts, originals, strict=True):
        forget_unused_texts(model.graph)
        normalise(model, schema, original.names, draft.answers, original.order)
        if model.ByteSize() > _MAX_BYTES:
            raise ExportError(f"{original.label} is over 2 GB, the most that one member may be.")
    align_opsets(models)
    return Conversion([model.SerializeToString() for model in models], originals, classes)


def _drafts(
    member: Member, schema: Schema, example: Floats, head: Head, outputs: Sequence[str] | None
) -> Iterator[_Draft]:
    names = [hint.name for hint in own_inputs(member, schema.names)]
    tensors = dict(zip(names, input_of(schema).tensors(example), strict=True))
    whole = member.convert(tensors, head, outputs)
    for at, converted in enumerate(split(whole) or [whole]):
        label = f"{member.label}, member {at}" if whole.members else member.label
        answers = converted.reference(tensors)
        _require_rows(label, answers, len(example))
        order, doubles = output_order(label, head, answers), converted.takes_float64
        tolerance = _HALF_TOLERANCE if converted.uses_float16 else _TOLERANCE
        original = Original(
            label, schema, names, converted.reference, order, doubles, tolerance, converted.labels
        )
        yield _Draft(original, converted, answers)


def _reordered(original: Original, classes: Order) -> Original:
    if classes is None or classes == sorted(classes):
        return original
    if len(original.order) == 1:
        raise ExportError(
            f"{original.label} returns one value, and has its two classes the other way round. "
            "Give all members, and any --classes, the same order."
        )
    return replace(original, order=original.order[classes])


def _require_rows(label: str, answers: Sequence[Array], rows: int, same_size: bool = True) -> None:
    if not same_size or any(answer.shape[:1] != (rows,) for answer in answers):
        shapes = " and ".join(str(list(answer.shape)) for answer in answers)
        raise ExportError(
            f"{label} returns {shapes} for {rows} rows, so its batch axis is frozen or not "
            "first. Keep rows on the first axis, and write x.shape[0] for their number. "
            "If it returns all the members, give --members-axis."
        )
