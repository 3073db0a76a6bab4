"""A target with a long upper tail, and members that know its quantiles."""

import numpy as np
import pandas as pd

from support import onnx_members as members

LEVELS = (0.05, 0.5, 0.95)


def noise_quantiles(levels):
    """Those of an exponential less its mean, whose variance is 1."""
    return -np.log1p(-np.array(levels)) - 1


def rows(count, seed, slope=2.0):
    """The target's mean is `slope` times a, and its standard deviation is exp(b / 4)."""
    frame = pd.DataFrame(members.normal_rows(count, 2, seed), columns=["a", "b"])
    noise = np.random.default_rng([seed, 1]).exponential(size=count) - 1
    return frame.assign(y=slope * frame.a + np.exp(frame.b / 4) * noise)


def forecasters(offsets, slope=2.0):
    """Two members, each of whose outputs lies one of these standard deviations from the mean."""
    nodes = [
        ("MatMul", ["x", "to_mean"], "mean"),
        ("MatMul", ["x", "to_log"], "log"),
        ("Exp", ["log"], "spread"),
        ("Mul", ["spread", "offsets"], "noise"),
        ("Add", ["mean", "noise"], "y"),
    ]
    weights = {"to_log": [[0.0], [0.25]], "offsets": np.array(offsets, float)}
    return [
        members.graph(nodes, weights | {"to_mean": [[factor * slope], [0.0]]}, shape=(2,))
        for factor in (0.99, 1.01)
    ]


def exported(out, levels=LEVELS, stretch=1.0, slope=2.0):
    """Members that `stretch` the true quantiles about the mean."""
    graphs = forecasters(stretch * noise_quantiles(levels), slope)
    training = rows(400, seed=99, slope=slope)
    members.bundle(graphs, out, "quantiles", levels=levels, data=training, target="y")
    return out
