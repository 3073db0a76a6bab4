"""The verdicts that open a report say what its tables show."""

import numpy as np
import pytest
from scipy.special import expit

import demur
from demur.core.maths.dependence import Dependence, Grouping
from demur.core.maths.intervals import Intervals
from demur.errors import DemurError
from demur.evaluation.by_kind.miscalibration import Forecast, worst_calibration
from demur.evaluation.run import EvaluationOptions, evaluate
from demur.files.labelled import Columns
from demur.holdout.groups import group_labels
from support import labelled, panels, rules
from support import onnx_members as members


@pytest.fixture(scope="module")
def promised(tmp_path_factory):
    model = labelled.classifier(tmp_path_factory.mktemp("findings") / "m")
    return demur.calibrate(model, labelled.class_rows(3000), target="y", max_error=0.1)


def is_off(chances, happened, *groupings):
    intervals = Intervals(Dependence(len(chances), groupings))
    return worst_calibration(
        [Forecast(event="die", chances=chances, happened=happened)], intervals
    ).is_off


def test_52_predicted_deaths_against_27_are_miscalibrated_though_no_bin_is(tmp_path):
    graphs = [members.linear([[0.1 + step / 100], [0], [0]], [-2.9]) for step in range(2)]
    members.bundle(graphs, tmp_path / "m", "logits", features=labelled.FEATURES, classes="no,died")
    rows = labelled.class_rows(1000).sort_values("a").assign(y="no")
    rows.loc[rows.index[18::37], "y"] = "died"
    result = demur.evaluate(tmp_path / "m", rows.sort_index(), target="y")
    bins = result["diagnosis"]["calibration"]
    honesty = result["findings"]["honesty"]
    assert all(np.less(bins["claimed"], bins["high"]))
    assert honesty["state"] == "bad"
    assert "predict 52 rows that are 'died', and there are 27" in honesty["text"]


def test_small_gaps_in_every_bin_add_up_though_the_total_fits():
    chances = np.repeat(np.linspace(0.3, 0.7, 10), 400)
    shares = chances + np.repeat([0.045, -0.045], 2000)  # under two standard errors each
    place_in_bin = np.tile(np.arange(400) + 0.5, 10) / 400
    assert is_off(chances, place_in_bin < shares)
    assert not is_off(chances, place_in_bin < chances)


@pytest.mark.parametrize(("bias", "spread", "shared"), [(-4, 1, 0), (0, 9, 0), (0, 1, 0.7)])
def test_calibrated_probabilities_seldom_raise_an_alarm(bias, spread, shared):
    """A rare class, a very sure model, and 60 days whose rows share much of their luck."""
    random = np.random.default_rng(0)
    days = np.arange(1200) // 20
    alarms = 0
    for _ in range(60):
        chances = expit(random.normal(bias, spread, 1200))
        luck = np.where(random.random(1200) < shared, random.random(60)[days], random.random(1200))
        groupings = [Grouping(days)] if shared else []
        alarms += is_off(chances, luck < chances, *groupings)
    assert alarms <= 4


def test_coverage_over_its_claim_is_worded_by_its_size(tmp_path):
    model = labelled.regressor(tmp_path / "m")
    version = demur.calibrate(model, labelled.number_rows(2000), target="y")
    rows = labelled.number_rows(1000, seed=1)
    low, high = np.transpose([answer.interval for answer in rules.answers(version, rows)])
    inside = (low <= rows.y) & (rows.y <= high)
    chosen = rows.loc[sorted([*rows.index[inside][:470], *rows.index[~inside][:30]])]
    text = demur.evaluate(version, chosen, target="y")["findings"]["honesty"]["text"]
    assert "wider than they need be: 94.0%" in text
    assert "4.0 points over" in text


def test_a_group_far_over_the_limit_is_among_the_verdicts(promised, tmp_path):
    rows = labelled.class_rows(4000, seed=1).assign(ward=np.resize(["east"] + ["west"] * 79, 4000))
    west = demur.evaluate(promised, rows[rows.ward == "west"], target="y", by="ward")
    assert "groups" not in west["findings"]
    rows.loc[rows.ward == "east", "y"] = "no"
    result = demur.evaluate(promised, rows, target="y", by="ward", report=tmp_path / "r.html")
    assert result["verdict"]["state"] != "broken"
    assert result["findings"]["groups"]["state"] == "bad"
    verdicts = (tmp_path / "r.html").read_text().split("</section>")[0]
    assert "trades where ward is &#39;east&#39;" in verdicts


def test_a_small_subgroup_over_its_limit_is_named_though_it_proves_nothing(tmp_path):
    version = panels.by_site(tmp_path / "m")
    rows = labelled.number_rows(4, seed=1).assign(a=0.5, b=0.0, site="South", y=[1, 1.1, 0.9, 6])
    rows["c"] = [-1.5, -1.6, -1.7, -1.8]
    finding = demur.evaluate(version, rows, target="y")["findings"]["groups"]
    assert finding["state"] == "unclear"
    assert "1 of 4 trades of 'South' (25.0%)" in finding["text"]


def test_the_two_meanings_of_specificity_have_two_names(tmp_path):
    version = rules.with_cuts(tmp_path / "m", sensitivity=0.95)
    rows = rules.patients(1000, seed=1)
    answers = rules.answers(version, rows[rows.y == "no"])
    flagged = np.array([answer.label == "yes" for answer in answers])
    acted = np.array([answer.decision in ("trade", "reduce") for answer in answers])
    of_label = 1 - flagged.mean()
    with_review = 1 - (flagged & acted).mean()
    evaluation = evaluate(version, rows, Columns(["y"]), EvaluationOptions())
    (table,) = [table for table in evaluation.terminal_tables() if table.header[0] == "finding yes"]
    lines = {line[0]: line[1] for line in table.rows}
    assert of_label < with_review - 0.1
    assert not lines.keys() & {"sensitivity", "specificity"}
    assert lines["label specificity"] == f"{of_label:.1%}"
    assert lines["specificity with review"] == f"{with_review:.1%}"
    assert f"specificity with review, here {with_review:.1%}" in evaluation.findings["gate"].text


@pytest.mark.parametrize("blank", ["", "NA"])
def test_blanks_are_no_ids(promised, blank):
    ids = [f"P{row // 4}" if row % 4 < 2 else blank for row in range(1200)]
    rows = labelled.class_rows(1200, seed=1).assign(patient=ids)
    result = demur.evaluate(promised, rows, target="y")
    assert "count as 300 independent ones" in result["verdict"]["text"]
    assert "have 300 values" in result["counting"][0]
    assert "600 row(s)" in result["counting"][1]
    version = demur.calibrate(promised, rows, target="y", max_error=0.2)
    assert demur.load(version).metadata()["calibration"]["independent_rows"] == 300
    again = demur.calibrate(version, rows, target="y")
    assert demur.load(again).metadata()["calibration"]["independent_rows"] == 300
    with pytest.raises(DemurError, match=r"600 row\(s\) have no 'patient'"):
        demur.calibrate(promised, rows, target="y", group_column="patient")


def test_a_row_with_a_blank_joins_the_id_above_it_in_the_file():
    ids = np.array(["", "b", "", "a", "NA"])
    lines = np.array([4, 3, 2, 1, 0])
    assert group_labels(ids, lines).tolist() == [1, 1, 0, 0, 0]
