"""Converts all members, and keeps each original at hand to check its graph against."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.errors import ExportError
from demur.heads.head import HeadType
from demur.inputs import input_of
from demur.inputs.kind import InputKind
from demur_export.conversion.class_order import Order, agree_on_classes
from demur_export.conversion.normalise import align_opsets, as_served, normalise, output_order
from demur_export.members.axis import split_members
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.member import Converted, FreeSteps, Member, Reference
from demur_export.members.onnx.inspection import forget_unused_texts
from demur_export.schema import samples
from demur_export.schema.inputs import own_inputs
from demur_export.schema.varied_rows import each_alone

_MAX_BYTES = 2**31 - 2**20
# The share of an output's size by which a graph may differ from its original.
_TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2  # for members that use float16


@dataclass(frozen=True)
class Original:
    """Answers rows as the user's own member does, in the layout of the bundle's graphs."""

    label: str
    schema: Schema
    names: Sequence[str]  # the member's own, for the schema's inputs
    reference: Reference
    order: Ints  # where each of the bundle's values lies among the member's outputs
    takes_float64: bool
    tolerance: float
    labels: Reference | None = None  # runs the member's own label output

    def answers_to(self, kind: InputKind, batch: Batch) -> Floats:
        """Answers a batch of the bundle's input kind."""
        return self(kind.schema.filled(kind.flat(batch)))

    def __call__(self, rows: Floats) -> Floats:
        """Answers flat rows whose gaps are filled."""
        return np.concatenate(
            [self._answer(rows[part]) for part in samples.batch_slices(len(rows))]
        )

    def own_labels(self, rows: Floats) -> list[str]:
        """Returns the labels that the member itself gives to the rows."""
        assert self.labels
        tensors = dict(zip(self.names, input_of(self.schema).tensors_of_flat(rows), strict=True))
        return list(map(str, self.labels(tensors)[0].ravel().tolist()))

    def _answer(self, rows: Floats) -> Floats:
        tensors = input_of(self.schema).tensors_of_flat(rows)
        if self.takes_float64:
            tensors = [
                rows[:, span].reshape(tensor.shape) if tensor.dtype.kind == "f" else tensor
                for tensor, span in zip(tensors, self.schema.spans, strict=True)
            ]
        return self._on_tensors(tensors)

    def _on_tensors(self, tensors: Sequence[Array]) -> Floats:
        answers = self.reference(dict(zip(self.names, tensors, strict=True)))
        values = sum(math.prod(answer.shape[1:]) for answer in answers)
        _require_rows(self.label, answers, len(tensors[0]), values == len(self.order))
        return as_served(answers, self.order)


@dataclass(frozen=True)
class LoneRowOriginal(Original):
    """Answers rows that vary in size one by one, so that none is ever padded."""

    def answers_to(self, kind: InputKind, batch: Batch) -> Floats:
        return np.concatenate(list(map(self._on_tensors, each_alone(kind, batch))))


@dataclass(frozen=True)
class Conversion:
    """The members' graphs, each beside the original that it must agree with."""

    graphs: list[bytes]
    originals: list[Original]
    classes: tuple[str, ...]  # empty where neither the user nor a member names them


@dataclass(frozen=True)
class _RawGraph:
    """A member's graph, before it gets the bundle's interface."""

    original: Original
    converted: Converted
    answers: list[Array]


def convert_all(
    members: Sequence[Member],
    schema: Schema,
    example: Floats,
    head: HeadType,
    outputs: Sequence[str] | None,
    classes: Sequence[str] = (),
) -> Conversion:
    """Converts each member to a graph with the bundle's interface, and one order of classes."""
    tensors = input_of(schema).tensors_of_flat(example)
    return convert_on_tensors(members, schema, [tensors], head, outputs, classes)


def convert_on_tensors(
    members: Sequence[Member],
    schema: Schema,
    examples: Sequence[Sequence[Array]],
    head: HeadType,
    outputs: Sequence[str] | None,
    classes: Sequence[str],
) -> Conversion:
    """Does the same from the example's tensors. Any further `examples` have other lengths."""
    raw_graphs = [
        raw for member in members for raw in _raw_graphs(member, schema, examples, head, outputs)
    ]
    first = raw_graphs[0].original
    for other in (raw.original for raw in raw_graphs):
        if len(other.order) != len(first.order):
            raise ExportError(
                f"{other.label} returns {len(other.order)} values a row, and {first.label} "
                f"{len(first.order)}. All members need the same targets or classes."
            )
    classes, orders = agree_on_classes(
        [raw.original.label for raw in raw_graphs],
        [raw.converted.classes for raw in raw_graphs],
        classes,
    )
    originals = [
        _reordered(raw.original, order) for raw, order in zip(raw_graphs, orders, strict=True)
    ]
    models = [raw.converted.graph for raw in raw_graphs]
    for model, raw, original in zip(models, raw_graphs, originals, strict=True):
        forget_unused_texts(model.graph)
        normalise(model, schema, original.names, raw.answers, original.order)
        if model.ByteSize() > _MAX_BYTES:
            raise ExportError(f"{original.label} is over 2 GB, the most that one member may be.")
    align_opsets(models)
    return Conversion([model.SerializeToString() for model in models], originals, classes)


def _raw_graphs(
    member: Member,
    schema: Schema,
    examples: Sequence[Sequence[Array]],
    head: HeadType,
    outputs: Sequence[str] | None,
) -> Iterator[_RawGraph]:
    """Converts one member, which gives several graphs if it holds members along an axis."""
    names = [hint.name for hint in own_inputs(member, schema.names)]
    tensors, *others = (dict(zip(names, example, strict=True)) for example in examples)
    axes = {
        name: 1 + item.steps_axis
        for name, item in zip(names, schema.inputs, strict=True)
        if item.steps_axis is not None
    }
    free_steps = FreeSteps(axes, others) if axes else None
    original_type = LoneRowOriginal if free_steps else Original
    whole = member.convert(tensors, head, outputs, free_steps)
    for index, converted in enumerate(split_members(whole) or [whole]):
        label = f"{member.label}, member {index}" if whole.members else member.label
        answers = converted.reference(tensors)
        _require_rows(label, answers, len(examples[0][0]))
        original = original_type(
            label=label,
            schema=schema,
            names=names,
            reference=converted.reference,
            order=output_order(label, head, answers),
            takes_float64=converted.takes_float64,
            tolerance=_HALF_TOLERANCE if converted.uses_float16 else _TOLERANCE,
            labels=converted.labels,
        )
        yield _RawGraph(original=original, converted=converted, answers=answers)


def _reordered(original: Original, classes: Order) -> Original:
    if classes is None or classes == sorted(classes):
        return original
    if len(original.order) == 1:
        raise ExportError(
            f"{original.label} returns one value, and has its two classes the other way round. "
            "Give all members, and any `classes=`, the same order."
        )
    return replace(original, order=original.order[classes])


def _require_rows(label: str, answers: Sequence[Array], rows: int, same_size: bool = True) -> None:
    if not same_size or any(answer.shape[:1] != (rows,) for answer in answers):
        shapes = " and ".join(str(list(answer.shape)) for answer in answers)
        raise ExportError(
            f"{label} returns {shapes} for {rows} rows, so its batch axis is frozen or not "
            "first. Keep rows on the first axis, and write x.shape[0] for their number. "
            "If it returns all the members, give `members_axis=`."
        )


def in_target_units(conversion: Conversion, head: HeadType, scaling: Floats) -> Conversion:
    """Adds steps after members that were trained on a scaled target, to restore its units.

    `scaling` is (2, targets): the means and the scales.
    """
    mean, scale = scaling
    gains, offsets = zip(*head.in_target_units(mean, scale), strict=True)
    gain = np.concatenate([np.broadcast_to(of_part, mean.shape) for of_part in gains])
    offset = np.concatenate([np.broadcast_to(of_part, mean.shape) for of_part in offsets])

    def graph(member: bytes) -> bytes:
        model = onnx.load_from_string(member)
        steps = GraphSteps(model.graph, "units")
        stretched = steps.then("Mul", steps.reopen(), steps.constant(gain, np.float32))
        steps.finish(steps.then("Add", stretched, steps.constant(offset, np.float32)))
        return bytes(model.SerializeToString())

    def answer(original: Original, rows: Mapping[str, Array]) -> list[Array]:
        return [as_served(original.reference(rows), original.order) * gain + offset]

    originals = [
        replace(original, reference=partial(answer, original), order=np.arange(len(gain)))
        for original in conversion.originals
    ]
    return replace(conversion, graphs=list(map(graph, conversion.graphs)), originals=originals)
