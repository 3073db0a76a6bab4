"""Tiny ONNX members whose answers numpy can give too, and bundles made of them."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from demur.export import export


def graph(nodes, weights, shape=(1,), element=TensorProto.FLOAT):
    """`nodes` lead from x to y, as (operator, inputs, output[, attributes])."""
    member = helper.make_graph(
        [helper.make_node(op, ins, [out], **dict(*more)) for op, ins, out, *more in nodes],
        "member",
        [helper.make_tensor_value_info("x", element, ["rows", *shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(_narrow(value), name) for name, value in weights.items()],
    )
    return helper.make_model(member, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def _narrow(value):
    value = np.asarray(value)
    return value.astype(np.float32) if value.dtype.kind == "f" else value


def linear(weight, bias):
    weights = {"w": np.array(weight, float), "b": np.array(bias, float)}
    return graph([("Gemm", ["x", "w", "b"], "y")], weights, shape=(len(weight),))


def constant(*outputs):
    return linear([[0.0] * len(outputs)], outputs)


class Mlp:
    def __init__(self, sizes, seed):
        random = np.random.default_rng(seed)
        self.layers = [
            (_narrow(random.normal(size=(a, b)) / a**0.5), _narrow(random.normal(size=b) / 4))
            for a, b in pairwise(sizes)
        ]

    def __call__(self, rows):
        values = np.asarray(rows, np.float64)
        for weight, bias in self.layers[:-1]:
            values = np.maximum(values @ weight + bias, 0)
        return values @ self.layers[-1][0] + self.layers[-1][1]

    def onnx(self):
        nodes = []
        weights = {}
        last = "x"
        for layer, (weight, bias) in enumerate(self.layers):
            weights |= {f"w{layer}": weight, f"b{layer}": bias}
            final = layer == len(self.layers) - 1
            nodes.append(("Gemm", [last, f"w{layer}", f"b{layer}"], "y" if final else f"z{layer}"))
            if not final:
                last = f"h{layer}"
                nodes.append(("Relu", [f"z{layer}"], last))
        return graph(nodes, weights, shape=(len(self.layers[0][0]),))


def mlps(*sizes, members=5, seed=0):
    return [Mlp(sizes, [seed, member]) for member in range(members)]


def save(members, directory):
    paths = [Path(directory) / f"member{index}.onnx" for index in range(len(members))]
    for member, path in zip(members, paths, strict=True):
        onnx.save(member.onnx() if isinstance(member, Mlp) else member, path)
    return paths


def bundle(members, out, head, **options):
    with tempfile.TemporaryDirectory() as directory:
        return export(save(members, directory), out, head=head, **options)


def normal_rows(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))


def gaussian_reference(members, rows):
    """Mean, aleatoric and epistemic variance, for the head mean,logvar and one target."""
    outputs = np.array([member(rows) for member in members])
    means = outputs[..., 0]
    return means.mean(axis=0), np.exp(outputs[..., 1]).mean(axis=0), means.var(axis=0)


def square_root(scale):
    """For the head mean,variance: NaN wherever its one input is negative."""
    nodes = [("Sqrt", ["x"], "root"), ("Gemm", ["root", "w", "b"], "y")]
    return graph(nodes, {"w": [[float(scale), 0.0]], "b": [0.0, 1.0]})


def lookup(seed):
    """For the head mean,logvar: looks up one id below 10."""
    table = np.random.default_rng(seed).normal(size=(10, 2))
    return graph([("Gather", ["table", "x"], "y")], {"table": table}, (), TensorProto.INT64)


def lstm(seed):
    """For the head mean,logvar: rows of 3 steps and 2 features."""
    random = np.random.default_rng(seed)
    nodes = [
        ("Transpose", ["x"], "steps", {"perm": [1, 0, 2]}),
        ("LSTM", ["steps", "w", "r"], "all", {"hidden_size": 2}),
        ("ReduceMean", ["all", "axes"], "y", {"keepdims": 0}),
    ]
    weights = {
        "w": random.normal(size=(1, 8, 2)),
        "r": random.normal(size=(1, 8, 2)),
        "axes": [0, 1],
    }
    return graph(nodes, weights, shape=(3, 2))
