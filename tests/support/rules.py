"""A rare diagnosis, and a market with a planted edge."""

import numpy as np

import demur
from support import labelled, panels
from support import onnx_members as members

RARE = -4.5
COST = 0.05
EDGE = 0.1 * labelled.SIGNAL
WORDS = {"trade": "act", "reduce": "take care", "human-review": "ask", "abstain": "<b>no</b>"}


def patients(count, seed=0, bias=RARE):
    """About 6% are `yes`."""
    return labelled.class_rows(count, seed, bias=bias)


def screen(out):
    return labelled.classifier(out, bias=2 * RARE)


def with_cuts(out, **options):
    cuts = {"positive": "yes", "sensitivity": 0.8, "specificity": 0.95} | options
    return demur.calibrate(screen(out), patients(3000), target="y", **cuts)


def days(count, seed=0, edge=EDGE, drift=0.0):
    """Ten stocks, which share a part of their noise."""
    frame = labelled.number_rows(10 * count, seed)
    random = np.random.default_rng([seed, 2])
    noise = 0.5 * random.normal(size=count).repeat(10) + 0.87 * random.normal(size=len(frame))
    y = frame[labelled.FEATURES] @ edge + drift + np.exp(frame.c / 4) * noise
    return frame.assign(y=y, date=panels.dates(count).repeat(10))


def forecaster(out, edge=EDGE, drift=0.0):
    """The members differ by a factor, so they disagree most where they forecast most."""
    graphs = [
        members.linear(np.stack([factor * edge, [0, 0, 0.5]], axis=1), [factor * drift, 0])
        for factor in (0.7, 0.9, 1.1, 1.3)
    ]
    data = members.normal_rows(500, 3, seed=99)
    members.bundle(graphs, out, "mean,logvar", data=data, features=labelled.FEATURES)
    return out


def with_edge(out, **options):
    edge = {"edge": COST, "time_column": "date"} | options
    return demur.calibrate(forecaster(out), days(600), target="y", **edge)


def answers(version, frame, **options):
    return demur.load(version).predict(frame, **options).predictions


def codes(prediction):
    return [reason.code for reason in prediction.reasons]
