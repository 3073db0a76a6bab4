"""`evaluate` judges a promise part by part, and counts dependent rows together."""

import numpy as np
import pytest

import demur
from demur.errors import DemurError
from demur.evaluation.periods import rows_by_period
from support import labelled, panels
from support.commands import run


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    """Calibrates a version that knows of no days."""
    model = labelled.classifier(tmp_path_factory.mktemp("periods") / "m")
    return demur.calibrate(model, labelled.class_rows(3000), target="y", max_error=0.15)


def judged(version, frame, **options):
    return demur.evaluate(version, frame, target="y", **options)


def with_errors(version, frame, wrong):
    labels = np.array([answer.label for answer in demur.load(version).predict(frame).predictions])
    return frame.assign(y=np.where(wrong, np.where(labels == "no", "yes", "no"), labels))


def test_good_years_do_not_hide_a_bad_one(version, tmp_path):
    frame = panels.day_rows(1461, seed=1, size=4)
    rates = np.where(frame.date.str.startswith("2022"), 0.3, 0.05)
    frame = with_errors(version, frame, np.random.default_rng(0).random(len(frame)) < rates)
    pooled = judged(version, frame.drop(columns="date").sample(frac=1, random_state=0))
    assert pooled["verdict"]["state"] == "kept"
    unnamed = judged(version, frame)
    assert unnamed["verdict"]["state"] == "broken"
    assert "'date'" in unnamed["counting"][0]

    result = judged(version, frame, time_column="date", report=tmp_path / "report.html")
    verdict = result["verdict"]
    assert verdict["state"] == "broken"
    assert "'date'" not in str(result["warnings"])
    assert "trades in 2022" in verdict["text"]
    assert "1 of 4 periods" in verdict["text"]
    states = {year: period["state"] for year, period in verdict["periods"].items()}
    assert states == {"2020": "kept", "2021": "kept", "2022": "broken", "2023": "kept"}
    assert '<th scope="row">2022</th>' in (tmp_path / "report.html").read_text()
    assert judged(version, frame[::-1], time_column="date")["verdict"] == verdict
    file = labelled.saved(frame, tmp_path / "rows.csv")
    options = ["--target", "y", "--time-column", "date", "--period", "quarter"]
    assert "2023-Q4" in run("evaluate", version, file, *options)


def test_intervals_cover_the_true_rate_where_whole_days_err(version):
    frame = panels.day_rows(1096, seed=2, size=10)
    frame = with_errors(version, frame, (np.random.default_rng(0).random(1096) < 0.15).repeat(10))
    verdict = judged(version, frame, time_column="date", period="month")["verdict"]
    months = verdict["periods"].values()
    assert sum(month["low"] <= 0.15 <= month["high"] for month in months) >= 33
    assert verdict["state"] == "unclear"
    assert "count as 1,096 independent" in verdict["text"]


def test_a_bundles_own_columns_are_used_unasked(tmp_path):
    by_day = panels.by_day(tmp_path / "days")
    by_site = panels.by_site(tmp_path / "sites")
    frame = panels.day_rows(100, seed=1)
    assert [*judged(by_day, frame)["verdict"]["periods"]] == [
        "2020-01",
        "2020-02",
        "2020-03",
        "2020-04",
    ]
    assert "20.0 rows count as one" in judged(by_day, frame.drop(columns="date"))["verdict"]["text"]

    frame = panels.site_rows(2000, seed=1)
    frame.loc[frame.site == "South", "y"] += 1.5
    verdict = judged(by_site, frame)["verdict"]
    assert verdict["state"] == "broken"
    assert "trades of 'South'" in verdict["text"]
    assert verdict["subgroups"]["North"]["state"] != "broken"
    assert len(verdict["subgroups"]) == 4
    assert [verdict["subgroups"][site]["state"] for site in ("Wild", "Tiny")] == ["none", "none"]
    assert "no trades" in judged(by_site, frame.drop(columns="site"))["verdict"]["text"]

    shifted = frame.assign(c=frame.c - 2 * (frame.site == "North"))
    drift = judged(by_site, frame, shifted=shifted)["shifted"]["drift"]
    moved = {(move["subgroup"], move["signal"], move["direction"]) for move in drift["moved"]}
    assert ("North", "risk", "lower") in moved
    assert {move["subgroup"] for move in drift["moved"]} == {"North"}
    assert "can miss even a large shift in 'Tiny'," in drift["caveat"]


@pytest.mark.parametrize("number", ["1", "2"])
def test_shifted_rows_show_drift_and_sorted_ones_do_not(version, number):
    frame = labelled.class_rows(500, seed=3)
    other = labelled.class_rows(2000, seed=4)
    model = version.with_name(number)
    assert not judged(model, frame, shifted=other.sort_values("a"))["shifted"]["drift"]["shown"]
    drift = judged(model, frame, shifted=other.assign(c=other.c + 3))["shifted"]["drift"]
    assert drift["against"] == {"1": "labelled", "2": "calibration"}[number]
    named, first_signal, *_ = drift["moved"]
    assert named["text"].startswith("the input 'c' is higher, shown after")
    assert first_signal["text"].startswith("novelty is higher, shown after")


def test_dates_without_separators_are_dates():
    times = np.array([20240131.0, 20240201, 20240229])
    periods = rows_by_period(times, "month")
    assert {name: len(rows) for name, rows in periods.items()} == {"2024-01": 1, "2024-02": 2}


def test_plain_numbers_are_cut_into_equal_parts():
    periods = rows_by_period(np.arange(100.0).repeat(2), None)
    assert [*periods][:2] == ["0 to 9", "10 to 19"]
    assert set(map(len, periods.values())) == {20}
    with pytest.raises(DemurError, match="needs dates"):
        rows_by_period(np.arange(100.0), "year")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_since_1970_are_dates_in_any_unit(version, unit):
    frame = panels.day_rows(91, seed=1, size=3)
    frame["date"] = frame.date.to_numpy(str).astype(f"datetime64[{unit}]").astype(np.int64)
    verdict = judged(version, frame, time_column="date", period="month")["verdict"]
    assert [*verdict["periods"]] == ["2020-01", "2020-02", "2020-03"]


def test_a_stamp_belongs_to_the_day_that_it_names(version):
    frame = panels.day_rows(31, seed=1, size=3)
    frame["date"] += np.resize(["T00:00:00+09:00", "T00:00:00+01:00", "T00:00:00-05:00"], 93)
    verdict = judged(version, frame, time_column="date", period="month")["verdict"]
    assert [*verdict["periods"]] == ["2020-01"]


def test_groups_are_told_apart_as_calibration_does(version):
    frame = labelled.class_rows(900, seed=1)
    frame = frame.assign(site=["North", " north", "South"] * 300, bed=np.arange(900) % 300)
    groups = judged(version, frame, by=["site", "bed"])["by"]
    assert [group["rows"] for group in groups["site"].values()] == [600, 300]
    assert len(groups["bed"]) == 300
