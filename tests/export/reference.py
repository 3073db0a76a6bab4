"""Seeded members and rows, and the float64 answers that a bundle must give."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import demur
from demur.export import export
from support import torch_members

GAUSSIAN = "mean,variance"
MODELS = torch_members.__file__


def seeded(build, count=2):
    members = []
    for seed in range(count):
        torch.manual_seed(seed)
        members.append(build().eval())
    return members


def normal(*shape, seed=0):
    """Exact in float32, so that the bundle and the reference see the same numbers."""
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(np.float64)


class Ending(nn.Module):
    """An MLP of four features whose forward ends in `end(mean, variance, x)`."""

    def __init__(self, end, targets=1):
        super().__init__()
        self.mlp = torch_members.Mlp(targets=targets)
        self.end = end

    def forward(self, x):
        return self.end(*self.mlp(x), x)


def ending(end, targets=1):
    return seeded(lambda: Ending(end, targets))


def answers(members, *inputs):
    """By member first."""
    tensors = [torch.from_numpy(np.array(item)) for item in inputs]
    with torch.no_grad():
        return np.array([copy.deepcopy(member).double().eval()(*tensors) for member in members])


def field(reply, name):
    return np.array([getattr(prediction, name) for prediction in reply.predictions])


def assert_moments(reply, means, variances):
    expected = {
        "mean": means.mean(axis=0),
        "epistemic_variance": means.var(axis=0),
        "aleatoric_variance": variances.mean(axis=0),
    }
    for name, values in expected.items():
        served = field(reply, name).reshape(values.shape)
        np.testing.assert_allclose(served, values, rtol=1e-4, atol=2e-6, err_msg=name)


def assert_serves(bundle, members, *inputs, rows=None):
    """`members` return a mean and a variance. Rows are asked together, and the first alone."""
    model = demur.load(bundle, provider="cpu")
    expected = answers(members, *inputs)
    rows = inputs[0] if rows is None else rows
    assert_moments(model.predict(rows), expected[:, 0], expected[:, 1])
    assert_moments(model.predict(rows[:1]), expected[:, 0, :1], expected[:, 1, :1])


def assert_refused(words, members, out, **options):
    """In one short line that matches `words`, and with nothing written."""
    with pytest.raises(demur.DemurError, match=words) as refusal:
        export(members, out, **({"head": GAUSSIAN} | options))
    message = str(refusal.value)
    assert "\n" not in message and len(message) < 450
    assert not list(out.parent.glob("*"))
