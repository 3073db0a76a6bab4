"""Small models, with files of labelled rows that they fit imperfectly."""

import numpy as np
import pandas as pd
from scipy.special import expit

import demur

from . import onnx_members as members

FEATURES = ["a", "b", "c"]
SIGNAL = np.array([2.0, -1.0, 0.0])


def _perturbed(ideal, bias, seed=0):
    random = np.random.default_rng(seed)
    return [members.linear(ideal + random.normal(0, 0.1, ideal.shape), bias) for _ in range(4)]


def _export(graphs, out, head, **options):
    data = members.normal_rows(500, 3, seed=99)
    members.bundle(graphs, out, head, data=data, features=FEATURES, **options)
    return out


def classifier(out, classes="no,yes", bias=0.0, seed=0):
    """Its logits are twice too large. Another `seed` gives other members."""
    return _export(_perturbed(2 * SIGNAL[:, None], [bias], seed), out, "logits", classes=classes)


def promised(model, seed, **options):
    """Exports members, and gives the next version, which promises 10% error."""
    classifier(model, seed=seed)
    return demur.calibrate(model, class_rows(1500, 1), target="y", **{"max_error": 0.1} | options)


def regressor(out):
    """Its variances are four times too small."""
    ideal = np.stack([SIGNAL, [0, 0, 1.0]], axis=1)
    return _export(_perturbed(ideal, [0, -np.log(4)]), out, "mean,logvar")


def mean_regressor(out):
    return _export(_perturbed(SIGNAL[:, None], [0.0]), out, "mean", noise_variance=0)


def class_rows(count, seed=0, classes=("no", "yes"), bias=0.0):
    rows = members.normal_rows(count, 3, seed)
    yes = np.random.default_rng([seed, 1]).random(count) < expit(rows @ SIGNAL + bias)
    return pd.DataFrame(rows, columns=FEATURES).assign(y=np.array(classes)[yes.astype(int)])


def number_rows(count, seed=0):
    rows = members.normal_rows(count, 3, seed)
    y = np.random.default_rng([seed, 1]).normal(rows @ SIGNAL, np.exp(rows[:, 2] / 2))
    return pd.DataFrame(rows, columns=FEATURES).assign(y=y)


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def ungated(out, classes="no,yes"):
    """Every row goes to a person."""
    graphs = _perturbed(SIGNAL[:, None], [0.0])
    members.bundle(graphs, out, "logits", features=FEATURES, classes=classes)
    return out
