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
    """Gives the diagnosis in the JSON, and the same patients with the answers that they got."""
    version = rules.with_cuts(tmp_path_factory.mktemp("diagnosis") / "m")
    patients = rules.patients(3000, 1)
    patients = patients.assign(ward=np.where(patients.c > 0, "east", "west"))
    if request.param == "tied rows":
        patients = patients.round(0).assign(c=0.0)
    diagnosis = demur.evaluate(version, patients, target="y", by="ward")["diagnosis"]
    answers = rules.answers(version, patients)
    patients = patients.assign(
        sick=patients.y == "yes",
        chance=[answer.mean["yes"] for answer in answers],
        flagged=[answer.label == "yes" for answer in answers],
        decision=[answer.decision for answer in answers],
    )
    if request.param == "a group":
        return diagnosis["by"]["ward"]["east"], patients.query("ward == 'east'")
    return diagnosis, patients


def test_the_figures_agree_with_scikit_learn(case):
    diagnosis, patients = case
    expected = {
        "sensitivity": metrics.recall_score(patients.sick, patients.flagged),
        "specificity": metrics.recall_score(~patients.sick, ~patients.flagged),
        "ppv": metrics.precision_score(patients.sick, patients.flagged),
        "npv": metrics.precision_score(~patients.sick, ~patients.flagged),
        "auroc": metrics.roc_auc_score(patients.sick, patients.chance),
        "average_precision": metrics.average_precision_score(patients.sick, patients.chance),
    }
    for name, value in expected.items():
        figure = diagnosis["figures"][name]
        assert figure["value"] == pytest.approx(value)
        assert figure["baseline"] < figure["low"] < value < figure["high"] <= 1
    exact = binomtest((patients.sick & patients.flagged).sum(), patients.sick.sum()).proportion_ci()
    assert [diagnosis["figures"]["sensitivity"][end] for end in ("low", "high")] == pytest.approx(
        exact
    )


def test_the_confusion_table_agrees_for_each_decision(case):
    diagnosis, patients = case
    for decision, decided in patients.groupby("decision"):
        expected = metrics.confusion_matrix(
            decided.sick, decided.flagged, labels=[True, False]
        ).ravel()
        assert list(diagnosis["confusion"][decision].values()) == expected.tolist()
    assert sum(sum(counts.values()) for counts in diagnosis["confusion"].values()) == len(patients)


def test_the_curves_agree_with_scikit_learn(case):
    diagnosis, patients = case
    alarms, hits, cuts = metrics.roc_curve(patients.sick, patients.chance, drop_intermediate=False)
    points = [cuts.tolist().index(cut) for cut in diagnosis["roc"]["threshold"]]
    assert diagnosis["roc"]["sensitivity"] == pytest.approx(hits[points])
    assert diagnosis["roc"]["specificity"] == pytest.approx(1 - alarms[points])
    assert (hits[points][-1], alarms[points][-1]) == (1, 1)
    precision, _, cuts = metrics.precision_recall_curve(patients.sick, patients.chance)
    points = cuts.searchsorted(diagnosis["precision_recall"]["threshold"])
    assert diagnosis["precision_recall"]["ppv"] == pytest.approx(precision[points])
    observed, claimed = calibration_curve(
        patients.sick, patients.chance, n_bins=10, strategy="quantile"
    )
    assert diagnosis["calibration"]["observed"] == pytest.approx(observed)
    assert diagnosis["calibration"]["claimed"] == pytest.approx(claimed)


def test_the_decision_curve_agrees_with_dcurves(case):
    diagnosis, patients = case
    curve = diagnosis["decision_curve"]
    data = pd.DataFrame({"sick": patients.sick, "chance": patients.chance})
    expected = dca(data, "sick", ["chance"], thresholds=curve["threshold"]).groupby("model")
    assert curve["net_benefit"] == pytest.approx(expected.get_group("chance").net_benefit.tolist())
    assert curve["treat_all"] == pytest.approx(expected.get_group("all").net_benefit.tolist())


def test_a_model_that_misses_a_rare_class_isnt_called_good(tmp_path):
    version = demur.calibrate(
        rules.screen(tmp_path / "m"), rules.patients(3000), target="y", max_error=0.1
    )
    result = demur.evaluate(
        version, rules.patients(3000, 1), target="y", report=tmp_path / "r.html"
    )
    assert result["verdict"]["state"] == "kept"
    assert result["verdict"]["says_little"]
    assert result["findings"]["diagnosis"]["text"].startswith("The model misses most")
    assert 'class="box kept"' not in (tmp_path / "r.html").read_text()
    other = demur.evaluate(version, rules.patients(3000, 1), target="y", positive="no")["diagnosis"]
    assert other["figures"]["specificity"] == pytest.approx(
        result["diagnosis"]["figures"]["sensitivity"]
    )


@pytest.mark.parametrize(
    ("bias", "rows", "state"), [(0, 3000, "good"), (0, 80, "unclear"), (1, 3000, "bad")]
)
def test_the_verdict_on_the_probabilities(tmp_path, bias, rows, state):
    version = demur.calibrate(
        labelled.classifier(tmp_path / "m"), labelled.class_rows(5000), target="y"
    )
    result = demur.evaluate(version, labelled.class_rows(rows, 1, bias=bias), target="y")
    assert result["findings"]["honesty"]["state"] == state
    assert min(result["calibration_curve"]["ensemble"]["rows"]) >= 30


@pytest.mark.parametrize("rows", [1, 40])
def test_rows_of_one_class_get_a_report_that_says_so(tmp_path, rows):
    frame = rules.patients(rows, 1).assign(y="no", ward="a")
    version = rules.with_cuts(tmp_path / "m")
    result = demur.evaluate(version, frame, target="y", by="ward", report=tmp_path / "r.html")
    assert result["diagnosis"]["figures"]["sensitivity"]["value"] is None
    assert result["verdict"]["state"] == "unclear"
    assert result["findings"]["diagnosis"]["state"] == "unclear"


def test_the_verdicts_say_how_much_of_a_promise_rests_on_people(tmp_path):
    version = rules.with_cuts(tmp_path / "m")
    frame = rules.patients(1000, seed=1)
    held = np.mean([answer.decision == "human-review" for answer in rules.answers(version, frame)])
    text = demur.evaluate(version, frame, target="y")["findings"]["gate"]["text"]
    assert held > 0
    assert f"A person must decide {held:.1%} (" in text


@pytest.mark.parametrize("classes", [("survived", "died"), ("healthy", "ill")])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_missed_rare_class_is_a_concern_whichever_class_is_positive(tmp_path, classes, sign):
    model = labelled.classifier(tmp_path / "m", ",".join(classes), 2 * sign * rules.RARE)
    frame = labelled.class_rows(3000, 1, classes, sign * rules.RARE)
    result = demur.evaluate(model, frame, target="y")
    assert result["diagnosis"]["positive"] == frame.y.value_counts().idxmin()
    common = demur.evaluate(model, frame, target="y", positive=frame.y.value_counts().idxmax())
    assert result["findings"]["diagnosis"]["state"] == "bad"
    assert common["findings"]["diagnosis"]["state"] == "bad"
