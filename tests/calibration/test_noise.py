"""Noise that varies: learned for the head mean, and heavy-tailed in the head mean,scale,df."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad

import demur
from support import labelled
from support import onnx_members as members
from support.rules import answers, codes


def rows(count, spread, seed=0):
    frame = labelled.number_rows(count, seed)
    noise = spread(frame) * np.random.default_rng([seed, 3]).standard_t(5, count)
    return frame.assign(y=frame[labelled.FEATURES] @ labelled.SIGNAL + noise)


def covered(version, frame):
    low, high = np.transpose([prediction.interval for prediction in answers(version, frame)])
    return frame.y.between(low, high)


@pytest.mark.parametrize(
    "spread",
    [
        lambda table: np.exp(table.c / 2),
        lambda table: 0.2 + abs(table.b),
        lambda table: 0.5 + abs(2 * table.a - table.b) / 2,
    ],
    ids=["rising", "both ways", "with the mean"],
)
def test_intervals_cover_every_fifth_once_the_noise_is_fitted(tmp_path, spread):
    model, test = labelled.mean_regressor(tmp_path / "m"), rows(10_000, spread, seed=1)
    flat, fitted = (
        covered(demur.calibrate(model, rows(4000, spread), target="y", fit_noise=fit_noise), test)
        .groupby(pd.qcut(spread(test), 5, labels=False))
        .mean()
        for fit_noise in (False, True)
    )
    assert flat[0] > 0.97 and flat[4] < 0.8
    assert fitted.between(0.85, 0.95).all()


def test_even_noise_stays_even_and_few_rows_still_cover(tmp_path):
    model, test = labelled.mean_regressor(tmp_path / "m"), rows(2000, lambda _: 1, seed=99)
    shares, ranges = [], []
    for seed in range(12):
        version = demur.calibrate(model, rows(150, lambda _: 1, seed), target="y", fit_noise=True)
        shares.append(covered(version, test).mean())
        noise = [prediction.aleatoric_variance**0.5 for prediction in answers(version, test)]
        ranges.append(np.divide(*np.quantile(noise, [0.9, 0.1])))
    assert np.mean(shares) > 0.88 and np.median(ranges) < 1.3


def test_noise_never_falls_past_the_rows_that_were_seen(tmp_path):
    frame = rows(3000, lambda table: np.exp(table.c / 2))
    version = demur.calibrate(
        labelled.mean_regressor(tmp_path / "m"), frame, target="y", fit_noise=True
    )
    ends = [-1e30, frame.c.min(), frame.c.max(), 1e30]
    far_low, low, high, far_high = (
        answers(version, [[0, 0, end]])[0].aleatoric_variance for end in ends
    )
    assert 0 < low <= far_low and 10 * low < high < far_high < np.inf


def test_fitted_noise_lets_a_promise_and_an_edge_pick_their_rows(tmp_path):
    def spread(table):
        return np.exp(table.c)

    model, test = labelled.mean_regressor(tmp_path / "m"), rows(10_000, spread, seed=1)
    options = {"target": "y", "max_error": 0.1, "fit_noise": True}
    for rule in ({"tolerance": 1}, {"edge": 0.2}):
        version = demur.calibrate(model / "1", rows(4000, spread), **options, **rule)
        trades = demur.evaluate(version, test, target="y")["all_rows"]["decisions"]["trade"]
        assert trades["share"] > 0.3 and trades["error"] < 0.105
    with pytest.raises(demur.DemurError, match="needs 100 rows"):
        demur.calibrate(model / "1", rows(99, spread), target="y", fit_noise=True)
    later = demur.load(demur.calibrate(version, rows(500, spread), target="y", drop="promise"))
    calm, wild = later.predict([[0, 0, -1], [0, 0, 1]]).predictions
    assert wild.aleatoric_variance > 9 * calm.aleatoric_variance


def test_noise_is_learned_by_category_and_for_each_target(tmp_path):
    def lookup(seed):
        table = np.random.default_rng(seed).normal(0, 0.01, (10, 2))
        return members.graph(
            [("Gather", ["t", "x"], "y")], {"t": table}, (), members.TensorProto.INT64
        )

    model = members.bundle([lookup(0), lookup(1)], tmp_path / "m", "mean", noise_variance=1)
    random = np.random.default_rng(0)
    ids = random.integers(10, size=4000)
    y = random.normal(size=(4000, 2)) * np.transpose([1 + 3 * (ids % 2), np.ones(4000)])
    version = demur.calibrate(model, {"x": ids, "y": y}, target="y", fit_noise=True)
    noise = np.sqrt(
        [prediction.aleatoric_variance for prediction in answers(version, list(range(10)))]
    )
    assert noise == pytest.approx(np.transpose([[1, 4] * 5, [1] * 10]), rel=0.2)


@pytest.fixture
def student(tmp_path):
    """Its one input is the df. The scale is 2, and the members hardly disagree."""
    graphs = [members.linear([[0, 0, 1.0]], [mean, 2, 0]) for mean in (0.999, 1.001)]
    data = np.random.default_rng(0).uniform(2.5, 30, (500, 1))
    return members.bundle(graphs, tmp_path / "m", "mean,scale,df", data=data, features=["df"])


def test_a_student_head_has_its_own_variance_and_interval(student):
    reply = demur.load(student).predict([[3], [20], [2], [1]])
    assert reply.interval_method == "student-t"
    for prediction, df in zip(reply.predictions, (3, 20), strict=False):
        assert prediction.aleatoric_variance == pytest.approx(4 * df / (df - 2))
        assert prediction.interval == pytest.approx(stats.t(df, 1, 2).interval(0.9), rel=1e-5)
    for prediction in reply.predictions[2:]:
        assert (prediction.decision, codes(prediction)[0]) == ("abstain", "invalid-output")


def test_a_student_head_has_its_own_scores(student):
    truth, law = 6.0, stats.t(4, 1, 2)
    scores = demur.evaluate(student, {"df": [4.0], "y": [truth]}, target="y")["ensemble"]
    crps = (
        quad(lambda value: law.cdf(value) ** 2, -np.inf, truth)[0]
        + quad(lambda value: law.sf(value) ** 2, truth, np.inf)[0]
    )
    assert (scores["nll"], scores["crps"]) == pytest.approx((-law.logpdf(truth), crps), rel=1e-5)


def test_calibration_keeps_a_student_heads_tails(student):
    random = np.random.default_rng(0)
    dfs = random.choice([2.5, 30], 20_000)
    frame = pd.DataFrame({"df": dfs, "y": 1 + 3 * random.standard_t(dfs)})
    version = demur.calibrate(student, frame[:10_000], target="y", coverage=0.99, edge=0.5)
    assert demur.load(version).metadata()["variance_scale"] == pytest.approx([2.25], rel=0.06)
    shares = covered(version, frame[10_000:]).groupby(frame.df[10_000:]).mean()
    assert shares.tolist() == pytest.approx([0.99, 0.99], abs=0.005)
    (prediction,) = answers(version, [[2.5]], detail=True)
    assert prediction.signals["loss_chance"] == pytest.approx(
        stats.t(2.5, 1, 3).cdf(0.5), abs=0.003
    )
