"""Each part of a row is read, checked and watched by its own kind, and named when at fault."""

import inspect
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import demur
from demur.errors import DemurError
from demur.inputs.beside import BesideInput
from demur.inputs.kind import InputKind
from demur.inputs.picture import PictureInput
from demur.inputs.sequence import SequenceInput
from support import beside, pictures
from support.commands import run

BLANK = Image.new("RGB", (12, 12), (200, 200, 200))
STEPS = [[80.0, 37.0], [84.0, 37.2], [78.0, 36.9]]


def novelties(model, rows):
    """What novelty blames in each row, or None where it holds none."""
    return [
        next((reason.feature for reason in answer.reasons if reason.code == "novelty"), None)
        for answer in model.predict(rows).predictions
    ]


@pytest.fixture
def row(new_visits):
    picture = pictures.row(Image.open(new_visits["scan"][1]))
    return {"image": picture, "age": 62, "crp": 9.5, "ward": "east"}


def test_whatever_a_main_kind_does_in_its_own_way_is_passed_on_to_it():
    # These are asked of each of the `parts`, or can't apply to a row that is an object.
    by_part = {"fit_own_novelty", "own_novelty", "made_up_batch", "value_table"}
    by_part |= {"misreadings_to_try", "read_numbers"}
    methods = {name for name, value in vars(InputKind).items() if inspect.isfunction(value)}
    for kind in (PictureInput, SequenceInput):
        own = {name for name in methods if getattr(kind, name) is not getattr(InputKind, name)}
        assert {name for name in own - by_part if name[0] != "_"} <= vars(BesideInput).keys()


def test_every_form_of_a_row_gets_the_same_answer(scans, row, new_visits):
    model, values = demur.load(scans), {"age": 62, "crp": 9.5, "ward": "east"}
    forms = [
        row,
        row["image"] | values,
        {"x": row["image"], "values": [62, 9.5, "east"]},
        values | {"image": new_visits["scan"][1]},
        values | {"image": Image.open(new_visits["scan"][1]), "ward": "East"},
    ]
    first, *others = model.predict(forms).predictions
    assert others == [first] * 4
    (lacking,) = model.predict([row | {"crp": None}], detail=True).predictions
    assert lacking.imputed == ["crp"] and lacking.mean == pytest.approx(
        first.mean - 0.125, abs=1e-5
    )


@pytest.mark.parametrize(
    ("change", "feature", "words"),
    [
        ({"age": "old"}, "age", "Send a number"),
        ({"age": None}, "age", "no imputation"),
        ({"age": 1e39}, "age", "too large"),
        ({"age": ...}, "age", "lacks 'age'"),
        ({"image": ...}, "image", "lacks 'image'"),
        ({"image": {"b64": "AAAA"}}, "image", "is no PNG"),
        ({"agee": 5}, "agee", "unknown key 'agee'. The model takes 'image', 'age'"),
        ({"values": [62, 9.5, "east"]}, "values", "send each value by name"),
        ({"values": [62, 9.5], "age": ..., "crp": ..., "ward": ...}, "values", "list of 3"),
    ],
)
def test_a_bad_row_is_named_and_harms_no_other(scans, row, change, feature, words):
    model = demur.load(scans)
    bad = {key: value for key, value in (row | change).items() if value is not ...}
    with pytest.raises(DemurError, match=words) as raised:
        model.predict([row, bad])
    assert (raised.value.row, raised.value.feature) == (1, feature)
    faulty, good = model.predict([bad, row], on_bad_row="abstain").predictions
    assert (faulty.reasons[0].code, faulty.reasons[0].feature) == ("invalid-row", feature)
    assert good.mean == model.predict([row]).predictions[0].mean


def test_novelty_names_the_part_that_is_strange(scans, stays, row, new_visits):
    model = demur.load(scans)
    changes = [{}, {"crp": 95}, {"image": BLANK}, {"ward": "north"}]
    assert novelties(model, [row | change for change in changes]) == [None, "crp", "blank", "ward"]
    assert novelties(model, new_visits).count(None) >= 90

    stay = {"steps": STEPS, "age": 62, "crp": 9.5}
    changes = [{}, {"age": 62 * 12}, {"steps": [*STEPS, [80.0, 98.6]]}]
    usual, in_months, in_fahrenheit = novelties(
        demur.load(stays), [stay | change for change in changes]
    )
    assert (usual, in_months) == (None, "age") and "temp" in in_fahrenheit


def test_files_and_frames_give_each_row_its_own_values(scans, stays, new_visits, tmp_path):
    new_visits[::-1].to_csv(tmp_path / "visits.csv", index=False)
    run("predict", scans, tmp_path / "visits.csv", "--out", tmp_path / "answers.csv")
    answers = pd.read_csv(tmp_path / "answers.csv")
    np.testing.assert_allclose(answers["mean"][::-1], new_visits["exact"], atol=1e-4)
    with pytest.raises(DemurError, match=r"beside each picture. Give a table"):
        run("predict", scans, new_visits["scan"][0])

    steps, frame = beside.stays(20, 3)
    table = beside.long_table(steps, frame)
    table.loc[table["hour"] > 0, "age"] = np.nan  # as where it is given only once
    model = demur.load(stays)
    np.testing.assert_allclose(model.predict_frame(table)["mean"], frame["exact"], atol=1e-4)
    table.loc[1, "age"] = 1
    with pytest.raises(DemurError, match="'age', which must have one value"):
        model.predict(table)


def test_calibration_and_the_report_watch_both_parts(scans, new_visits, tmp_path):
    model = shutil.copytree(scans.parent, tmp_path / "scans")
    slipped = new_visits.assign(crp=new_visits["crp"] * 100)
    with pytest.raises(DemurError, match="'crp'"):
        demur.calibrate(model, slipped, target="y")
    demur.calibrate(model, new_visits, target="y")

    def moved(shifted):
        report = demur.evaluate(model, test, target="y", shifted=shifted)
        assert report["card"]["missing"] == {"crp": pytest.approx(0.1)}
        return {move["input"] or move["signal"] for move in report["shifted"]["drift"]["moved"]}

    test = beside.visits(tmp_path / "test", 100, 9)
    assert moved(test.assign(age=test["age"] + 20)) & {"age", "crp", "ward"} == {"age"}
    BLANK.save(tmp_path / "blank.png")
    of_blanks = moved(test.assign(scan=str(tmp_path / "blank.png")))
    assert "novelty" in of_blanks and not of_blanks & {"age", "crp", "ward"}
