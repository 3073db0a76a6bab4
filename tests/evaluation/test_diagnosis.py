"""The clinical figures, beside scikit-learn, scipy and dcurves."""

import numpy as np
import pandas as pd
import pytest
from dcurves import dca
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import demur
from support import labelled, rules


@pytest.fixture(scope="module", params=["all rows", "a group", "tied rows"])
def case(request, tmp_path_factory):
    version, frame = rules.with_cuts(tmp_path_factory.mktemp("d") / "m"), rules.patients(3000, 1)
    frame = frame.assign(ward=np.where(frame.c > 0, "east", "west"))
    frame = frame.round(0).assign(c=0.0) if request.param == "tied rows" else frame
    facts = demur.evaluate(version, frame, target="y", by="ward")["diagnosis"]
    said = rules.answers(version, frame)
    frame = frame.assign(
        sick=frame.y == "yes",
        chance=[it.mean["yes"] for it in said],
        flagged=[it.label == "yes" for it in said],
        decision=[it.decision for it in said],
    )
    if request.param == "a group":
        return facts["by"]["ward"]["east"], frame.query("ward == 'east'")
    return facts, frame


def test_the_figures_agree_with_scikit_learn(case):
    facts, it = case
    expected = {
        "sensitivity": metrics.recall_score(it.sick, it.flagged),
        "specificity": metrics.recall_score(~it.sick, ~it.flagged),
        "ppv": metrics.precision_score(it.sick, it.flagged),
        "npv": metrics.precision_score(~it.sick, ~it.flagged),
        "auroc": metrics.roc_auc_score(it.sick, it.chance),
        "average_precision": metrics.average_precision_score(it.sick, it.chance),
    }
    for name, value in expected.items():
        figure = facts["figures"][name]
        assert figure["value"] == pytest.approx(value)
        assert figure["baseline"] < figure["low"] < value < figure["high"] <= 1
    exact = binomtest((it.sick & it.flagged).sum(), it.sick.sum()).proportion_ci()
    assert [facts["figures"]["sensitivity"][end] for end in ("low", "high")] == pytest.approx(exact)


def test_the_confusion_table_agrees_for_each_decision(case):
    facts, it = case
    for decision, own in it.groupby("decision"):
        expected = metrics.confusion_matrix(own.sick, own.flagged, labels=[True, False]).ravel()
        assert list(facts["confusion"][decision].values()) == expected.tolist()
    assert sum(sum(own.values()) for own in facts["confusion"].values()) == len(it)


def test_the_curves_agree_with_scikit_learn(case):
    facts, it = case
    alarms, hits, cuts = metrics.roc_curve(it.sick, it.chance, drop_intermediate=False)
    at = [cuts.tolist().index(cut) for cut in facts["roc"]["threshold"]]
    assert facts["roc"]["sensitivity"] == pytest.approx(hits[at])
    assert facts["roc"]["specificity"] == pytest.approx(1 - alarms[at])
    assert (hits[at][-1], alarms[at][-1]) == (1, 1)
    precision, _, cuts = metrics.precision_recall_curve(it.sick, it.chance)
    at = cuts.searchsorted(facts["precision_recall"]["threshold"])
    assert facts["precision_recall"]["ppv"] == pytest.approx(precision[at])
    observed, claimed = calibration_curve(it.sick, it.chance, n_bins=10, strategy="quantile")
    assert facts["calibration"]["observed"] == pytest.approx(observed)
    assert facts["calibration"]["claimed"] == pytest.approx(claimed)


def test_the_decision_curve_agrees_with_dcurves(case):
    facts, it = case
    curve, data = facts["decision_curve"], pd.DataFrame({"sick": it.sick, "chance": it.chance})
    expected = dca(data, "sick", ["chance"], thresholds=curve["threshold"]).groupby("model")
    assert curve["net_benefit"] == pytest.approx(expected.get_group("chance").net_benefit.tolist())
    assert curve["treat_all"] == pytest.approx(expected.get_group("all").net_benefit.tolist())


def test_a_model_that_misses_a_rare_class_isnt_called_good(tmp_path):
    version = demur.calibrate(
        rules.screen(tmp_path / "m"), rules.patients(3000), target="y", max_error=0.1
    )
    found = demur.evaluate(version, rules.patients(3000, 1), target="y", report=tmp_path / "r.html")
    assert found["verdict"]["state"] == "kept" and found["verdict"]["says_little"]
    assert found["findings"]["diagnosis"]["text"].startswith("The model misses most")
    assert 'class="box kept"' not in (tmp_path / "r.html").read_text()
    other = demur.evaluate(version, rules.patients(3000, 1), target="y", positive="no")["diagnosis"]
    assert other["figures"]["specificity"] == pytest.approx(
        found["diagnosis"]["figures"]["sensitivity"]
    )


@pytest.mark.parametrize(
    ("bias", "rows", "state"), [(0, 3000, "good"), (0, 80, "unclear"), (1, 3000, "bad")]
)
def test_the_verdict_on_the_probabilities(tmp_path, bias, rows, state):
    version = demur.calibrate(
        labelled.classifier(tmp_path / "m"), labelled.class_rows(5000), target="y"
    )
    found = demur.evaluate(version, labelled.class_rows(rows, 1, bias=bias), target="y")
    assert found["findings"]["honesty"]["state"] == state
    assert min(found["calibration_curve"]["ensemble"]["rows"]) >= 30


@pytest.mark.parametrize("rows", [1, 40])
def test_rows_of_one_class_get_a_report_that_says_so(tmp_path, rows):
    frame = rules.patients(rows, 1).assign(y="no", ward="a")
    version = rules.with_cuts(tmp_path / "m")
    found = demur.evaluate(version, frame, target="y", by="ward", report=tmp_path / "r.html")
    assert found["diagnosis"]["figures"]["sensitivity"]["value"] is None
    assert (found["verdict"]["state"], found["findings"]["diagnosis"]["state"]) == ("unclear",) * 2


def test_the_verdicts_say_how_much_of_a_promise_rests_on_people(tmp_path):
    version, frame = rules.with_cuts(tmp_path / "m"), rules.patients(1000, seed=1)
    held = np.mean([it.decision == "human-review" for it in rules.answers(version, frame)])
    text = demur.evaluate(version, frame, target="y")["findings"]["gate"]["text"]
    assert held > 0 and f"A person must decide {held:.1%} (" in text


@pytest.mark.parametrize("classes", [("survived", "died"), ("healthy", "ill")])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_missed_rare_class_is_a_concern_whichever_class_is_positive(tmp_path, classes, sign):
    model = labelled.classifier(tmp_path / "m", ",".join(classes), 2 * sign * rules.RARE)
    frame = labelled.class_rows(3000, 1, classes, sign * rules.RARE)
    found = demur.evaluate(model, frame, target="y")
    assert found["diagnosis"]["positive"] == frame.y.value_counts().idxmin()
    common = demur.evaluate(model, frame, target="y", positive=frame.y.value_counts().idxmax())
    assert {it["findings"]["diagnosis"]["state"] for it in (found, common)} == {"bad"}
