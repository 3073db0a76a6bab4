import subprocess

import numpy as np
import pytest

import demur
from demur.calibration.dependence import Dependence, Grouping
from demur.offline.intervals import Intervals
from support import labelled, rules
from support.commands import run
from support.rules import COST, EDGE, days
from support.server import DEMUR


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return rules.with_edge(tmp_path_factory.mktemp("edge") / "m", max_error=0.48)


def book(frame, positions, cost):
    daily = (positions * frame.y - abs(positions) * cost).groupby(frame.date).mean()
    daily /= abs(positions).mean()
    drawdown = (daily.cumsum().cummax().clip(lower=0) - daily.cumsum()).max()
    return [daily.sum(), daily.mean() / daily.std() * 365.25**0.5, drawdown]


@pytest.mark.parametrize(("has_edge", "cost"), [(True, None), (True, 0.2), (False, 0.01)])
def test_each_book_is_what_the_served_positions_would_make(version, has_edge, cost):
    version, frame = (
        version if has_edge else version.with_name("1"),
        days(300, 1).sample(frac=1, random_state=0),
    )
    said = rules.answers(version, frame)
    side = np.sign([it.mean for it in said])
    expected = {
        "gated": np.array([it.position for it in said])
        if has_edge
        else side * [it.size for it in said],
        "ungated": side,
        "volatility_scaled": side / np.sqrt([it.total_variance for it in said]),
        "always_long": np.ones(len(side)),
    }
    books = demur.evaluate(version, frame, target="y", time_column="date", edge=cost)["trading"][
        "books"
    ]
    for name, positions in expected.items():
        figures = books[name].values()
        assert [it["value"] for it in figures] == pytest.approx(
            book(frame, positions, cost or COST)
        )
        assert all(it["low"] < it["value"] < it["high"] for it in figures)


@pytest.mark.parametrize(("planted", "state"), [(1, "good"), (0.2, "unclear"), (-1, "bad")])
def test_the_verdict_on_the_profit(version, planted, state):
    found = demur.evaluate(version, days(400, 1, planted * EDGE), target="y")
    assert found["findings"]["trading"]["state"] == state


def test_a_sharpe_ratio_says_whether_it_is_yearly(version):
    dated = days(30, 1)
    numbered = dated.assign(date=np.arange(30).repeat(10))
    for frame, name in ((dated, "yearly Sharpe ratio"), (numbered, "Sharpe ratio per time step")):
        assert name in demur.evaluate(version, frame, target="y")["findings"]["trading"]["text"]


def test_a_return_needs_times_for_its_profit(version, tmp_path):
    undated = days(30, 1).drop(columns="date")
    assert "Without `time_column=`" in " ".join(
        demur.evaluate(version, undated, target="y")["warnings"]
    )
    with pytest.raises(demur.DemurError, match="needs `time_column=`"):
        demur.evaluate(version, undated, target="y", edge=0.1)
    short = demur.evaluate(version, days(1, 1), target="y", report=tmp_path / "r.html")
    assert short["trading"]["books"]["gated"]["sharpe"]["value"] is None


def test_check_fails_a_broken_promise_and_still_writes_the_report(version, tmp_path):
    kept, broken = (
        labelled.saved(days(400, 1, it * EDGE), tmp_path / f"{it}.csv") for it in (1, 0)
    )
    assert "bear the promise out" in run("evaluate", version, kept, "--target", "y", "--check")
    options = ["--target", "y", "--check", "--report", tmp_path / "r.html"]
    done = subprocess.run(
        [*DEMUR, "evaluate", version, broken, *options], capture_output=True, text=True
    )
    assert done.returncode == 1 and "--check failed. These rows break" in done.stderr
    assert (tmp_path / "r.html").exists()
    with pytest.raises(demur.DemurError, match="no promise to check"):
        demur.evaluate(version.with_name("1"), kept, target="y", check=True)


@pytest.mark.parametrize("largest", [1, 30])
def test_intervals_cover_for_unequal_groups_that_move_together(largest):
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        labels = np.arange(80).repeat(random.integers(1, largest + 1, 80))
        intervals = Intervals(Dependence(len(labels), (Grouping(labels),) * (largest > 1)))
        values, sick = random.normal(size=80)[labels], (random.random(80) < 0.3)[labels]
        figures = [
            intervals.mean(values),
            intervals.share(sick),
            intervals.auroc(values + sick, sick),
        ]
        held.append(
            [it.low <= true <= it.high for it, true in zip(figures, (0, 0.3, 0.7602), strict=True)]
        )
    assert (np.mean(held, axis=0) > 0.91).all() and (np.mean(held, axis=0) < 0.995).all()
