import numpy as np
import pandas as pd
import pytest
from benchmarks import diagnosis
from scipy.stats import binom

import demur
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.dependence import Dependence
from demur.rules.cuts import fitted_cuts
from support import labelled, rules
from support.commands import run
from support.rules import answers, codes, patients


def test_the_label_finds_a_rare_class_that_the_likeliest_misses(tmp_path):
    model, frame = rules.screen(tmp_path / "m"), patients(10_000, seed=99)
    options = {"target": "y", "positive": "YES", "sensitivity": 0.8}
    # One calibration in ten may fall short, so a single one would show nothing.
    versions = [demur.calibrate(model, patients(3000, seed), **options) for seed in range(10)]
    sick = (frame.y == "yes").to_numpy()
    before, *after = (
        np.array([prediction.label == "yes" for prediction in answers(version, frame)])
        for version in (model / "1", *versions)
    )
    assert before[sick].mean() < 0.4
    assert 0.8 < np.mean(after, axis=0)[sick].mean() < 0.9
    assert np.mean(after, axis=0)[~sick].mean() < 0.25
    # A flagged row is unlikely to be right, and is acted on all the same.
    assert (
        np.mean([prediction.decision == "trade" for prediction in answers(model, frame[after[-1]])])
        > 0.85
    )


def test_rows_between_the_cuts_go_to_a_person_alone_or_in_a_batch(tmp_path):
    version, frame = rules.with_cuts(tmp_path / "m"), patients(400, seed=1)
    low, high = demur.load(version).metadata()["cuts"].values()
    batch, model = answers(version, frame, detail=True), demur.load(version)
    assert {low <= prediction.mean["yes"] < high for prediction in batch} == {True, False}
    for prediction, row in zip(batch, frame[labelled.FEATURES].values.tolist(), strict=True):
        chance, (alone,) = prediction.mean["yes"], model.predict([row]).predictions
        assert prediction.label == alone.label == ("yes" if chance >= low else "no")
        assert (prediction.decision, codes(prediction)) == (alone.decision, codes(alone))
        assert ("between-cuts" in codes(prediction)) == (low <= chance < high)
        assert prediction.signals["risk"] == pytest.approx(1 - prediction.mean[prediction.label])
        if low <= chance < high:
            assert prediction.decision in ("human-review", "abstain")
            assert (
                prediction.size,
                prediction.reasons[0].value,
                prediction.reasons[0].threshold,
            ) == (0, chance, high)


def test_one_cut_serves_where_it_keeps_both_bounds(tmp_path):
    version = rules.with_cuts(tmp_path / "m", sensitivity=0.6, specificity=0.6)
    low, high = demur.load(version).metadata()["cuts"].values()
    assert low == high


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_a_threshold_fixes_the_cut_and_promises_nothing(tmp_path, positive):
    model = labelled.classifier(tmp_path / "m")
    demur.calibrate(model, labelled.class_rows(500), target="y", positive=positive, threshold=0.2)
    assert demur.load(model).metadata()["promise"] is None
    predictions = answers(model, labelled.class_rows(300, seed=1))
    assert all(
        (prediction.label == positive) == (prediction.mean[positive] >= 0.2)
        for prediction in predictions
    )


def test_max_error_counts_errors_by_the_cut(tmp_path):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(20_000, seed=1)
    options = {"positive": "yes", "sensitivity": 0.95, "max_error": 0.1}
    version = demur.calibrate(model, labelled.class_rows(6000), target="y", **options)
    predictions = answers(version, frame)
    wrong, traded = (
        frame.y != [prediction.label for prediction in predictions],
        [prediction.decision == "trade" for prediction in predictions],
    )
    assert wrong[traded].mean() < 0.1 < 0.2 < wrong.mean()
    assert wrong[frame.y == "yes"].mean() < 0.05


@pytest.mark.parametrize("count", [11, 12, 40, 80, 500])
def test_the_cut_lies_between_the_last_safe_order_statistic_and_the_next(count):
    chances, request = (
        np.arange(1, count + 1) / 1000,
        CalibrationRequest(positive="p", sensitivity=0.8),
    )
    safe = np.count_nonzero(binom.cdf(np.arange(count), count, 0.2) <= 0.1)
    cuts = fitted_cuts(chances, np.ones(count, bool), Dependence(count), request)
    assert chances[safe - 1] * 0.999 < cuts.rule_out < chances[safe]


@pytest.mark.parametrize("claim", ["sensitivity", "specificity"])
# A false flag at 0.901 would find only four more.
@pytest.mark.parametrize(("strays", "cut"), [([], 0.5), ([0.7], 0.8), ([0.901], 0.90116)])
def test_classes_that_lie_well_apart_are_cut_between_them(claim, strays, cut):
    of_class, others = np.linspace(0.9, 0.999, 300), np.r_[np.linspace(0.001, 0.1, 300), strays]
    chances, is_positive = np.r_[of_class, others], np.arange(600 + len(strays)) < 300
    if claim == "specificity":
        chances, is_positive, cut = 1 - chances, ~is_positive, 1 - cut
    request = CalibrationRequest(positive="p", **{claim: 0.85})
    cuts = fitted_cuts(chances, is_positive, Dependence(len(chances)), request)
    assert cuts.rule_out == cuts.rule_in == pytest.approx(cut, abs=1e-5)


@pytest.mark.parametrize("levels", [3, 10, None])
def test_a_bound_holds_for_tied_and_for_continuous_scores(levels):
    random, request, broken = (
        np.random.default_rng(0),
        CalibrationRequest(positive="p", sensitivity=0.8),
        0,
    )
    everyone = (np.arange(3000) + 0.5) / 3000
    everyone = everyone if levels is None else (np.floor(everyone * levels * 0.98) + 0.5) / levels
    for _ in range(1000):
        cuts = fitted_cuts(random.choice(everyone, 60), np.ones(60, bool), Dependence(60), request)
        broken += np.mean(everyone < cuts.rule_out) > 0.2
    assert broken <= 105


@pytest.mark.parametrize(
    "ward",
    [
        diagnosis.Ward(),
        diagnosis.Ward(skill=False),
        diagnosis.Ward(sites=2),
        diagnosis.Ward(visits=True),
    ],
    ids=["independent", "no skill", "sites", "visits"],
)
def test_both_bounds_hold_in_simulation(ward):
    missed, alarms, refused, _ = diagnosis.simulate(ward, 25, population=30_000).T
    assert np.maximum(missed, alarms).sum() <= 5
    assert not refused.any()


def test_each_subgroup_gets_its_own_cut_or_no_promise(tmp_path):
    parts = {"usual": patients(3000), "sicker": patients(3000, 1, -1), "few": patients(60, 2)}
    frame = pd.concat(part.assign(site=name) for name, part in parts.items())
    options = {"positive": "yes", "sensitivity": 0.8, "by": "site"}
    version = demur.calibrate(rules.screen(tmp_path / "m"), frame, target="y", **options)
    few, sicker, usual = demur.load(version).metadata()["calibration"]["subgroups"]
    assert "sensitivity of 0.8 can't be certified" in few["why_held"]
    assert sicker["cuts"]["rule_out"] < usual["cuts"]["rule_out"]
    for site, bias in (("usual", rules.RARE), ("sicker", -1)):
        test = patients(15_000, 3, bias).query("y == 'yes'").assign(site=site)
        assert (
            0.75
            < np.mean([prediction.label == "yes" for prediction in answers(version, test)])
            < 0.92
        )
    assert "no promise for 'few'" in demur.evaluate(version, frame, target="y")["verdict"]["text"]
    assert all(
        "no-promise" in codes(prediction)
        for prediction in answers(version, parts["few"].assign(site="few"))
    )


def test_slips_in_naming_a_class_or_a_share_are_refused(tmp_path):
    model, frame = rules.screen(tmp_path / "m"), patients(2000)
    for options, words in (({"positive": 1}, "classes are"), ({"by": "Y"}, "names the target")):
        with pytest.raises(demur.DemurError, match=words):
            demur.calibrate(
                model, frame, target="y", sensitivity=0.8, **{"positive": "yes"} | options
            )
    with pytest.raises(demur.DemurError, match=r"ask for 0\.95"):
        demur.calibrate(model, frame, target="y", positive="yes", sensitivity=0.05)


def test_the_order_of_the_file_doesnt_move_the_cuts(tmp_path):
    model, frame = rules.screen(tmp_path / "m"), patients(2000)
    options = {"target": "y", "positive": "yes", "sensitivity": 0.8, "specificity": 0.9}
    first, second = (
        demur.load(demur.calibrate(model, ordered, **options)).metadata()["cuts"]
        for ordered in (frame, frame.sort_values(["y", "a"]))
    )
    assert first == second


def test_warnings_say_where_a_gate_says_little(tmp_path, caplog):
    def warned(model, frame, **options):
        caplog.clear()
        version = demur.calibrate(model / "1", frame, target="y", **options)
        evaluation = demur.evaluate(version, frame.assign(c=-frame.c), target="y")
        return caplog.text, " ".join(evaluation["warnings"])

    rare, even = rules.screen(tmp_path / "rare"), labelled.classifier(tmp_path / "even")
    cut, shuffled = (
        {"positive": "yes", "sensitivity": 0.8},
        patients(3000).assign(y=patients(3000, 1).y),
    )
    for warning in warned(rare, patients(3000), max_error=0.1):
        assert "always answering 'no' is wrong on only" in warning
        assert "have an empty label set" in warning
    assert all(
        "better than a constant answer" in warning for warning in warned(rare, shuffled, **cut)
    )
    for warning in (
        *warned(rare, patients(3000), **cut),
        *warned(even, labelled.class_rows(3000), max_error=0.1),
    ):
        assert "constant answer" not in warning
        assert "empty label set" not in warning


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--positive yes", "Give both the class and a cut"),
        ("--sensitivity 0.8", "Give both the class and a cut"),
        ("--positive maybe --sensitivity 0.8", "The classes are 'no', 'yes'"),
        ("--positive yes --sensitivity 80", "between 0 and 1"),
        ("--positive yes --sensitivity 0.8 --threshold 0.1", "Choose one"),
        ("--positive yes --sensitivity 0.99", "at least 230 independent ones"),
        ("--positive yes --specificity 0.8 --max-error 0.1 --max-miss yes=0.1", "Leave out"),
        ("--edge 0.1", "for regression"),
        ("--word buy=act", "for one of 'trade'"),
        ("--word trade", "printable characters"),
        ("--word trade=go --word abstain=Go", "that no other has"),
        ("--word abstain=trade --word trade=go", "that no other has"),
    ],
)
def test_a_wrong_request_writes_nothing(tmp_path, options, words):
    model, data = rules.screen(tmp_path / "m"), labelled.saved(patients(500), tmp_path / "a.csv")
    with pytest.raises(demur.DemurError, match=words):
        run("calibrate", model, data, "--target", "y", *options.split())
    assert not (model / "2").exists()


def test_the_next_version_keeps_the_words_though_the_cuts_are_dropped(tmp_path):
    version = rules.with_cuts(tmp_path / "m", word=rules.WORDS, intended_use="Adults only.")
    later = demur.calibrate(
        version, patients(500), target="y", word={"reduce": "reduce"}, drop="all"
    )
    described = demur.load(later).metadata()
    assert (described["positive"], described["intended_use"]) == (None, "Adults only.")
    assert described["words"].keys() == {"trade", "human-review", "abstain"}
    assert {
        prediction.decision for prediction in answers(version, patients(500))
    } <= rules.WORDS.keys()
