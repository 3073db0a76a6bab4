"""Steps before a member, which turn a bundle's row into what it was trained on.

They pick its columns, put gaps back, scale numbers, and spell out categories. Each is written
twice, in NumPy for the original and in ONNX for the bundle, so that export checks one by the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import Schema
from demur.engine.graphs import rename
from demur.errors import ExportError, quoted
from demur.heads.head import HeadType
from demur.inputs.categories import category_key
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.member import TEXT, Converted, FreeSteps, InputHint, Member, TakesInputs
from demur_export.schema.inputs import own_inputs
from demur_export.schema.table_columns import wiring

TO_CHANNELS_LAST = (0, 2, 3, 1)


def scaled(steps: GraphSteps, value: str, mean: Floats, scale: Floats) -> str:
    """Adds (value - mean) / scale to a graph, and returns the name of its result."""
    # In two parts, since float32 may round a large mean by much of its scale.
    rounded = mean.astype(np.float32)
    for part in (rounded, mean - rounded):
        if (np.abs(part) > 1e-7 * np.abs(scale)).any():
            value = steps.then("Sub", value, steps.constant(part, np.float32))
    if (scale != 1).any():
        value = steps.then("Div", value, steps.constant(scale, np.float32))
    return value


def put_in_front(
    graph: onnx.GraphProto,
    front: onnx.GraphProto,
    values: Mapping[str, str],
    example: Mapping[str, Array],
) -> None:
    """Has a graph take the example's inputs, through the steps in `front`.

    `values` names the result there for each of the graph's own inputs.
    """
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    rename(graph, lambda name: f"inner/{name}")
    for name, value in values.items():
        front.node.append(helper.make_node("Cast", [value], [f"inner/{name}"], to=types[name]))
    for node in reversed(front.node):
        graph.node.insert(0, node)
    graph.initializer.extend(front.initializer)
    del graph.input[:]
    for name, rows in example.items():
        element = helper.np_dtype_to_tensor_dtype(rows.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, None))


@dataclass(frozen=True)
class Feed:
    """Makes one input of a member from a bundle's inputs. Its arrays have the shape of one row."""

    name: str
    source: int  # among the bundle's inputs
    places: Ints | None  # in that input, unless it is taken whole
    flags: Ints  # the place of each value's flag, or -1
    fill: Floats  # what a gap becomes
    mean: Floats
    scale: Floats
    texts: Array | None = None  # by the value that is left once `mean` is taken off

    def values(self, tensors: Sequence[Array]) -> Array:
        """Computes the input in NumPy, for the original member."""
        given = tensors[self.source]
        values = given if self.places is None else given[:, self.places]
        if given.dtype.kind != "f":
            return values
        if (self.flags >= 0).any():
            values = np.where(
                (tensors[-1][:, self.flags] > 0) & (self.flags >= 0), self.fill, values
            )
        values = (values - self.mean) / self.scale
        if self.texts is None:
            return values.astype(given.dtype)
        return self.texts.take(values.astype(np.int64), mode="clip")

    def build(self, steps: GraphSteps, names: Sequence[str]) -> str:
        """Adds the same computation to a graph, and returns the name of its result."""
        value = names[self.source]
        single = np.float32
        if self.places is not None:
            value = steps.then("Gather", value, steps.constant(self.places), axis=1)
        if (self.flags >= 0).any():
            flags = steps.then("Gather", names[-1], steps.constant(self.flags.clip(0)), axis=1)
            gaps = steps.then("Greater", flags, steps.constant(self.flags < 0, single))
            value = steps.then("Where", gaps, steps.constant(self.fill, single), value)
        value = scaled(steps, value, self.mean, self.scale)
        if self.texts is None:
            return value
        codes = steps.then("Cast", value, to=TensorProto.INT64)
        return steps.then("Gather", steps.constant(self.texts), codes)


@dataclass(frozen=True)
class Feeder:
    """Works out how each of a member's inputs is made from a bundle's row."""

    member: TakesInputs
    schema: Schema
    scaling: Floats | None  # (2, columns): means and scales
    by_column: bool

    def feeds(self) -> list[Feed]:
        schema = self.schema
        feeds = []
        if self.by_column:
            features = schema.features or ()
            for hint, names in wiring(self.member, features, schema.categories):
                shape = (-1,) if hint.shape is None else hint.shape
                columns = np.reshape(list(map(features.index, names)), shape)
                feeds.append(self._feed(hint, 0, columns))
            return feeds
        for index, hint in enumerate(own_inputs(self.member, schema.names)):
            columns = np.arange(schema.width)[schema.spans[index]].reshape(
                schema.inputs[index].shape
            )
            feeds.append(replace(self._feed(hint, index, columns), places=None))
        return feeds

    def _feed(self, hint: InputHint, source: int, columns: Ints) -> Feed:
        flags = np.full(self.schema.width, -1)
        flags[self.schema.imputed_columns] = range(len(self.schema.imputation))
        plain = np.array([np.zeros(columns.shape), np.ones(columns.shape)])
        mean, scale = plain if self.scaling is None else self.scaling[:, columns]
        feed = Feed(
            name=hint.name,
            source=source,
            places=columns,
            flags=flags[columns],
            fill=np.full_like(mean, np.nan),
            mean=mean,
            scale=scale,
        )
        if hint.dtype != TEXT:
            return feed
        # All its columns share one list of texts, so each has an offset into it.
        by_column = [
            self._spellings(hint, self.schema.column_name(int(column))) for column in columns.flat
        ]
        sizes = np.reshape(list(map(len, by_column)), columns.shape)
        starts = np.cumsum(sizes).reshape(columns.shape) - sizes
        texts = np.array([text for spellings in by_column for text in spellings], object)
        return replace(feed, fill=sizes - 1.0, mean=-1.0 * starts, texts=texts)

    def _spellings(self, hint: InputHint, column: str) -> list[str]:
        """Returns the member's text for each category, then for an unknown one, then for a gap."""
        known = {category_key(text): text for text in sorted(hint.texts, reverse=True)}
        names = self.schema.categories[column]
        texts = [
            name if name in hint.texts else known.get(category_key(name), name) for name in names
        ]
        if column in self.schema.imputation and None not in known:
            raise ExportError(
                f"{quoted(column)} has missing values, and {self.member.label} knows no text for "
                "one. Fill them with a word, such as 'missing', both in training and in requests."
            )
        # A row with an unknown category abstains, and some encoders would fail its whole batch.
        return [*texts, texts[0], known.get(None, "")]


@dataclass(frozen=True)
class MemberWithInputSteps(Feeder):
    """A member that takes a bundle's row, through steps that make its own inputs from that."""

    member: Member

    @property
    def label(self) -> str:
        return self.member.label

    def inputs(self) -> list[InputHint]:
        count = len(self.schema.inputs) + bool(self.schema.imputation)
        return [InputHint(f"given/{index}") for index in range(count)]

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        feeds = self.feeds()

        def fed(rows: Mapping[str, Array]) -> dict[str, Array]:
            return {feed.name: feed.values(list(rows.values())) for feed in feeds}

        converted = self.member.convert(fed(example), head, outputs)
        front = onnx.GraphProto()
        values = {
            feed.name: feed.build(GraphSteps(front, "front/"), list(example)) for feed in feeds
        }
        put_in_front(converted.graph.graph, front, values, example)
        return converted.fed_by(fed)


def with_channels_first(member: Member, picture: InputHint) -> Member:
    """Wraps a member that takes its `picture` as (height, width, channels), as in Keras."""
    return _ChannelsLast(member, picture.name) if picture.channels_last else member


@dataclass(frozen=True)
class _ChannelsLast:
    member: Member
    name: str  # of the picture's input

    @property
    def label(self) -> str:
        return self.member.label

    def inputs(self) -> list[InputHint]:
        hints = self.member.inputs()
        return [hint.with_channels_first() if hint.name == self.name else hint for hint in hints]

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        name = self.name

        def turned(rows: Mapping[str, Array]) -> dict[str, Array]:
            return {**rows, name: rows[name].transpose(TO_CHANNELS_LAST).copy()}

        converted = self.member.convert(turned(example), head, outputs)
        graph = converted.graph.graph
        inner = f"{name}/channels_last"
        rename(graph, lambda value: inner if value == name else value)
        graph.node.insert(0, helper.make_node("Transpose", [name], [inner], perm=TO_CHANNELS_LAST))
        next(value for value in graph.input if value.name == inner).name = name
        return converted.fed_by(turned)
