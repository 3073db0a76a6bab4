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
from demur.bundle.heads import Head
from demur.bundle.schema import Schema
from demur.engine.graphs import rename
from demur.errors import ExportError, quoted
from demur.inputs.categories import category_key
from demur_export.members.member import TEXT, Converted, InputHint, Member
from demur_export.members.steps import Steps
from demur_export.schema.columns import wiring
from demur_export.schema.inputs import own_inputs


@dataclass(frozen=True)
class _Feed:
    """One input of a member. Its arrays have the shape of one row of it."""

    name: str
    source: int  # among the bundle's inputs
    places: Ints | None  # in that input, unless it is taken whole
    flags: Ints  # the place of each value's flag, or -1
    fill: Floats  # what a gap becomes
    mean: Floats
    scale: Floats
    texts: Array | None = None  # by the value that is left once `mean` is taken off

    def values(self, tensors: Sequence[Array]) -> Array:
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

    def build(self, steps: Steps, names: Sequence[str]) -> str:
        value, single = names[self.source], np.float32
        if self.places is not None:
            value = steps.then("Gather", value, steps.constant(self.places), axis=1)
        if (self.flags >= 0).any():
            flags = steps.then("Gather", names[-1], steps.constant(self.flags.clip(0)), axis=1)
            gaps = steps.then("Greater", flags, steps.constant(self.flags < 0, single))
            value = steps.then("Where", gaps, steps.constant(self.fill, single), value)
        # In two parts, since float32 may round a large mean by much of its scale.
        for part in (rounded := self.mean.astype(single), self.mean - rounded):
            if (np.abs(part) > 1e-7 * np.abs(self.scale)).any():
                value = steps.then("Sub", value, steps.constant(part, single))
        if (self.scale != 1).any():
            value = steps.then("Div", value, steps.constant(self.scale, single))
        if self.texts is None:
            return value
        codes = steps.then("Cast", value, to=TensorProto.INT64)
        return steps.then("Gather", steps.constant(self.texts), codes)


@dataclass(frozen=True)
class Fronted:
    member: Member
    schema: Schema
    scaling: Floats | None  # (2, columns): means and scales
    by_column: bool

    @property
    def label(self) -> str:
        return self.member.label

    def inputs(self) -> list[InputHint]:
        count = len(self.schema.inputs) + bool(self.schema.imputation)
        return [InputHint(f"given/{at}") for at in range(count)]

    def convert(
        self, example: Mapping[str, Array], head: Head, outputs: Sequence[str] | None
    ) -> Converted:
        feeds = self._feeds()

        def fed(rows: Mapping[str, Array]) -> dict[str, Array]:
            return {it.name: it.values(list(rows.values())) for it in feeds}

        converted = self.member.convert(fed(example), head, outputs)
        graph, front = converted.graph.graph, onnx.GraphProto()
        types = {it.name: it.type.tensor_type.elem_type for it in graph.input}
        rename(graph, lambda name: f"inner/{name}")
        for feed in feeds:
            value = feed.build(Steps(front, "front/"), list(example))
            own = [f"inner/{feed.name}"]
            front.node.append(helper.make_node("Cast", [value], own, to=types[feed.name]))
        for node in reversed(front.node):
            graph.node.insert(0, node)
        graph.initializer.extend(front.initializer)
        del graph.input[:]
        for name, rows in example.items():
            element = helper.np_dtype_to_tensor_dtype(rows.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, None))
        return converted.fed_by(fed)

    def _feeds(self) -> list[_Feed]:
        schema, feeds = self.schema, []
        if self.by_column:
            features = schema.features or ()
            for hint, names in wiring(self.member, features, schema.categories):
                shape = (-1,) if hint.shape is None else hint.shape
                columns = np.reshape(list(map(features.index, names)), shape)
                feeds.append(self._feed(hint, 0, columns))
            return feeds
        for at, hint in enumerate(own_inputs(self.member, schema.names)):
            columns = np.arange(schema.width)[schema.spans[at]].reshape(schema.inputs[at].shape)
            feeds.append(replace(self._feed(hint, at, columns), places=None))
        return feeds

    def _feed(self, hint: InputHint, source: int, columns: Ints) -> _Feed:
        flags = np.full(self.schema.width, -1)
        flags[self.schema.imputed_columns] = range(len(self.schema.imputation))
        plain = np.array([np.zeros(columns.shape), np.ones(columns.shape)])
        mean, scale = plain if self.scaling is None else self.scaling[:, columns]
        feed = _Feed(hint.name, source, columns, flags[columns], mean * np.nan, mean, scale)
        if hint.dtype != TEXT:
            return feed
        # All its columns share one list of texts, so each has an offset into it.
        own = [self._spellings(hint, self.schema.column_name(int(it))) for it in columns.flat]
        sizes = np.reshape(list(map(len, own)), columns.shape)
        starts = np.cumsum(sizes).reshape(columns.shape) - sizes
        texts = np.array([text for each in own for text in each], object)
        return replace(feed, fill=sizes - 1.0, mean=-1.0 * starts, texts=texts)

    def _spellings(self, hint: InputHint, column: str) -> list[str]:
        """The member's own for each category, then for an unknown one, and then for a gap."""
        known = {category_key(it): it for it in sorted(hint.texts, reverse=True)}
        names = self.schema.categories[column]
        found = [it if it in hint.texts else known.get(category_key(it), it) for it in names]
        if column in self.schema.imputation and None not in known:
            raise ExportError(
                f"{quoted(column)} has missing values, and {self.label} knows no text for one. "
                "Fill them with a word, such as 'missing', both in training and in requests."
            )
        # A row with an unknown category abstains, and some encoders would fail its whole batch.
        return [*found, found[0], known.get(None, "")]
