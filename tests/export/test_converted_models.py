"""What converters lose or change is put right or refused."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
from onnx import TensorProto, helper
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVR

import demur
from demur.export import export
from export.converters import converted, members_of
from export.reference import assert_moments, assert_refused
from support import onnx_members

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(200, 3)).astype(np.float32)
Y = ROWS @ [2, -1, 0.5] + RANDOM.normal(size=200)
FRAME = pd.DataFrame(ROWS, columns=["age", "pulse", "dose"])
HALVES = slice(None, 120), slice(80, None)
MEANS = {"head": "mean", "noise_variance": 1}


def files_of(models, folder, rows=ROWS):
    return [converted(model, folder, index, rows) for index, model in enumerate(models)]


def test_a_two_class_discriminant_gives_its_own_probabilities(tmp_path, out):
    models = [LinearDiscriminantAnalysis().fit(ROWS[half], Y[half] > 0) for half in HALVES]
    graphs = [skl2onnx.to_onnx(model, ROWS, options={"zipmap": False}) for model in models]
    version = onnx_members.bundle(graphs, out, "probabilities", data=ROWS)
    expected = [model.predict_proba(ROWS)[:, 0] for model in models]
    assert members_of(version, ROWS) == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize("cut", [0.0, 3.0])
def test_scores_must_agree_with_the_graphs_own_label(tmp_path, out, cut):
    nodes = [
        ("MatMul", ["x", "w"], "y"),
        ("Gemm", ["x", "w", "cut"], "shifted"),
        ("ArgMax", ["shifted"], "label", {"axis": 1, "keepdims": 0}),
    ]
    graphs = [
        onnx_members.graph(nodes, {"w": [[-slope, slope]], "cut": [cut, 0]}) for slope in (2.0, 3.0)
    ]
    for model in graphs:
        model.graph.output.append(helper.make_tensor_value_info("label", TensorProto.INT64, None))
    files = onnx_members.save(graphs, tmp_path)
    options = {"head": "logits", "outputs": "y"}
    if cut:
        assert_refused("another label", files, out, **options)
    else:
        assert demur.load(export(files, out, **options)).predict([[1]]).predictions[0].label == "1"


def test_lightgbm_on_a_pandas_category_is_stopped(tmp_path):
    frame = FRAME.assign(dose=pd.Categorical(RANDOM.integers(1, 6, 200)))
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1).fit(frame, Y)
    with pytest.raises(AssertionError, match="codes of a pandas category"):
        converted(model, tmp_path, "codes", frame.to_numpy("float32"))


def test_catboost_gives_its_own_means_and_variances(tmp_path, out):
    options = {"loss_function": "RMSEWithUncertainty", "allow_writing_files": False}
    models = [
        catboost.CatBoostRegressor(10, verbose=0, thread_count=1, **options).fit(
            ROWS[half], Y[half]
        )
        for half in HALVES
    ]
    version = export(files_of(models, tmp_path), out, head="mean,variance", data=ROWS)
    means, variances = np.transpose([model.predict(ROWS) for model in models], (2, 0, 1))
    assert_moments(demur.load(version).predict(ROWS), means, variances)


def pipelines(frame, step, columns, last):
    def pipeline():
        return make_pipeline(
            make_column_transformer((step, columns), remainder="passthrough"), last
        )

    return [clone(pipeline()).fit(frame[half], Y[half]) for half in HALVES]


def test_a_gap_that_gets_past_the_imputer_is_refused(tmp_path, out):
    frame = FRAME.mask(ROWS > 1).assign(dose=FRAME.dose)
    models = pipelines(frame, SimpleImputer(), ["age"], RandomForestRegressor(3, random_state=0))
    files = onnx_members.save([skl2onnx.to_onnx(model, frame) for model in models], tmp_path)
    assert_refused("gaps in 'pulse'", files, out, **MEANS, data=frame)


@pytest.mark.parametrize(("usual", "new"), [([1.0, 2.0, 3.0], 4.0), (["a", "b", "c"], "d")])
def test_a_value_that_an_encoder_never_learnt_abstains(tmp_path, out, usual, new):
    frame = FRAME.assign(dose=np.resize(np.array(usual, np.int64 if new == 4 else object), 200))
    models = pipelines(frame, OneHotEncoder(handle_unknown="ignore"), ["dose"], Ridge())
    wider = frame.assign(dose=frame.dose.mask(frame.index % 4 == 0, new))
    version = export(files_of(models, tmp_path, frame), out, **MEANS, data=wider)
    rows = [{"age": 0, "pulse": 0, "dose": dose} for dose in (usual[0], new)]
    known, unknown = demur.load(version).predict(rows).predictions
    assert known.decision != "abstain" == unknown.decision
    assert unknown.reasons[-1].feature == "dose"


def test_a_pipeline_from_a_data_frame_keeps_the_columns_names(tmp_path, out):
    models = pipelines(FRAME, SimpleImputer(), ["age"], Ridge())
    version = export(files_of(models, tmp_path, FRAME), out, **MEANS, data=FRAME)
    assert demur.load(version).metadata()["schema"]["features"] == list(FRAME)
    expected = [model.predict(FRAME) for model in models]
    assert members_of(version, FRAME.iloc[:, ::-1]) == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("kind", [SVR, KNeighborsRegressor])
def test_members_that_hold_their_training_rows_are_refused(tmp_path, out, kind):
    graphs = [skl2onnx.to_onnx(kind().fit(ROWS[half], Y[half]), ROWS) for half in HALVES]
    assert_refused("holds its training rows", onnx_members.save(graphs, tmp_path), out, **MEANS)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_an_old_opset_answers_as_the_file_that_was_given(out, mode):
    nodes = [
        ("Upsample", ["x", "scales"], "large", {"mode": mode}),
        ("Flatten", ["large"], "flat"),
        ("MatMul", ["flat", "w"], "y"),
    ]
    weights = RANDOM.normal(size=(2, 16, 1))
    graphs = [
        onnx_members.graph(nodes, {"scales": [1.0, 1, 2, 2], "w": weights}, (1, 2, 2))
        for weights in weights
    ]
    for model in graphs:
        model.opset_import[0].version = 9
    rows = RANDOM.normal(size=(5, 1, 2, 2))
    # Upsample starts at the first pixel's corner, and repeats the last.
    stretch = np.array([[1, 0], [0.5, 0.5] if mode == "linear" else [1, 0], [0, 1], [0, 1]])
    expected = (stretch @ rows @ stretch.T).reshape(5, 16) @ weights
    version = onnx_members.bundle(graphs, out, **MEANS)
    assert members_of(version, rows) == pytest.approx(expected[..., 0], abs=1e-4)
