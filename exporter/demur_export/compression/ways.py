"""The ways to make a student, from the one that is likely to be quickest to the slowest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.arrays import Array
from demur.bundle.store import Bundle
from demur.core.batch import Batch
from demur.engine.choices import Provider
from demur.engine.fusion import CannotFuseError
from demur.pipeline.predictor import Predictor
from demur_export.compression import trunks
from demur_export.compression.int8 import in_int8
from demur_export.compression.lessons import Lessons
from demur_export.compression.links import Link
from demur_export.compression.readers import Reader, StepsReader
from demur_export.schema import samples

_SHARE_OF_A_MEMBER = 0.25  # of its weights, that a network on the inputs gets
_NARROWEST, _WIDEST, _PANEL = 32, 256, 16  # a CPU multiplies by a panel of columns at a time
_LAST_LAYERS = (64, 64)  # of a network after members, or after a recurrent layer
_RANGE_ROWS = 256  # from which int8 gets its ranges


class Trunk(NamedTuple):
    """What a way has before anything is learnt."""

    graph: bytes | None  # with None, a recurrent layer is learnt in its place
    hidden: tuple[int, ...] = ()  # the layers to be learnt on it, unless it is a whole student
    provider: Provider | None = None  # the only one on which it gives the same numbers


@dataclass(frozen=True)
class Materials:
    """What students are made from. Each part is made when a way first asks for it."""

    bundle: Bundle
    members: Predictor
    rows: Batch  # none of which tests a student
    seed: int

    @cached_property
    def lessons(self) -> Lessons:
        return Lessons.of(self.members, self.rows, np.random.default_rng(self.seed))

    @property
    def link(self) -> Link:
        outputs = self.lessons.outputs
        width = self.members.heads(outputs).shape[2]
        return Link(self.bundle.manifest.head_type, width=width, values=outputs.shape[2])

    @cached_property
    def few_tensors(self) -> list[Array]:
        """The members' inputs for three rows of one length."""
        return self.members.input.tensors(self.rows.take([0, 0, 0]))

    @cached_property
    def usual_tensors(self) -> list[list[Array]]:
        rows = self.rows.take(slice(_RANGE_ROWS))
        parts = (rows.take(part) for part in samples.batch_slices(rows.row_count))
        return [run.tensors for part in parts for run in self.members.input.runs(part)]

    def steps_reader(self) -> Reader:
        name = self.bundle.manifest.input_schema.names[0]
        sequences = [steps for batch in self.lessons.batches for steps in batch.columns[name]]
        return StepsReader(sequences, self.few_tensors)

    def first_members(self, count: int) -> Trunk | None:
        graphs = self.bundle.graphs
        if count >= len(graphs):
            return None
        extended = trunks.with_last_features(graphs[:count], self.few_tensors)
        return _joined(extended, _LAST_LAYERS)

    def in_int8(self, trunk: Trunk | None) -> Trunk | None:
        graph = trunk and trunk.graph and in_int8(trunk.graph, self.usual_tensors)
        return Trunk(graph, trunk.hidden, Provider.CPU) if trunk and graph else None


class Way(NamedTuple):
    words: str
    suits: str
    trunk: Callable[[Materials], Trunk | None]  # which gives None if the way doesn't suit a model


def _joined(graphs: Sequence[bytes], hidden: tuple[int, ...] = ()) -> Trunk | None:
    try:
        return Trunk(trunks.of_members(graphs), hidden)
    except CannotFuseError:
        return None


def _small_network(materials: Materials) -> Trunk | None:
    schema = materials.bundle.manifest.input_schema
    if schema.steps and not schema.beside:
        return Trunk(None, _LAST_LAYERS)
    graph = trunks.of_inputs(schema, materials.few_tensors)
    if graph is None:
        return None
    weights = _SHARE_OF_A_MEMBER * len(materials.bundle.graphs[0]) / np.float32().nbytes
    width = _PANEL * round(math.sqrt(weights / 2) / _PANEL)
    return Trunk(graph, hidden=(min(max(width, _NARROWEST), _WIDEST),) * 3)


def _in_float16(materials: Materials) -> Trunk | None:
    provider = materials.members.engine.provider
    trunk = None if provider is Provider.CPU else _joined(materials.bundle.graphs)
    if trunk is None or trunk.graph is None:
        return None
    return Trunk(trunks.in_float16(trunk.graph), provider=provider)


WAYS = {
    "network": Way(
        "a small network", "tables, sequences and tensors of few values", _small_network
    ),
    "one-member-int8": Way(
        "the first member in int8, with a small network after it",
        "members with large dense layers or convolutions",
        lambda materials: materials.in_int8(materials.first_members(1)),
    ),
    "one-member": Way(
        "the first member, with a small network after it",
        "any members",
        lambda materials: materials.first_members(1),
    ),
    "two-members-int8": Way(
        "the first two members in int8, with a small network after them",
        "three or more members with large dense layers or convolutions",
        lambda materials: materials.in_int8(materials.first_members(2)),
    ),
    "two-members": Way(
        "the first two members, with a small network after them",
        "three or more members",
        lambda materials: materials.first_members(2),
    ),
    "int8": Way(
        "all the members in int8",
        "members with large dense layers or convolutions",
        lambda materials: materials.in_int8(_joined(materials.bundle.graphs)),
    ),
    "float16": Way("all the members in float16", "members on a GPU", _in_float16),
}
