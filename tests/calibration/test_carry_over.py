"""A new calibration loses nothing that the user doesn't drop."""

import pytest

import demur
from demur.errors import DemurError
from support import labelled, panels, rules
from support.commands import run, run_json


def again(model, rows, **options):
    return demur.load(demur.calibrate(model, rows, target="y", **options)).metadata()


def terms(version):
    promise, fitted = version["promise"], version["calibration"]
    promised = ("max_error", "max_miss", "confidence", "sensitivity", "specificity")
    return (
        [promise[name] for name in promised],
        [fitted[name] for name in ("coverage", "per_class", "group_columns", "time_column", "by")],
        version["edge"],
    )


@pytest.fixture
def promised(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    options = {"max_error": 0.15, "max_miss": {"yes": 0.3}, "per_class": True, "coverage": 0.8}
    again(model, visits(0), **options, confidence=0.95, group_column="patient")
    return model


def visits(seed):
    return labelled.class_rows(3000, seed).assign(patient=lambda rows: rows.index // 2)


def test_a_promise_is_proved_again_month_after_month(promised):
    first = demur.load(promised).metadata()
    for month in (1, 2):
        assert terms(again(promised, visits(month))) == terms(first)
    assert again(promised, visits(3), max_error=0.2)["promise"]["max_miss"] == {"yes": 0.3}


def test_cuts_and_an_edge_are_kept(tmp_path):
    cuts = rules.with_cuts(tmp_path / "cuts")
    assert terms(again(cuts, rules.patients(3000, seed=1))) == terms(demur.load(cuts).metadata())
    edge = rules.with_edge(tmp_path / "edge", max_error=0.49)
    assert terms(again(edge, rules.days(600, seed=1))) == terms(demur.load(edge).metadata())


def test_rows_that_cannot_keep_the_promise_are_refused_with_the_way_out(promised):
    with pytest.raises(DemurError, match=r"kept from the version before: `max_error=`.*`drop=`"):
        again(promised, visits(1)[:60])
    with pytest.raises(DemurError, match="patient"):
        again(promised, visits(1).drop(columns="patient"))
    assert not (promised / "3").exists()


def test_only_what_is_dropped_goes(promised, tmp_path):
    file = labelled.saved(visits(1), tmp_path / "held.csv")
    run("calibrate", promised, file, "--target", "y", "--drop", "max-miss")
    promise = run_json("inspect", promised / "3")["promise"]
    assert (promise["max_error"], promise["max_miss"]) == (0.15, {})
    without = again(promised, visits(1), drop="promise")
    assert (without["promise"], without["calibration"]["coverage"]) == (None, 0.8)
    assert again(promised, visits(1), drop="all")["calibration"]["coverage"] == 0.9
    with pytest.raises(DemurError, match=r"has 'promis'.*max-error"):
        again(promised, visits(1), drop="promis")


def test_a_new_sites_rows_alone_do_not_end_the_old_sites(tmp_path):
    model, rows = panels.by_site(tmp_path / "m").parent, panels.site_rows(2000, seed=1)
    east = rows[rows.site == "North"].assign(site="East")
    with pytest.raises(DemurError, match="'North', 'South' trade now"):
        again(model, east, by="site")
    subgroups = again(model, east, drop="subgroups")["calibration"]["subgroups"]
    assert [subgroup["name"] for subgroup in subgroups] == ["East"]
