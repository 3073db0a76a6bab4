"""Held-out rows that are far from the training rows don't become usual."""

import numpy as np
import pandas as pd
import pytest

import demur
from support import onnx_members as members

FEATURES = ["a", "b", "c", "d"]
SIGNAL = np.array([2.0, -1.0, 0.0, 0.0])  # so that only novelty can see a fault in c or d


def rows(count, seed, heavy_tail=False):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 4)), columns=FEATURES)
    if heavy_tail:
        frame["c"] = random.lognormal(sigma=1.5, size=count)
    is_yes = frame @ SIGNAL + random.logistic(size=count) > 0
    return frame.assign(y=np.where(is_yes, "yes", "no"))


def exported(model, training):
    graphs = [members.linear(factor * SIGNAL[:, None], [0.0]) for factor in (0.9, 1.1)]
    return members.bundle(
        graphs, model, "logits", data=training[FEATURES], classes="no,yes", features=FEATURES
    )


def moved(frame, count, **shifts):
    frame = frame.copy()
    frame.loc[: count - 1, list(shifts)] += list(shifts.values())
    return frame


@pytest.fixture
def version(tmp_path):
    return exported(tmp_path / "m", rows(500, seed=0))


@pytest.mark.parametrize("count", [20, 150])
@pytest.mark.parametrize("shifts", [{"c": 8}, {"c": -100}, {"c": 100, "d": 50}], ids=str)
def test_a_group_in_another_unit_is_refused_and_the_rest_go_through(version, count, shifts):
    held_out = moved(rows(1000, seed=1), count, **shifts)
    with pytest.raises(demur.DemurError, match="'c' lies far from the training rows"):
        demur.calibrate(version, held_out, target="y", max_error=0.2)
    assert demur.calibrate(version, held_out[count:], target="y", max_error=0.2).name == "2"


@pytest.mark.parametrize("promise", [{}, {"max_error": 0.2}], ids=["no promise", "promise"])
def test_an_upheaval_can_calibrate_and_its_like_never_trades(version, caplog, promise):
    held_out = moved(rows(1000, seed=1), 100, c=10, d=10)
    model = demur.load(demur.calibrate(version, held_out, target="y", **promise))
    assert "10% of the rows of data lie far beyond the training rows" in caplog.text
    fresh = rows(300, seed=2)
    assert (model.predict_frame(fresh).decision == "trade").mean() > 0.5
    assert not model.predict_frame(moved(fresh, 300, c=10, d=10))["size"].any()


@pytest.mark.parametrize("seed", range(5))
def test_a_heavy_tail_is_no_group(tmp_path, caplog, seed):
    version = exported(tmp_path / "m", rows(500, seed, heavy_tail=True))
    demur.calibrate(version, rows(1000, seed + 100, heavy_tail=True), target="y")
    assert "far beyond" not in caplog.text
