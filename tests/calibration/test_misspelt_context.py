"""A near miss of a key that the model reads is refused, so that no default takes its place."""

import pytest

import demur
from demur.core import misspellings
from support import labelled, rules
from support.commands import run
from support.rules import answers, codes, days

ROW = [1, 0, 0]


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return rules.with_edge(tmp_path_factory.mktemp("misspelt") / "desk")


@pytest.mark.parametrize("key", ["costs", "cots", "_cost", "dates"])
def test_a_row_with_a_misspelt_key_is_a_bad_row(version, key):
    contexts = [{"host": 9}, {key: 9}, {key: 9, "cost": 0, "date": 1}, {"Cost ": 9}]
    with pytest.raises(demur.DemurError, match=f"Row 1: Rename the key of context '{key}'"):
        answers(version, [ROW] * 4, context=contexts)
    predictions = answers(version, [ROW] * 4, context=contexts, on_bad_row="abstain")
    assert [bool(prediction.position) for prediction in predictions] == [True, False, True, False]
    assert [codes(predictions[row])[0] for row in (1, 3)] == ["invalid-row", "no-edge"]


@pytest.mark.parametrize("column", ["costs", "_cost", "cots", "dates"])
def test_a_misspelt_column_is_refused_in_a_frame_and_in_a_file(version, tmp_path, column):
    frame = days(30).drop(columns="date").assign(**{column: 5})
    file = labelled.saved(frame, tmp_path / "rows.csv")
    model = demur.load(version)
    for use in (
        lambda: model.predict(frame),
        lambda: model.predict_frame(frame),
        lambda: run("predict", version, file),
        lambda: demur.evaluate(version, file, target="y"),
    ):
        with pytest.raises(demur.DemurError, match=f"Rename the column '{column}' to"):
            use()


def test_no_edge_is_calibrated_at_the_default_cost_beside_a_misspelt_one(version):
    with pytest.raises(demur.DemurError, match="'costs' to 'cost'"):
        demur.calibrate(version, days(30).assign(costs=5), target="y", edge=rules.COST)


def test_a_column_that_only_looks_alike_is_ignored_beside_the_real_one(version):
    frame = days(1).assign(costs=9)
    given = answers(version, frame, context={"cost": 0})
    assert given == answers(version, frame.assign(cost=0)) != answers(version, days(1))


@pytest.mark.parametrize(
    ("meant", "slips", "other_words"),
    [
        ("cost", "COSTS cst csot cosr costt", "host post coast const cast cost_basis cost2"),
        ("date", "dates dat daet", "data rate gate update"),
        ("site", "sites stie", "side size"),
        ("symbol", "simbol symbl symbols", "symptom"),
        ("patient_id", "patientId patient.id pateint_id", "patient_age parent_id"),
        ("site1", "site_1", "site2 site"),
        ("t", "T_ ts", "r y"),
    ],
)
def test_slips_are_told_from_other_words(meant, slips, other_words):
    def is_refused(key):
        return misspellings.among_keys((key,), (meant,)) is not None

    assert all(map(is_refused, slips.split()))
    assert list(filter(is_refused, other_words.split())) == []
