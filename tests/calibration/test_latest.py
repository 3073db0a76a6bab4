"""What held for years, and has stopped holding, gets no certificate."""

import pytest

import demur
from demur.errors import DemurError
from support import labelled, panels, rules


@pytest.fixture(scope="module")
def forecaster(tmp_path_factory):
    return rules.forecaster(tmp_path_factory.mktemp("latest") / "m") / "1"


def reversed_late(seed=0):
    rows = rules.days(1000, seed)
    return rows.assign(y=rows.y.mask(rows.index >= 9000, -rows.y))


@pytest.mark.parametrize("options", [{"time_column": "date"}, {}], ids=["named", "unnamed"])
def test_a_dead_edge_is_refused_however_the_file_is_sorted(forecaster, options):
    rows = reversed_late().sample(frac=1, random_state=0)
    with pytest.raises(DemurError, match=r"latest .* rows, its positions lose"):
        demur.calibrate(forecaster, rows, target="y", edge=rules.COST, max_error=0.49, **options)


def test_without_a_promise_a_dead_edge_runs_on_paper(forecaster):
    version = demur.calibrate(forecaster, reversed_late(), target="y", edge=rules.COST)
    assert {prediction.decision for prediction in rules.answers(version, rules.days(20))} == {
        "abstain"
    }


def test_labels_that_went_wrong_lately_are_refused(tmp_path):
    rows = panels.day_rows(1200, size=5)
    rows["y"] = rows.y.mask(rows.index >= 5 * 1160, labelled.class_rows(6000, seed=1).y)
    with pytest.raises(DemurError, match="The latest rows break the promise"):
        demur.calibrate(labelled.classifier(tmp_path / "m"), rows, target="y", max_error=0.25)


def test_a_model_with_no_skill_abstains_and_says_what_it_would_have_done(forecaster):
    noise = rules.days(300, edge=0 * rules.EDGE)
    version = demur.calibrate(forecaster, noise, target="y", edge=rules.COST)
    on_paper = demur.load(version)
    rows = rules.days(20, seed=1)
    predictions = on_paper.predict(rows).predictions
    assert {
        (prediction.decision, prediction.size, prediction.position) for prediction in predictions
    } == {("abstain", 0, 0)}
    would_trade = [prediction for prediction in predictions if prediction.gate_decision == "trade"]
    assert len(would_trade) > 50
    for prediction in would_trade:
        gain = prediction.mean - rules.COST if prediction.mean > 0 else prediction.mean + rules.COST
        assert prediction.paper_position == pytest.approx(gain / prediction.total_variance)
        assert rules.codes(prediction) == ["no-skill"]
    positions = [prediction.paper_position for prediction in predictions]
    assert on_paper.predict_frame(rows).paper_position.tolist() == pytest.approx(positions)
    assert on_paper.predict(rows[:1]).predictions[0].paper_position == pytest.approx(positions[0])
    facts = demur.evaluate(version, rows, target="y")
    assert "on paper" in facts["findings"]["trading"]["text"]
