from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.core.replies import ABSTAIN, DECISIONS, REVIEW, Prediction
from demur.errors import GateError
from demur.pipeline.gate import Gate
from demur.signals import SIGNALS

NAMES = ("disagreement", "risk", "novelty")
levels = st.floats(0, 10)
signals = st.lists(levels, min_size=3, max_size=3)


@st.composite
def thresholds(draw):
    chosen = {}
    for signal in NAMES:
        limits = sorted(draw(signals))
        pairs = zip(DECISIONS[1:], limits, strict=True)
        chosen[signal] = {decision: limit for decision, limit in pairs if draw(st.booleans())}
    return chosen


VALID = np.array([True])


def gate_of(limits, names=NAMES):
    def stand_in(name):
        return SimpleNamespace(of_outputs=SIGNALS[name].of_outputs, names_features=False)

    return Gate(limits, {name: stand_in(name) for name in names}, ["y"])


@np.errstate(all="ignore")
def judge(limits, values):
    gate, matrix = gate_of(limits), np.array([values], float)
    among_many, alone = (Prediction(0.0, 0.0, 0.0, 0.0, "trade", 1.0, []) for _ in range(2))
    gate_result = gate.decide(matrix)
    among_many.decision = DECISIONS[gate_result.decisions[0]]
    among_many.size = gate.sizes(matrix, gate_result).item()
    among_many.reasons = [why for _, why in gate.reasons(None, matrix, gate_result, VALID).each()]
    if gate.is_set and np.isfinite(matrix).all():
        gate.decide_one(alone, None, matrix[0].tolist())
        assert alone == among_many
    return DECISIONS.index(among_many.decision), among_many.size


@given(thresholds(), signals, signals)
def test_a_higher_signal_never_gives_a_bolder_decision(limits, values, rises):
    before, after = judge(limits, values), judge(limits, np.add(values, rises).tolist())
    assert after[0] >= before[0]
    assert 0 <= after[1] <= before[1] <= 1


@given(thresholds(), signals)
def test_the_most_cautious_fired_threshold_wins(limits, values):
    fired = [
        DECISIONS.index(decision)
        for signal, value in zip(NAMES, values, strict=True)
        for decision, limit in limits[signal].items()
        if value > limit
    ]
    assert judge(limits, values)[0] == max(fired, default=0 if any(limits.values()) else REVIEW)


@given(thresholds(), signals, st.integers(0, 2), st.sampled_from([np.nan, np.inf]))
def test_a_signal_that_is_not_finite_abstains(limits, values, column, broken):
    values[column] = broken
    assert judge(limits, values) == (ABSTAIN, 0)


def test_size_follows_the_signal_furthest_past_its_threshold():
    limits = {"disagreement": {"reduce": 1}, "risk": {"reduce": 1}}
    assert judge(limits, [2, 4, 0]) == (1, 1 / 16)
    assert judge(limits, [1, 1, 0]) == (0, 1)


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"risk": {"reduce": 2, "abstain": 1}}, "out of order"),
        ({"risks": {"reduce": 1}}, "'risks'"),
        ({"risk": {"review": 1}}, "'review'"),
        ({"risk": {"reduce": float("nan")}}, "finite"),
        ({"risk": {"reduce": True}}, "finite"),
        ({"risk": {"reduce": -1}}, "0 or above"),
        ({"risk": {"reduce": {"z": 1}}}, "target 'z'"),
        ({"novelty": {"abstain": 3}}, "can't compute"),
    ],
)
def test_a_gate_that_would_not_do_what_it_says_is_refused(limits, words):
    with pytest.raises(GateError, match=words):
        gate_of(limits, ["disagreement", "risk"])
