"""The profit that `evaluate` reports is what the served positions would make."""

import subprocess

import numpy as np
import pytest

import demur
from demur.core.maths.dependence import Dependence, Grouping
from demur.core.maths.intervals import Intervals
from support import labelled, rules
from support.commands import run, run_json
from support.rules import COST, EDGE, days
from support.server import DEMUR


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return rules.with_edge(tmp_path_factory.mktemp("edge") / "m", max_error=0.48)


def book(frame, positions, cost):
    """Works out the net profit, the yearly Sharpe ratio and the worst drawdown with pandas."""
    daily = (positions * frame.y - abs(positions) * cost).groupby(frame.date).mean()
    daily /= abs(positions).mean()
    drawdown = (daily.cumsum().cummax().clip(lower=0) - daily.cumsum()).max()
    return [daily.sum(), daily.mean() / daily.std() * 365.25**0.5, drawdown]


@pytest.mark.parametrize(("has_edge", "cost"), [(True, None), (True, 0.2), (False, 0.01)])
def test_each_book_is_what_the_served_positions_would_make(version, has_edge, cost):
    if not has_edge:
        version = version.with_name("1")
    frame = days(300, 1).sample(frac=1, random_state=0)
    answers = rules.answers(version, frame)
    side = np.sign([answer.mean for answer in answers])
    if has_edge:
        gated = np.array([answer.position for answer in answers])
    else:
        gated = side * [answer.size for answer in answers]
    expected = {
        "gated": gated,
        "ungated": side,
        "volatility_scaled": side / np.sqrt([answer.total_variance for answer in answers]),
        "always_long": np.ones(len(side)),
    }

    result = demur.evaluate(version, frame, target="y", time_column="date", edge=cost)
    for name, positions in expected.items():
        figures = result["trading"]["books"][name].values()
        values = [figure["value"] for figure in figures]
        assert values == pytest.approx(book(frame, positions, cost or COST))
        assert all(figure["low"] < figure["value"] < figure["high"] for figure in figures)


@pytest.mark.parametrize(("planted", "state"), [(1, "good"), (0.2, "unclear"), (-1, "bad")])
def test_the_verdict_on_the_profit(version, planted, state):
    result = demur.evaluate(version, days(400, 1, planted * EDGE), target="y")
    assert result["findings"]["trading"]["state"] == state


def test_a_sharpe_ratio_says_whether_it_is_yearly(version):
    dated = days(30, 1)
    numbered = dated.assign(date=np.arange(30).repeat(10))
    for frame, name in ((dated, "yearly Sharpe ratio"), (numbered, "Sharpe ratio per time step")):
        assert name in demur.evaluate(version, frame, target="y")["findings"]["trading"]["text"]


def test_a_return_needs_times_for_its_profit(version, tmp_path):
    undated = days(30, 1).drop(columns="date")
    warnings = demur.evaluate(version, undated, target="y")["warnings"]
    assert "Without `time_column=`" in " ".join(warnings)
    file = labelled.saved(undated, tmp_path / "undated.csv")
    printed = run_json("evaluate", version, file, "--target", "y", "--report", tmp_path / "r.html")
    assert "Without --time-column" in " ".join(printed["warnings"])
    assert "Without --time-column" in (tmp_path / "r.html").read_text()
    with pytest.raises(demur.DemurError, match="needs `time_column=`"):
        demur.evaluate(version, undated, target="y", edge=0.1)
    short = demur.evaluate(version, days(1, 1), target="y", report=tmp_path / "r.html")
    assert short["trading"]["books"]["gated"]["sharpe"]["value"] is None


def test_check_fails_a_broken_promise_and_still_writes_the_report(version, tmp_path):
    kept = labelled.saved(days(400, 1, EDGE), tmp_path / "kept.csv")
    broken = labelled.saved(days(400, 1, 0 * EDGE), tmp_path / "broken.csv")
    assert "bear the promise out" in run("evaluate", version, kept, "--target", "y", "--check")
    options = ["--target", "y", "--check", "--report", tmp_path / "r.html"]
    done = subprocess.run(
        [*DEMUR, "evaluate", version, broken, *options], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "--check failed. These rows break" in done.stderr
    assert (tmp_path / "r.html").exists()
    with pytest.raises(demur.DemurError, match="no promise to check"):
        demur.evaluate(version.with_name("1"), kept, target="y", check=True)


@pytest.mark.parametrize("largest", [1, 30])
def test_intervals_cover_for_unequal_groups_that_move_together(largest):
    random = np.random.default_rng(0)
    held = []
    for _ in range(300):
        labels = np.arange(80).repeat(random.integers(1, largest + 1, 80))
        groupings = (Grouping(labels),) if largest > 1 else ()
        intervals = Intervals(Dependence(len(labels), groupings))
        values = random.normal(size=80)[labels]
        sick = (random.random(80) < 0.3)[labels]
        figures = [
            intervals.mean(values),
            intervals.share(sick),
            intervals.auroc(values + sick, sick),
        ]
        with_truths = zip(figures, (0, 0.3, 0.7602), strict=True)
        held.append([figure.low <= truth <= figure.high for figure, truth in with_truths])
    assert (np.mean(held, axis=0) > 0.91).all()
    assert (np.mean(held, axis=0) < 0.995).all()
