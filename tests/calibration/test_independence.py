"""Rows that depend on each other count together, though the user didn't say so."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import certificates

import demur
from support import labelled, panels, rules

ROWS = np.arange(600)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return labelled.classifier(tmp_path_factory.mktemp("independence") / "m") / "1"


@pytest.fixture(scope="module")
def forecaster(tmp_path_factory):
    return rules.forecaster(tmp_path_factory.mktemp("overlap") / "m") / "1"


def fitted(model, rows, **options):
    return demur.load(demur.calibrate(model, rows, target="y", **options)).metadata()["calibration"]


def repeated(cases, times, noise=0.0):
    rows = labelled.class_rows(cases).assign(case=range(cases))
    rows = rows.loc[rows.index.repeat(times)].sample(frac=1, random_state=0)
    rows[labelled.FEATURES] += np.random.default_rng(0).normal(0, noise, (len(rows), 3))
    return rows


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_copies_are_one_case(model, noise):
    assert fitted(model, repeated(120, 25, noise).drop(columns="case"))["independent_rows"] == 120


def test_coarse_features_that_meet_by_chance_are_no_copies(model):
    rows = labelled.class_rows(2000)
    rows[labelled.FEATURES] = rows[labelled.FEATURES].round()
    assert fitted(model, rows)["independent_rows"] == 2000


@pytest.mark.parametrize(
    ("name", "spelt"), [("PatientID", int), ("ref", "p{}".format), ("k", lambda case: 7 * case)]
)
def test_visits_count_with_their_patient_under_any_name(model, name, spelt):
    visits = repeated(150, 8, noise=0.3)
    calibration = fitted(
        model, visits.assign(**{name: visits.case.map(spelt)}).drop(columns="case")
    )
    assert (calibration["independent_rows"], calibration["group_columns"]) == (150, [name])


def test_visits_with_no_id_show_themselves_by_their_order(model):
    visits = repeated(300, 8, noise=0.3).sort_values("case").drop(columns="case")
    assert 150 <= fitted(model, visits)["independent_rows"] <= 480


def test_a_file_that_is_sorted_by_class_in_places_loses_nothing(model):
    rows = labelled.class_rows(600)
    parts = [rows[:150], rows[150:300].sort_values("y"), rows[300:450].sort_values("y"), rows[450:]]
    assert fitted(model, pd.concat(parts))["independent_rows"] == 600


@pytest.mark.parametrize("by", [None, "site"])
def test_a_file_that_lists_one_site_after_another_loses_nothing(tmp_path, by):
    rows = panels.site_rows(500)
    options = {"max_error": 0.4, "tolerance": 2.5, "by": by}
    calibration = fitted(labelled.regressor(tmp_path / "m"), rows, **options)
    assert calibration["independent_rows"] == len(rows)


@pytest.mark.parametrize(
    ("columns", "options", "worth"),
    [
        ({"Stamp": panels.dates(200).repeat(3)}, {}, 200),
        ({"when": [f"{row % 28 + 1}.03.2020" for row in ROWS]}, {}, 28),
        ({"patient": ROWS // 6, "visit_id": ROWS // 2}, {}, 100),
        ({"patient": ROWS // 6, "visit_id": ROWS // 2}, {"group_column": "visit_id"}, 100),
        ({"ward_id": ROWS % 24}, {}, 600),
        ({"date": panels.dates(600), "id": ROWS, "note": ""}, {}, 600),
        ({"ward": [f"w{row % 5}" for row in ROWS], "age": ROWS % 70}, {}, 600),
    ],
)
def test_only_dates_and_ids_that_repeat_are_taken_up(model, columns, options, worth):
    rows = labelled.class_rows(600).assign(**columns)
    assert fitted(model, rows, **options)["independent_rows"] == worth


def test_what_was_noted_after_the_outcome_is_no_id(model):
    rows, random = labelled.class_rows(2000), np.random.default_rng(0)
    ill = rows.y == "yes"
    rows["grade"] = pd.Series(np.where(ill, "poor", "fair")).mask(random.random(2000) < 0.15)
    early = ill & (random.random(2000) < 0.15)
    rows["days"] = np.where(early, random.integers(1, 3, 2000), 2 + random.geometric(0.03, 2000))
    assert fitted(model, rows)["independent_rows"] == 2000


def test_ids_that_floats_would_merge_stay_apart(model):
    ids = pd.array([None, *(2**60 + ROWS[1:] // 2)], "Int64")
    rows = labelled.class_rows(600).assign(patient=ids)
    rows.loc[0, "y"] = None
    assert fitted(model, rows, group_column="patient")["independent_rows"] == 300


@pytest.mark.parametrize("clock", ["00:00", "16:00"])
def test_daily_bars_of_three_exchanges_count_by_the_day(model, clock):
    days = pd.bdate_range(f"2024-01-01 {clock}", periods=120, normalize=False)
    zones = ("America/New_York", "Europe/Berlin", "Asia/Tokyo")
    stamps = np.concatenate([days.tz_localize(zone).astype(str) for zone in zones])
    rows = labelled.class_rows(360).assign(date=stamps)
    assert fitted(model, rows, time_column="date")["independent_rows"] == 120


def five_day_returns(seed):
    rows = rules.days(150, seed).assign(date=panels.dates(1500))
    return rows.assign(y=rows.y.rolling(5).sum() / 5**0.5).dropna()


@pytest.mark.parametrize("dates", ["named", "unnamed", "absent"])
def test_overlapping_returns_get_their_gap(forecaster, dates):
    rows = five_day_returns(0)
    rows = rows.drop(columns="date") if dates == "absent" else rows
    calibration = fitted(forecaster, rows, time_column="date" if dates == "named" else None)
    assert 3 <= calibration["gap"] <= 8 and calibration["independent_rows"] <= 375


@pytest.mark.parametrize("link", ["copies", "patient"])
def test_a_few_linked_rows_do_not_hide_the_order_of_the_lines(forecaster, link):
    rows = five_day_returns(0).drop(columns="date").reset_index(drop=True)
    if link == "copies":
        rows = pd.concat([rows, rows[:100]])
    else:
        rows["patient"] = rows.index % 1400
    assert 3 <= fitted(forecaster, rows)["gap"] <= 8


def test_groups_that_stand_in_runs_are_not_counted_again_by_their_order(model):
    for cases in (12, 30, 150):
        visits = repeated(cases, 8, noise=0.3).sort_values("case")
        calibration = fitted(model, visits, group_column="case", coverage=0.8)
        assert (calibration["independent_rows"], calibration["gap"]) == (cases, 0)


def with_stale_days(stale):
    """250 days, the last of which repeat the first under new dates."""
    rows = rules.days(250)
    values = rows.columns.drop("date")
    rows.loc[rows.index[-10 * stale :], values] = rows[values][: 10 * stale].to_numpy()
    return rows


def test_days_that_a_feed_repeats_cost_evidence_in_proportion(forecaster):
    options = {"max_error": 0.04, "tolerance": 2.5, "time_column": "date"}
    assert fitted(forecaster, with_stale_days(10), **options)["decisions"]["trade"] > 0.5
    with pytest.raises(demur.DemurError, match="copies of 1,250 cases"):
        fitted(forecaster, with_stale_days(125), **options)


def test_returns_of_one_day_get_none(forecaster):
    for seed in range(5):
        assert fitted(forecaster, rules.days(300, seed), time_column="date")["gap"] == 0


def test_days_with_more_rows_than_others_are_no_dependence(forecaster):
    rows = rules.days(400)
    fewer_at_first = rows[(rows.index >= 2000) | (rows.index % 10 < 3)]
    options = {"max_error": 0.1, "tolerance": 2.5, "time_column": "date"}
    assert fitted(forecaster, fewer_at_first, **options)["gap"] == 0


def test_the_sharpe_ratio_of_overlapping_returns_is_that_of_a_stated_gap(forecaster):
    def sharpe(**options):
        held = rules.days(600) if not options else five_day_returns(1)
        edge = {"target": "y", "edge": 0.0, "time_column": "date"}
        version = demur.calibrate(forecaster, held, **edge, **options)
        facts = demur.evaluate(version, five_day_returns(2), target="y")
        return facts["trading"]["books"]["always_long"]["sharpe"]["value"]

    assert sharpe() == pytest.approx(sharpe(gap=4), rel=0.2)


@pytest.mark.parametrize("dated", [True, False])
def test_overlapping_noise_is_seldom_certified(dated):
    assert sum(certificates.overlapping_noise(dated, seed).false for seed in range(10)) <= 1
