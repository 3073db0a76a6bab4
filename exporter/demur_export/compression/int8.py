"""Rewrites a graph's large layers in int8, such that no row's answer depends on another's.

A layer that reads the inputs stays in float32, since clipping a wild value would hide it. Weights
get seven bits, because processors without VNNI saturate on eight, and would give other answers.
"""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.arrays import Array
from demur.engine.graphs import input_name, opsets, prune
from demur.engine.runtime import ort
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.onnx.inspection import settings_of

_DENSE = ("Gemm", "MatMul")
# Steps between convolutions, which would otherwise need the values back in float32.
_WITH_CONVOLUTIONS = ("Conv", "MaxPool", "Relu")
_FEWEST_WEIGHTS = 2**15  # of a dense layer. Below that, scaling its rows costs what int8 saves.
_LARGEST_WEIGHT = 63
_LARGEST_VALUE = 127
_TINY = 1e-30
_RUNTIME_DOMAIN = "com.microsoft"


def in_int8(graph: bytes, batches: Sequence[Sequence[Array]]) -> bytes | None:
    """Returns the graph in int8, or None if it has no layer that would gain.

    `batches` are tensors of usual rows, from which convolutions get the range of their values.
    """
    with tempfile.TemporaryDirectory() as folder:
        model = _folded(graph, Path(folder, "folded.onnx"))
        first_layers = _first_layers(model.graph)
        has_convolutions = any(
            node.op_type == "Conv" and node.name not in first_layers for node in model.graph.node
        )
        if has_convolutions:
            model = _with_fixed_ranges(model, batches, first_layers, Path(folder, "int8.onnx"))
    has_dense_layers = _scale_each_row(model, first_layers)
    return bytes(model.SerializeToString()) if has_convolutions or has_dense_layers else None


def _folded(graph: bytes, file: Path) -> onnx.ModelProto:
    """Has the runtime turn constants into weights, and merge batch norms into their layers."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file)
    options.log_severity_level = 4  # errors reach us as exceptions
    ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
    model = onnx.load(file)
    for number, node in enumerate(model.graph.node):
        node.name = f"step{number}"
    return model


def _first_layers(graph: onnx.GraphProto) -> set[str]:
    """Names the steps that come before any second layer."""
    depths: Counter[str] = Counter()  # by value, the layers that it has been through
    names = set()
    for node in graph.node:
        depth = max((depths[name] for name in node.input), default=0)
        depth += node.op_type in ("Conv", *_DENSE)
        if depth <= 1:
            names.add(node.name)
        if node.op_type != "Shape":
            depths.update(dict.fromkeys(filter(None, node.output), depth))
    return names


# Convolutions


class _Feeds:
    """Hands batches to the runtime's quantiser, in the way that it asks for them."""

    def __init__(self, batches: Sequence[Sequence[Array]]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Array] | None:
        tensors = next(self._batches, None)
        if tensors is None:
            return None
        return {input_name(index): tensor for index, tensor in enumerate(tensors)}


def _with_fixed_ranges(
    model: onnx.ModelProto, batches: Sequence[Sequence[Array]], kept: set[str], file: Path
) -> onnx.ModelProto:
    from onnxruntime import quantization

    kept = kept | _keep_pooling_in_float(model.graph, kept)
    with _without_advice():
        quantization.quantize_static(
            model,
            file,
            _Feeds(batches),
            op_types_to_quantize=list(_WITH_CONVOLUTIONS),
            nodes_to_exclude=sorted(kept),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
    return onnx.load(file)


def _keep_pooling_in_float(graph: onnx.GraphProto, kept: set[str]) -> set[str]:
    """Puts an idle step after each pooling of the first layer, and returns their names.

    The runtime would otherwise move the change to int8 before it, where it takes ten times as long.
    """
    names = set()
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "MaxPool" and node.name in kept:
            pooled, name = f"{node.name}_pooled", f"{node.name}_idle"
            graph.node.insert(place + 1, helper.make_node("Sum", [pooled], [node.output[0]], name))
            node.output[0] = pooled
            names.add(name)
    return names


@contextmanager
def _without_advice() -> Iterator[None]:
    """Silences the quantiser, which tells the root logger to take steps that we have taken."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


# Dense layers


def _scale_each_row(model: onnx.ModelProto, kept: set[str]) -> bool:
    """Rewrites the large dense layers in place, and says whether there were any.

    The runtime's own dynamic int8 takes one scale for a whole batch, with which a wild row would
    coarsen its neighbours. Here each row has its own.
    """
    graph = model.graph
    weights = {weight.name: weight for weight in graph.initializer}
    nodes = list(graph.node)
    del graph.node[:]
    rewriter = _DenseRewriter(model)
    for node in nodes:
        matrix = None if node.name in kept else _matrix_of(node, weights)
        if matrix is None:
            graph.node.append(node)
        else:
            rewriter.add_layer(node, matrix)
    if not rewriter.has_layers:
        return False
    if _RUNTIME_DOMAIN not in opsets(model):
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    prune(graph)
    return True


def _matrix_of(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> Array | None:
    """Gives the (inputs, outputs) weights of a dense layer that is worth rewriting."""
    if node.op_type not in _DENSE or node.input[1] not in weights:
        return None
    matrix, settings = numpy_helper.to_array(weights[node.input[1]]), settings_of(node)
    is_plain = settings.get("alpha", 1) == settings.get("beta", 1) == 1 and not settings.get(
        "transA"
    )
    if not is_plain or matrix.dtype != np.float32 or matrix.ndim != 2:
        return None
    if matrix.size < _FEWEST_WEIGHTS:
        return None
    return matrix.T if settings.get("transB") else matrix


class _DenseRewriter:
    """Appends dense layers in int8. Those that read the same values share their scaling."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        self._steps = GraphSteps(model.graph, "int8_")
        self._axes_are_inputs = opsets(model)[""] >= 18
        self._scaled: dict[str, tuple[str, str]] = {}  # the whole numbers, and each row's size
        self._step = self._steps.constant(1 / _LARGEST_VALUE, np.float32)
        self._zero = self._steps.constant(_LARGEST_VALUE + 1, np.uint8)

    @property
    def has_layers(self) -> bool:
        return bool(self._scaled)

    def add_layer(self, node: onnx.NodeProto, matrix: Array) -> None:
        steps = self._steps
        source, _, *bias = filter(None, node.input)
        if source not in self._scaled:
            self._scaled[source] = self._in_whole_numbers(source)
        whole, sizes = self._scaled[source]
        units = np.maximum(abs(matrix).max(axis=0) / _LARGEST_WEIGHT, _TINY)
        product = steps.then(
            "MatMulIntegerToFloat",
            whole,
            steps.constant(np.rint(matrix / units), np.int8),
            self._step,
            steps.constant(units, np.float32),
            self._zero,
            domain=_RUNTIME_DOMAIN,
        )
        steps.then("Mul", product, sizes)
        if bias:
            steps.then("Add", self._graph.node[-1].output[0], *bias)
        self._graph.node[-1].output[0] = node.output[0]

    def _in_whole_numbers(self, values: str) -> tuple[str, str]:
        steps = self._steps
        magnitudes = steps.then("Abs", values)
        if self._axes_are_inputs:
            largest = steps.then("ReduceMax", magnitudes, steps.constant([-1], np.int64))
        else:
            largest = steps.then("ReduceMax", magnitudes, axes=[-1])
        sizes = steps.then("Max", largest, steps.constant(_TINY, np.float32))
        shares = steps.then("Div", values, sizes)
        return steps.then("QuantizeLinear", shares, self._step, self._zero), sizes
