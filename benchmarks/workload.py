"""The benchmarks' ensemble: 32-128-128-2 ReLU members that give a mean and a log-variance."""

import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from demur.bundle import store
from demur.export import export

SIZES = (32, 128, 128, 2)

Layers = list[tuple[np.ndarray, np.ndarray]]


def weights(count: int = 5) -> list[Layers]:
    random = np.random.default_rng(0)

    def drawn(*shape: int, scale: float) -> np.ndarray:
        return random.normal(0, scale, shape).astype(np.float32)

    return [
        [(drawn(a, b, scale=a**-0.5), drawn(b, scale=0.1)) for a, b in pairwise(SIZES)]
        for _ in range(count)
    ]


def rows(count: int, seed: int = 1) -> np.ndarray:
    """Like the training rows, so that the gate holds back its usual share."""
    return np.random.default_rng(seed).normal(size=(count, SIZES[0]))


def reference(members: list[Layers], values: np.ndarray) -> dict[str, np.ndarray]:
    outputs = []
    for layers in members:
        hidden = values
        for weight, bias in layers[:-1]:
            hidden = np.maximum(hidden @ weight + bias, 0)
        outputs.append(hidden @ layers[-1][0] + layers[-1][1])
    means, log_variances = np.transpose(outputs)
    return {
        "mean": means.mean(axis=1),
        "aleatoric_variance": np.exp(log_variances).mean(axis=1),
        "epistemic_variance": means.var(axis=1),
    }


def graph(layers: Layers) -> onnx.ModelProto:
    nodes = []
    tensors = []
    last = "x"
    for layer, (weight, bias) in enumerate(layers):
        if layer > 0:
            nodes.append(helper.make_node("Relu", [last], [f"h{layer}"]))
            last = f"h{layer}"
        tensors += [
            numpy_helper.from_array(weight, f"w{layer}"),
            numpy_helper.from_array(bias, f"b{layer}"),
        ]
        nodes.append(helper.make_node("Gemm", [last, f"w{layer}", f"b{layer}"], [f"z{layer}"]))
        last = f"z{layer}"
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", len(layers[0][0])])]
    outputs = [helper.make_tensor_value_info(last, TensorProto.FLOAT, ["rows", len(layers[-1][1])])]
    member = helper.make_graph(nodes, "member", inputs, outputs, tensors)
    return helper.make_model(member, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def bare_graphs(members: list[Layers]) -> Sequence[bytes]:
    """Without the steps that measure novelty, for what Demur is compared with."""
    with tempfile.TemporaryDirectory() as directory:
        return store.read(bundle(members, Path(directory, "bare"), trained=False)).graphs


def bundle(members: list[Layers], out: Path, trained: bool = True, **options: object) -> Path:
    """With its training rows, it has all three signals and provisional thresholds."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / f"{index}.onnx" for index in range(len(members))]
        for layers, path in zip(members, paths, strict=True):
            onnx.save(graph(layers), path)
        data = rows(5000, seed=0) if trained else None
        return export(paths, out, head="mean,logvar", data=data, **options)
