"""Gives each encoder one more output: how like the training texts a text is, in two ways.

The first is the distance of its tokens' mean features, a little past the middle layer. The last
layers won't do, since fine-tuning leaves little in them but the class. The second is how far its
tokens' embeddings lie from the nearest that is common in the training texts. A token that fewer
than a crowd of them hold counts as never seen, so the bundle tells of no rare word.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.batch import Batch
from demur.core.maths.anonymity import crowd
from demur.core.maths.folds import held_out, usual_and_unit
from demur.engine.graphs import input_name
from demur.inputs.kind import InputKind
from demur_export.assembly.likeness import LIKENESS_STEPS, GraphsWithLikeness, directions
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.onnx.inspection import values_inside
from demur_export.schema.varied_rows import affordable, each_alone

_DEPTH = 0.55  # of the way through a member's layers
_FEATURES_WEIGHT = 2.0  # against the tokens' distances
_VOCABULARY_AT_ONCE = 4096
_LEAST_UNIT = 0.01
_TINY = 1e-12
_PASSING_ON = ("Cast", "Identity", "Reshape")
_IDS, _LENGTHS = input_name(0), input_name(1)


@dataclass(frozen=True)
class _UsualFeatures:
    """The training texts' mean features, as directions, from which a text has a distance."""

    centre: Array
    whitener: Array  # (width, width)

    @classmethod
    def of(cls, features: Array) -> "_UsualFeatures":
        centre = features.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(features.T))
        # As many axes as there are texts would span those texts. The least come first.
        dropped = max(len(centre) - len(features) // crowd(len(features)), 1)
        # Directions in which the texts hardly vary would otherwise drown the others in noise.
        shrunk = variances + variances.mean() + _TINY
        rest = shrunk[:dropped].mean() ** -0.5
        axes, gains = axes[:, dropped:], shrunk[dropped:] ** -0.5 - rest
        whitener = (axes * gains) @ axes.T + rest * np.eye(len(centre))
        return cls(centre.astype(np.float32), whitener.astype(np.float32))

    def log_distances(self, features: Array) -> Floats:
        """Gives the logarithm of each squared distance."""
        whitened = (features - self.centre) @ self.whitener
        distances: Floats = np.log(np.vecdot(whitened, whitened).astype(np.float64) + _TINY)
        return distances


@dataclass(frozen=True)
class _Strangeness:
    """What one member adds up: gain * log distance + slope * log length + its tokens' costs."""

    layer: str  # a value in its graph, of (rows, tokens, width)
    usual: _UsualFeatures
    gain: float
    slope: float  # makes up for a short text's mean being further out, whatever it says
    costs: Array  # by token. Their sum is divided by the root of the length.


def add_text_likeness(
    graphs: Sequence[bytes], kind: InputKind, rows: Batch, sample: Ints, tried: Batch
) -> GraphsWithLikeness | None:
    """Stands in for `add_likeness`. Returns None unless all the members are encoders as usual."""
    batch = rows.take(affordable(kind, rows, sample).tolist())
    ids = [tokens[0] for tokens, _ in each_alone(kind, batch)]
    extended, by_member = [], []
    for graph in graphs:
        model = onnx.load_from_string(graph)
        layer, embeddings = _middle_layer(model.graph), _embeddings(model.graph)
        if layer is None or embeddings is None:
            return None
        features = _mean_features(graph, layer, kind, batch)
        strangeness, of_rows = _fit(layer, features, embeddings, ids)
        extended.append(_with_likeness_output(model, strangeness))
        by_member.append(of_rows)
    return GraphsWithLikeness(
        graphs=extended, deep=tuple(range(len(graphs))), distances=np.mean(by_member, axis=0)
    )


# Reading a member


def _middle_layer(graph: onnx.GraphProto) -> str | None:
    normalised = [node.output[0] for node in graph.node if node.op_type == "LayerNormalization"]
    return normalised[int(_DEPTH * len(normalised))] if normalised else None


def _embeddings(graph: onnx.GraphProto) -> Array | None:
    """Finds the table in which the ids are looked up."""
    tables = {table.name: table for table in graph.initializer if len(table.dims) == 2}
    of_ids = {_IDS}
    for node in graph.node:
        if node.op_type in _PASSING_ON and node.input[0] in of_ids:
            of_ids.add(node.output[0])
        if node.op_type == "Gather" and node.input[0] in tables and node.input[1] in of_ids:
            return numpy_helper.to_array(tables[node.input[0]])
    return None


def _mean_features(graph: bytes, layer: str, kind: InputKind, batch: Batch) -> Array:
    runs = kind.runs(batch)
    results = values_inside(onnx.load_from_string(graph), [layer], (run.tensors for run in runs))
    sums = []
    for run, (values,) in zip(runs, results, strict=True):
        ids, lengths = run.tensors
        is_token = np.arange(ids.shape[1]) < lengths[:, None]
        sums.append((values * is_token[..., None]).sum(axis=1))
    places = np.concatenate([np.arange(batch.row_count)[run.places] for run in runs])
    return directions(np.concatenate(sums)[places.argsort()])


# Fitting


def _fit(
    layer: str, features: Array, embeddings: Array, ids: Sequence[Ints]
) -> tuple[_Strangeness, Floats]:
    """Returns a member's measure, and each text's from a fit that left it out."""
    log_lengths = np.log(list(map(len, ids)))
    embeddings = directions(embeddings - embeddings.mean(axis=0))
    # Copies of one text are no crowd, and must not vouch for each other.
    _, firsts, copy_of = np.unique(
        [hash(row.tobytes()) for row in ids], return_index=True, return_inverse=True
    )
    is_first = np.isin(np.arange(len(ids)), firsts)

    def fitted_rows(left_out: Bools) -> Ints:
        others = np.flatnonzero(is_first & ~np.isin(copy_of, copy_of[left_out]))
        return others if len(others) > 1 else np.flatnonzero(~left_out)

    def log_distances(kept: Bools, left_out: Bools) -> Floats:
        return _UsualFeatures.of(features[fitted_rows(left_out)]).log_distances(features[left_out])

    def mean_gaps(kept: Bools, left_out: Bools) -> Floats:
        scored = [ids[row] for row in np.flatnonzero(left_out).tolist()]
        tokens = np.unique(np.concatenate(scored))
        common = _common_tokens([ids[row] for row in fitted_rows(left_out)])
        gaps = _gaps(embeddings[tokens], embeddings[common])
        return np.array([gaps[tokens.searchsorted(row)].mean() for row in scored])

    distances = held_out(len(ids), log_distances)
    centred = log_lengths - log_lengths.mean()
    slope = -float(centred @ distances / (centred @ centred + 1))
    distances += slope * log_lengths
    gaps = held_out(len(ids), mean_gaps)
    usual_gap = float(np.average(gaps, weights=np.exp(log_lengths)))
    surpluses = (gaps - usual_gap) * np.exp(log_lengths / 2)

    gain = _FEATURES_WEIGHT / float(usual_and_unit(distances, _LEAST_UNIT)[1])
    tokens_gain = 1 / float(usual_and_unit(surpluses, _LEAST_UNIT)[1])
    every_row = fitted_rows(np.zeros(len(ids), bool))
    common = _common_tokens([ids[row] for row in every_row])
    strangeness = _Strangeness(
        layer=layer,
        usual=_UsualFeatures.of(features[every_row]),
        gain=gain,
        slope=gain * slope,
        costs=tokens_gain * (_gaps(embeddings, embeddings[common]) - usual_gap),
    )
    return strangeness, gain * distances + tokens_gain * surpluses


def _common_tokens(ids: Sequence[Ints]) -> Ints:
    holders = np.bincount(np.concatenate(list(map(np.unique, ids))))
    return np.flatnonzero(holders >= crowd(len(ids)))


def _gaps(embeddings: Array, common: Array) -> Array:
    """Gives 1 less each embedding's cosine to the nearest of the common ones."""
    parts = np.array_split(embeddings, len(embeddings) // _VOCABULARY_AT_ONCE + 1)
    return np.concatenate([1 - (part @ common.T).max(axis=1, initial=0) for part in parts])


# The same in a member's graph


def _with_likeness_output(model: onnx.ModelProto, strangeness: _Strangeness) -> bytes:
    steps = GraphSteps(model.graph, LIKENESS_STEPS)
    head = steps.reopen()

    def floats(values: Array | float) -> str:
        return steps.constant(values, np.float32)

    def whole(values: int | list[int]) -> str:
        return steps.constant(values, np.int64)

    def summed(values: str, keep: int = 1) -> str:
        return steps.then("ReduceSum", values, whole([1]), keepdims=keep)

    def squared_length(vectors: str) -> str:
        return steps.then("Add", summed(steps.then("Mul", vectors, vectors)), floats(_TINY))

    longest = steps.then("Gather", steps.then("Shape", _IDS), whole(1))
    places = steps.then("Range", whole(0), longest, whole(1))
    is_token = steps.then("Less", places, steps.then("Unsqueeze", _LENGTHS, whole([1])))
    mask = steps.then("Cast", is_token, to=TensorProto.FLOAT)  # (rows, tokens)
    length = summed(mask)

    masked = steps.then("Mul", strangeness.layer, steps.then("Unsqueeze", mask, whole([2])))
    total = summed(masked, keep=0)
    direction = steps.then("Div", total, steps.then("Sqrt", squared_length(total)))
    offset = steps.then("Sub", direction, floats(strangeness.usual.centre))
    whitened = steps.then("MatMul", offset, floats(strangeness.usual.whitener))
    costs = steps.then("Mul", steps.then("Gather", floats(strangeness.costs), _IDS), mask)
    terms = [
        steps.then("Mul", steps.then("Log", squared_length(whitened)), floats(strangeness.gain)),
        steps.then("Mul", steps.then("Log", length), floats(strangeness.slope)),
        steps.then("Div", summed(costs), steps.then("Sqrt", length)),
    ]
    likeness = floats(1.0)
    for term in terms:
        likeness = steps.then("Sub", likeness, term)
    steps.finish(steps.then("Concat", head, likeness, axis=1))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value += 1
    return bytes(model.SerializeToString())
