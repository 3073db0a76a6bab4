"""A head of quantiles: its numbers, its skewed intervals, both rules, and the report."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import demur
from support import onnx_members as members
from support import panels, quantiles
from support.commands import run
from support.quantiles import LEVELS, noise_quantiles, rows
from support.rules import answers, codes

OPEN_GATE = {"risk": {"reduce": 1e9}}


def covered(answered, truth):
    return ((answered.interval_low <= truth) & (truth <= answered.interval_high)).mean()


def test_members_of_normal_quantiles_give_a_gaussian_heads_numbers(tmp_path):
    graphs = [
        members.constant(*stats.norm(mean, variance**0.5).ppf([0.1, 0.9]))
        for mean, variance in ((1, 0.5), (3, 1.5))
    ]
    version = members.bundle(graphs, tmp_path / "m", "quantiles", levels=(0.1, 0.9))
    reply = demur.load(version).predict([[0]], detail=True)
    (one,) = reply.predictions
    variances = (one.aleatoric_variance, one.epistemic_variance, one.total_variance)
    assert (one.mean, one.median, *variances) == pytest.approx((2, 2, 1, 1, 2), rel=1e-6)
    assert one.signals["risk"] == pytest.approx(2**0.5)
    assert one.interval == pytest.approx(stats.norm(2, (0.5**0.5 + 1.5**0.5) / 2).interval(0.9))
    assert (reply.coverage, reply.interval_method) == (0.9, "quantiles")
    assert one.members[1]["quantiles"]["0.9"] == pytest.approx(stats.norm(3, 1.5**0.5).ppf(0.9))


def test_members_that_agree_on_a_row_have_no_epistemic_variance(tmp_path):
    (one,) = answers(quantiles.exported(tmp_path / "m"), [[0, 0]])
    assert one.epistemic_variance == 0
    assert (one.mean, one.total_variance) == pytest.approx((0, 1), abs=0.06)
    assert list(one.quantiles.values()) == pytest.approx(noise_quantiles(LEVELS))
    assert one.interval == [one.quantiles["0.05"], one.quantiles["0.95"]]


def test_crossed_quantiles_are_sorted_and_never_trade_if_far_out_or_all_equal(tmp_path):
    graphs = [members.linear(np.eye(3), [gap] * 3) for gap in (-0.01, 0.01)]
    version = members.bundle(graphs, tmp_path / "m", "quantiles", levels=LEVELS, gate=OPEN_GATE)
    slight, gross, flat = answers(version, [[0.2, 0, 5], [5, 0.2, 0], [7, 7, 7]])
    for one in (slight, gross):
        assert list(one.quantiles.values()) == pytest.approx([0, 0.2, 5], abs=1e-6)
    assert slight.decision == "trade"
    assert gross.decision == flat.decision == "human-review"
    assert (codes(gross), codes(flat)) == (["crossed-quantiles"], ["no-spread"])


def test_an_invalid_quantile_makes_only_its_own_row_abstain(tmp_path):
    nodes = [("Log", ["x"], "log"), ("Add", ["log", "offsets"], "y")]
    graphs = [members.graph(nodes, {"offsets": [0.0, 1.0, top]}) for top in (2, 3)]
    version = members.bundle(graphs, tmp_path / "m", "quantiles", levels=LEVELS, gate=OPEN_GATE)
    nan, endless, sound = answers(version, [[-1], [0], [1]], detail=True)
    for one in (nan, endless):
        assert (one.quantiles, one.median, codes(one)) == (None, None, ["invalid-output"])
    assert sound.decision == "trade"


@pytest.mark.parametrize(
    ("levels", "stretch", "coverage"),
    [
        (LEVELS, 0.7, 0.9),
        (LEVELS, 2.0, 0.9),
        (LEVELS, 1.0, 0.6),
        ((0.1, 0.4, 0.7), 1.0, 0.95),
        (tuple(np.arange(1, 100) / 100), 1.0, 0.8),
    ],
)
def test_intervals_keep_their_coverage_and_their_skew(tmp_path, levels, stretch, coverage):
    model = quantiles.exported(tmp_path / "m", levels, stretch)
    version = demur.calibrate(model, rows(3000, seed=1), target="y", coverage=coverage)
    test = rows(5000, seed=2)
    answered = demur.load(version).predict_frame(test)
    assert covered(answered, test.y) == pytest.approx(coverage, abs=0.02)
    below = answered["median"] - answered.interval_low
    assert below.min() > 0
    assert ((answered.interval_high - answered["median"]) / below).min() > 1.4
    # Each quantile lies inside the interval if its level does, and else outside.
    tail = round((1 - coverage) / 2, 6)
    points = {level: answered[f"quantile_{level}"] for level in levels}
    ends = {tail: answered.interval_low, round(1 - tail, 6): answered.interval_high}
    in_order = sorted([*points.items(), *ends.items()], key=lambda point: point[0])
    assert np.diff([values for _, values in in_order], axis=0).min() >= 0
    for level in ends.keys() & points.keys():
        assert ends[level].equals(points[level])


def test_narrow_members_get_the_textbook_correction_and_honest_variances(tmp_path):
    model, held = quantiles.exported(tmp_path / "m", stretch=0.5), rows(999, seed=1)
    before = demur.load(model).predict_frame(held)
    assert set(before.decision) == {"human-review"}  # since they are far too sure
    after = demur.load(demur.calibrate(model, held, target="y")).predict_frame(held)
    margin = np.sort(np.maximum(before.interval_low - held.y, held.y - before.interval_high))[899]
    assert np.allclose(after.interval_low, before.interval_low - margin)
    assert np.allclose(after.interval_high, before.interval_high + margin)
    assert np.allclose(after["mean"], before["mean"])
    assert np.allclose(after.aleatoric_variance, np.exp(held.b / 2), rtol=0.2)
    assert f"widened by {margin:.4g} at each end" in run("inspect", model)


def test_outcomes_that_tie_with_an_end_are_covered(tmp_path):
    frame = rows(1000, seed=0)
    frame["y"] = np.select([frame.index % 4 == 0, frame.index % 4 == 1], [0.0, 0.8], 0.5)
    graphs = [members.linear(np.zeros((2, 3)), [low, 0.5, 0.8]) for low in (0.1, 0.33)]
    members.bundle(graphs, tmp_path / "m", "quantiles", levels=LEVELS, features="a,b")
    version = demur.calibrate(tmp_path / "m", frame, target="y")
    assert covered(demur.load(version).predict_frame(frame), frame.y) == 1


@pytest.mark.parametrize("lowest", [0.0, -0.01])
def test_a_pile_of_zeros_does_not_draw_the_upper_quantile_in(tmp_path, lowest):
    frame = rows(1000, seed=0)
    frame["y"] = np.where(frame.index % 13, 0.0, 5 * np.exp(frame.a))
    graphs = [members.linear(np.zeros((2, 3)), [lowest, 0, top]) for top in (3, 4)]
    members.bundle(graphs, tmp_path / "m", "quantiles", levels=LEVELS, features="a,b")
    (one,) = answers(demur.calibrate(tmp_path / "m", frame, target="y"), [[0, 0]])
    assert one.quantiles["0.95"] == pytest.approx(3.5, rel=0.05)


def test_each_subgroup_gets_its_coverage_with_groups_and_times(tmp_path):
    def at_sites(seed):
        frame = rows(6000, seed).assign(site=["calm", "wild"] * 3000)
        noise = (frame.y - 2 * frame.a) * np.where(frame.site == "wild", 1.5, 0.7)
        days = panels.dates(1500, first=1500 * seed).repeat(4)
        return frame.assign(y=2 * frame.a + noise, day=days, patient=frame.index // 2)

    options = {"by": "site", "time_column": "day", "group_column": "patient"}
    version = demur.calibrate(
        quantiles.exported(tmp_path / "m"), at_sites(1), target="y", **options
    )
    for _, test in at_sites(2).groupby("site"):
        assert covered(demur.load(version).predict_frame(test), test.y) == pytest.approx(
            0.9, abs=0.025
        )


def test_the_chance_of_a_loss_knows_which_side_the_tail_is_on(tmp_path):
    def days(seed):
        return rows(6000, seed, slope=0.3).assign(day=panels.dates(6000, first=6000 * seed))

    model = quantiles.exported(tmp_path / "m", slope=0.3)
    version = demur.calibrate(model, days(1), target="y", edge=0.05, time_column="day")
    long, short = answers(version, [[1, 0], [-1, 0]], detail=True)
    # The noise is an exponential less 1, and each position has 0.25 to spare.
    assert long.signals["loss_chance"] == pytest.approx(1 - np.exp(-0.75), abs=0.03)
    assert short.signals["loss_chance"] == pytest.approx(np.exp(-1.25), abs=0.03)
    assert short.position == pytest.approx(-0.25, abs=0.04)

    promised = demur.calibrate(model, days(1), target="y", max_error=0.35)
    test = days(2)
    trades = demur.load(promised).predict_frame(test).query("decision == 'trade'")
    assert len(trades) > 500
    assert (trades.direction * test.y[trades.index] < 0.05).mean() < 0.35


def test_members_that_disagree_on_the_side_raise_the_chance_of_a_loss(tmp_path):
    graphs = [
        members.linear([[0.3] * 3, [tilt] * 3], stats.norm.ppf(LEVELS)) for tilt in (-0.1, 0.1)
    ]
    members.bundle(graphs, tmp_path / "m", "quantiles", levels=LEVELS, features="a,b")
    version = demur.calibrate(tmp_path / "m", rows(2000, 1, slope=0.3), target="y", edge=0)
    agreed, split = answers(version, [[20, 0], [20, 200]], detail=True)
    assert agreed.quantiles == pytest.approx(split.quantiles, rel=1e-4)
    assert agreed.signals["loss_chance"] < 0.001
    assert split.signals["loss_chance"] == pytest.approx(0.5, abs=0.001)


def test_the_report_gives_each_levels_share_and_loss_beside_a_promise(tmp_path):
    model, test = quantiles.exported(tmp_path / "m"), rows(3000, seed=2)
    version = demur.calibrate(model, rows(4000, seed=1), target="y", tolerance=1.5, max_error=0.08)
    result = demur.evaluate(version, test, target="y", report=tmp_path / "report.html")
    served = demur.load(version).predict_frame(test)
    misses = abs(test.y - served["mean"])[served.decision == "trade"] > 1.5
    assert len(misses) > 1000
    assert misses.mean() < 0.08
    for level, figures in zip(LEVELS, result["quantiles"], strict=True):
        errors = test.y - served[f"quantile_{level}"]
        assert figures["below"]["value"] == (errors <= 0).mean() == pytest.approx(level, abs=0.025)
        loss = np.maximum(level * errors, (level - 1) * errors).mean()
        assert figures["pinball"]["value"] == pytest.approx(loss)
    (pinball,) = result["figures"]["pinball"]
    assert pinball["value"] < pinball["baseline"] / 2
    curve = pd.DataFrame(result["calibration_curve"]["ensemble"])
    assert np.allclose(curve.observed, curve.claimed, atol=0.05)
    report = (tmp_path / "report.html").read_text()
    assert "Each quantile" in report
    assert "pinball loss" in report


def test_the_report_warns_of_a_level_that_understates_its_tail(tmp_path):
    def warnings(name, trained_at):
        graphs = quantiles.forecasters(quantiles.noise_quantiles(trained_at))
        options = {"levels": (0.1, 0.5, 0.99), "features": "a,b"}
        model = members.bundle(graphs, tmp_path / name, "quantiles", **options)
        results = demur.evaluate(model, quantiles.rows(2000, seed=3), target="y")
        return [warning for warning in results["warnings"] if "that level" in warning]

    assert not warnings("sound", (0.1, 0.5, 0.99))
    (warning,) = warnings("optimistic", (0.1, 0.5, 0.95))
    assert "beyond its 99% quantile, where 1% should" in warning


def test_values_in_place_of_a_targets_name_get_the_form_to_use(tmp_path):
    frame = quantiles.rows(100, seed=0)
    with pytest.raises(demur.DemurError, match="takes names, not values"):
        demur.calibrate(quantiles.exported(tmp_path / "m"), frame[["a", "b"]], target=frame.y)
