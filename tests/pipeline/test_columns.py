"""JSON, tensors and tables are rendered from the same columns, and stops are masks on those."""

import io
import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import demur
from demur.bundle import repository
from demur.core.answers import Answers
from demur.core.replies import ACTED_ON, Reason
from demur.core.results import Stopped
from demur.engine.choices import ON_CPU
from demur.journal.stored_forms import decode_reply
from demur.pipeline.ensemble import Ensemble
from support import labelled
from support import onnx_members as members
from support.commands import run
from support.training import briefly

ROWS = pd.DataFrame(members.normal_rows(300, 3, 5) * 1.5, columns=labelled.FEATURES)
ROWS.iloc[7] = 3e38  # which the members answer with infinities
ROWS["site"] = np.resize(["north", "south", "unheard of"], len(ROWS))


def plain(out, head, outputs, **options):
    named = {"data": members.normal_rows(300, 3), "features": "a,b,c"}
    members.bundle(members.mlps(3, 8, 8, outputs), out, head, **named, **options)


def calibrated(make, rows, **options):
    frame = rows(1000).assign(site=np.resize(["north", "south"], 1000))
    return lambda out: demur.calibrate(make(out), frame, target="y", **options)


def findings(out):
    plain(out, "multi-label", 2, target="p,q")
    frame = labelled.number_rows(400, seed=7)
    demur.calibrate(out, frame.assign(p=frame.a > 0, q=frame.b > 0), target="p,q")


MODELS = {
    "targets": lambda out: plain(out, "mean,logvar", 4, target="p,q"),
    "classes": lambda out: plain(out, "logits", 3, classes="x,y,z"),
    "ungated": labelled.ungated,
    "findings": findings,
    "subgroups": calibrated(labelled.classifier, labelled.class_rows, by="site"),
    "edge": calibrated(labelled.regressor, labelled.number_rows, edge=0.5),
    "cuts": calibrated(
        labelled.classifier, labelled.class_rows, positive="yes", sensitivity=0.9, specificity=0.9
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "m"
    MODELS[request.param](out)
    return out


def answered(model, **options):
    ensemble = Ensemble(repository.current(model), ON_CPU)
    rows = ROWS[labelled.FEATURES].to_numpy().copy()
    rows[[0, 99], 1] = np.nan
    contexts = [{"site": site} for site in ROWS.site]
    return ensemble.predict(ensemble.input.from_flat(rows, contexts, forgiving=True), **options)


def test_tensors_say_what_the_predictions_do(model):
    answers = answered(model)
    predictions = msgspec.to_builtins(answers.predictions)
    assert predictions[7]["mean"] is None
    for name, tensor in answers.tensors().items():
        for value, prediction in zip(tensor, predictions, strict=True):
            expected = prediction.get(name, prediction["decision"])  # for gate_decision
            if name in ("reasons", "label_set"):
                assert json.loads(value) == expected
            elif isinstance(value, str):
                assert value == (expected or "")
            else:
                numbers = list(expected.values()) if isinstance(expected, dict) else expected
                np.testing.assert_array_equal(value, np.array(numbers, float), name)


@pytest.mark.parametrize("detail", [False, True])
def test_a_stored_reply_is_read_back_into_the_same_columns(model, detail):
    stored = answered(model, detail=detail, with_gate_decisions=True)
    read_back = Answers.of_reply(stored.layout, decode_reply(stored.as_json()))
    assert Answers(stored.layout, read_back.results).as_json() == stored.as_json()


def test_a_requests_share_of_a_batch_is_its_own_rows(model):
    whole = answered(model, detail=True)
    spans = [slice(0, 1), slice(1, 120), slice(120, 300)]
    shares = whole.split(spans)
    for share, span in zip(shares, spans, strict=True):
        assert share.results.predictions() == whole.predictions[span]
    assert Answers.join(shares).as_json() == whole.as_json()


@given(data=st.data())
@settings(max_examples=15)
def test_a_stop_changes_only_its_rows_and_never_makes_one_bolder(model, data):
    gated = answered(model, with_gate_decisions=True)
    some_rows = st.sets(st.integers(0, len(ROWS) - 1), max_size=60)
    stopped = Stopped(*(data.draw(some_rows) for _ in range(3)))
    held = gated.held_back(stopped)
    for row, (before, after) in enumerate(zip(gated.predictions, held.predictions, strict=True)):
        is_stale = row in stopped.stale
        is_tripped = row in stopped.breaker and before.decision in ACTED_ON and not is_stale
        stops = {"halted": row in stopped.halted, "breaker": is_tripped, "stale": is_stale}
        reasons = [Reason(code, "abstain") for code, applies in stops.items() if applies]
        expected = msgspec.structs.replace(before, reasons=[*reasons, *before.reasons])
        if reasons:
            expected.decision, expected.size = "abstain", 0.0
        if reasons and before.direction:
            expected.direction, expected.position = 0, 0.0
        if is_stale:
            expected.gate_decision = "abstain"
            expected.paper_position = before.paper_position and 0.0
        assert after == expected
    assert held.held_back(stopped).as_json() == held.as_json()


@pytest.mark.parametrize("detail", [False, True])
def test_a_frame_and_parquet_hold_what_the_csv_does(model, tmp_path, detail):
    rows, data, out = ROWS.copy(), tmp_path / "rows.parquet", tmp_path / "out.parquet"
    rows.loc[[0, 99], "b"] = np.nan
    rows.to_parquet(data)
    command = ["predict", model, data, "--on-bad-row", "abstain", *(["--detail"] if detail else [])]
    expected = pd.read_csv(io.StringIO(run(*command)))
    run(*command, "--out", out, "--keep", "site")
    stored = pd.read_parquet(out)
    assert stored.pop("site").equals(rows.site)
    found = demur.load(model).predict_frame(rows, detail=detail, on_bad_row="abstain")
    pd.testing.assert_frame_equal(found, stored)
    assert found.reasons[[0, 99]].tolist() == ["invalid-row (b)"] * 2
    texts = found.select_dtypes(exclude="number").columns
    expected[texts] = expected[texts].astype(object).fillna("")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12)


@pytest.fixture(scope="module")
def regressor(tmp_path_factory):
    return labelled.regressor(tmp_path_factory.mktemp("models") / "m")


def test_a_long_frame_keeps_its_order_and_its_index(regressor):
    frame, model = labelled.number_rows(5000).iloc[::-1, ::-1], demur.load(regressor)
    found, expected = model.predict_frame(frame), model.predict(frame).predictions
    assert found.index.equals(frame.index)
    assert found["mean"].tolist() == pytest.approx([row.mean for row in expected], abs=1e-5)
    assert found.decision.tolist() == [row.decision for row in expected]
    assert model.predict_frame(frame[:0]).dtypes.equals(found.dtypes)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (ROWS.drop(columns="b"), "'b'"),
        (ROWS.assign(b=ROWS.b.mask(ROWS.index == 5)), "row 5: 'b' is missing"),
        (ROWS.assign(b="high"), "'high'"),
        (ROWS.to_numpy(), "use predict"),
    ],
)
def test_a_faulty_frame_is_refused(regressor, frame, message):
    with pytest.raises(demur.DemurError, match=message):
        demur.load(regressor).predict_frame(frame)


def test_kept_columns_whose_names_would_collide_each_get_a_heading(regressor, tmp_path):
    rows = labelled.number_rows(3).assign(mean="first", input_mean="second")
    data = labelled.saved(rows, tmp_path / "rows.csv")
    heading, line, *_ = run("predict", regressor, data, "--keep", "mean,input_mean").splitlines()
    assert heading.split(",")[:3] == ["input_mean", "input_input_mean", "mean"]
    assert line.split(",")[:2] == ["first", "second"]


def test_a_refusal_gives_the_rows_position(regressor):
    frame = labelled.number_rows(5000).set_axis(range(10, 5010))
    frame.loc[4510, "b"] = np.nan
    with pytest.raises(demur.DemurError) as caught:
        demur.load(regressor).predict_frame(frame)
    assert (caught.value.row, caught.value.feature) == (4500, "b")


def test_text_among_numbers_abstains_and_is_never_imputed(tmp_path):
    data = labelled.number_rows(60)
    data.loc[:9, "b"] = np.nan
    with briefly():
        demur.export.train(data, tmp_path / "m", target="y", members=2)
    frame = pd.DataFrame({"a": 0.0, "b": [0.0, "high", None, pd.NA], "c": 0.0})
    found = demur.load(tmp_path / "m").predict_frame(frame, on_bad_row="abstain")
    assert found["mean"].isna().tolist() == [False, True, False, False]
    assert found.reasons[1] == "invalid-row (b)"


@pytest.mark.parametrize("ending", ["csv", "parquet", "json"])
def test_an_output_file_is_whole_or_absent_and_replaces_nothing(regressor, tmp_path, ending):
    rows, out = labelled.number_rows(5000), tmp_path / f"out.{ending}"
    good = labelled.saved(rows, tmp_path / "good.csv")
    bad = labelled.saved(rows.assign(a=rows.a.mask(rows.index == 4999)), tmp_path / "bad.csv")
    with pytest.raises(demur.DemurError, match="line 5001"):
        run("predict", regressor, bad, "--out", out)
    assert sorted(tmp_path.iterdir()) == [bad, good]
    assert run("predict", regressor, good, "--out", out) == ""
    assert len(getattr(pd, f"read_{ending}")(out)) == 5000
    with pytest.raises(demur.DemurError, match="already there"):
        run("predict", regressor, good, "--out", out)
