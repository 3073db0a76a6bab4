"""Made-up stays with gaps, and tiny ONNX members for them whose answers numpy can give too."""

import numpy as np
import pandas as pd
from onnx import TensorProto, helper

from support import onnx_members

CHANNELS = ("pulse", "temp", "creatinine")
CLASSES = ("lived", "died")
LONGEST = 20
_USUAL = np.array([80, 37, 1.0])
_SPREADS = np.array([12, 0.6, 0.5])


def stays(count, seed):
    """The pulse has no gaps."""
    random = np.random.default_rng(seed)
    made = []
    for length in random.integers(1, LONGEST + 1, count):
        steps = random.normal(size=3) + 0.4 * random.normal(size=(length, 3))
        steps = np.column_stack([_USUAL[:2] + _SPREADS[:2] * steps[:, :2], np.exp(steps[:, 2] / 2)])
        steps[random.random((length, 3)) < [0, 0.3, 0.7]] = np.nan
        made.append(steps.round(2))
    return made


def usual_stay(length=6):
    return _USUAL + _SPREADS / 10 * np.sin(np.arange(length))[:, None].round(1)


def _weights(seed):
    own = np.random.default_rng(seed).normal(size=(3, 2))
    return np.array([[-1, 1], [-0.5, 0.5], [-1, 1]]) + own / 5


def member(seed, takes_lengths):
    """Averages over the steps, so padding would change its answer unless it is told the lengths."""
    nodes = [
        ("Sub", ["x", "usual"], "offsets"),
        ("Div", ["offsets", "spreads"], "scaled"),
        ("IsNaN", ["x"], "gaps"),
        ("Where", ["gaps", "zero", "scaled"], "filled"),
        ("Tanh", ["filled"], "each"),
    ]
    weights = {"usual": _USUAL, "spreads": _SPREADS, "zero": 0.0, "w": _weights(seed), "axis": [1]}
    if takes_lengths:
        nodes += [
            ("Equal", ["each", "each"], "trues"),
            ("Cast", ["trues"], "ones", {"to": TensorProto.FLOAT}),
            ("CumSum", ["ones", "one"], "counted"),
            ("Cast", ["lengths"], "ends", {"to": TensorProto.FLOAT}),
            ("Unsqueeze", ["ends", "axes"], "by_row"),
            ("LessOrEqual", ["counted", "by_row"], "real"),
            ("Div", ["each", "by_row"], "shares"),
            ("Where", ["real", "shares", "zero"], "kept"),
            ("ReduceSum", ["kept", "axis"], "mean", {"keepdims": 0}),
        ]
        weights |= {"one": 1, "axes": [1, 2]}
    else:
        nodes.append(("ReduceMean", ["each", "axis"], "mean", {"keepdims": 0}))
    model = onnx_members.graph([*nodes, ("MatMul", ["mean", "w"], "y")], weights, ("steps", 3))
    if takes_lengths:
        lengths = helper.make_tensor_value_info("lengths", TensorProto.INT64, ["rows"])
        model.graph.input.append(lengths)
    return model


def chances(some_stays):
    """The ensemble's chance of death, from each stay alone."""
    means = [np.tanh(np.nan_to_num((stay - _USUAL) / _SPREADS)).mean(axis=0) for stay in some_stays]
    logits = np.array([means @ _weights(seed) for seed in range(2)])
    return (1 / (1 + np.exp(logits[..., 0] - logits[..., 1]))).mean(axis=0)


def outcomes(some_stays):
    died = np.random.default_rng(0).random(len(some_stays)) < chances(some_stays)
    return np.take(CLASSES, died.astype(int))


def long_table(some_stays):
    """Its hours skip every other number."""
    lengths = list(map(len, some_stays))
    table = pd.DataFrame(np.concatenate(some_stays), columns=CHANNELS)
    table.insert(0, "stay", np.repeat(100 + np.arange(len(lengths)), lengths))
    table.insert(1, "hour", np.concatenate([2 * np.arange(length) for length in lengths]))
    return table.assign(outcome=np.repeat(outcomes(some_stays), lengths))


def as_json(stay):
    return np.where(np.isnan(stay), None, stay).tolist()


def bundle(out, data, takes_lengths=True, **options):
    graphs = [member(seed, takes_lengths) for seed in range(2)]
    if takes_lengths:
        options["lengths_input"] = "lengths"
    return onnx_members.bundle(graphs, out, "logits", data=data, classes=CLASSES, **options)
