"""Plants one person's values and words in training rows, and searches every file for them."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
import skl2onnx
import torch
from onnx import numpy_helper
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur
from demur.bundle import store
from demur.core.maths.fingerprints import SeenRows, seen_share
from demur.export import export, train
from support import beside, labelled, pictures, stays
from support import onnx_members as members
from support.training import briefly

WORD, HIGH, LOW = "Zyxwort", 7.654321, -6.543219


def files_of(version):
    for path in version.iterdir():
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist())
        else:
            yield path.name, path.read_bytes()


def numbers_in(version):
    stored = []
    for name, content in files_of(version):
        if name.endswith(".npy"):
            stored.append(np.load(io.BytesIO(content)))
        elif name.endswith(".json"):
            json.loads(content, parse_float=stored.append)
        else:
            graph = onnx.load_from_string(content).graph
            settings = [setting for node in graph.node for setting in node.attribute]
            tensors = [
                *graph.initializer,
                *(setting.t for setting in settings if setting.HasField("t")),
            ]
            stored += [
                *map(numpy_helper.to_array, tensors),
                *(list(setting.floats) for setting in settings),
            ]
    arrays = (np.ravel(float(value) if isinstance(value, str) else value) for value in stored)
    return np.concatenate([value for value in arrays if value.dtype.kind == "f"])


def assert_holds_none(version, values):
    stored = numbers_in(version)
    assert len(stored) > 20
    assert [value for value in values if np.isclose(stored, value, rtol=2e-7, atol=0).any()] == []
    assert [
        name for name, content in files_of(version) if WORD.lower().encode() in content.lower()
    ] == []


def test_the_search_finds_what_is_there(tmp_path):
    graphs = [members.linear([[slope]], [0.0]) for slope in (HIGH, 1)]
    version = members.bundle(graphs, tmp_path / "m", "mean", noise_variance=LOW**2, features=WORD)
    for values in ([HIGH], [LOW**2], []):
        with pytest.raises(AssertionError):
            assert_holds_none(version, values)


def table(count, seed):
    rows = labelled.number_rows(count, seed).assign(ward=np.resize(["north", "south"], count))
    rows.loc[0, ["a", "b", "ward"]] = HIGH, LOW, WORD
    rows.loc[1:10, "c"] = np.nan
    return rows


def test_a_trained_table_and_its_calibration(tmp_path):
    training, held = table(201, seed=1), table(401, seed=2)
    training["surname"] = np.resize([f"{WORD}{person}" for person in range(10)], 201)
    training["ref"] = np.resize([f"{WORD}-{person}" for person in range(40)], 201)
    training["code"] = np.resize(73_519_461 + 7 * np.arange(30), 201)
    first = train(training, tmp_path / "m", target="y", members=2)
    assert demur.load(first).metadata()["schema"]["features"] == ["a", "b", "c", "ward"]
    held["patient"] = [f"{WORD}{row // 2}" for row in range(401)]
    second = demur.calibrate(first, held, target="y", by="ward", group_column="patient")
    for version in (first, second):
        assert_holds_none(version, [HIGH, LOW, training.c.median(), held.c.min(), held.c.max()])


def test_the_usual_inputs_are_the_same_with_and_without_one_wild_row(tmp_path):
    held, stored = labelled.class_rows(400), []
    for value in (held.c.max() + 0.01, 1000):
        held.loc[held.c.idxmax(), "c"] = value
        version = demur.calibrate(labelled.classifier(tmp_path / "m"), held, target="y")
        arrays = store.read(version).arrays("usual_inputs.npz")
        stored.append({name: array for name, array in arrays.items() if name != "mark"})
    np.testing.assert_equal(*stored)


def test_one_patients_many_visits_are_no_crowd(tmp_path):
    rows = table(400, seed=1).assign(patient=lambda own: own.index // 8)
    rows.loc[rows.patient == 0, "ward"] = WORD
    linear = {"members": 2, "model": torch.nn.Linear}
    with briefly():
        assert_holds_none(train(rows, tmp_path / "trained", target="y", **linear), [])
    model = labelled.regressor(tmp_path / "m")
    version = demur.calibrate(model, rows.dropna(), target="y", by="ward", group_column="patient")
    assert_holds_none(version, [])


def test_the_curves_of_a_fitted_noise(tmp_path):
    held = labelled.number_rows(401)
    held.loc[0, ["a", "b"]] = HIGH, LOW
    model = labelled.mean_regressor(tmp_path / "m")
    version = demur.calibrate(model, held, target="y", fit_noise=True)
    assert_holds_none(version, held[labelled.FEATURES].to_numpy().ravel())


def test_a_pipelines_rare_categories(tmp_path):
    rows, graphs = table(200, seed=1).drop(columns="c"), []
    for strength in (1, 30):
        encoder = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
        features = rows.drop(columns="y").astype({"a": "f", "b": "f"})
        model = make_pipeline(encoder, Ridge(strength)).fit(features, rows.y)
        graphs.append(skl2onnx.to_onnx(model, features))
    version = members.bundle(graphs, tmp_path / "m", "mean", data=rows, target="y")
    assert_holds_none(version, [HIGH, LOW])


def test_sequences_of_vitals(tmp_path):
    vitals = np.random.default_rng(0).normal([80, 95], [9, 2], (101, 3, 2)).astype(np.float32)
    vitals[0] *= 3
    vitals[50:, 2] = 0
    graphs = [members.lstm(seed) for seed in range(2)]
    version = members.bundle(graphs, tmp_path / "m", "mean,logvar", data=vitals)
    assert_holds_none(version, vitals[vitals > 0])


def test_stays_of_varying_length(tmp_path):
    random = np.random.default_rng(0)
    rows = [stay * random.uniform(0.99, 1.01, stay.shape) for stay in stays.stays(101, seed=0)]
    rows[0] = 3 * stays.usual_stay(77) + random.random((77, 3))
    version = stays.bundle(tmp_path / "m", rows)
    values = np.concatenate(rows).ravel()
    replayed = json.loads(np.load(version / "replay.npz")["rows"].tobytes())
    written = [value for (cell,) in replayed for own in json.loads(cell).values() for value in own]
    assert not np.isin(values.astype(np.float32), np.array(written, np.float32)).any()
    # The wild stay's length and values are the edge of no finding, in logarithms or not.
    wild = np.array([77, *rows[0].max(axis=0), *rows[0].min(axis=0)])
    assert_holds_none(version, [*values[values > 0], *wild, *np.log(wild), *-np.log(wild)])
    assert np.load(version / "novelty.npz")["tails"][:3, 0] == pytest.approx(
        [110, 38.5, 3], rel=0.3
    )


def test_a_rare_token_leaves_the_same_files_as_another(tmp_path):
    nodes = [
        ("Gather", ["table", "x"], "all"),
        ("ReduceMean", ["all", "axes"], "y", {"keepdims": 0}),
    ]
    tables = np.random.default_rng(0).normal(size=(2, 50, 2))
    tables[:, 41] = tables[:, 40]  # so that only the bundle's own files could tell them apart
    graphs = [
        members.graph(nodes, {"table": table, "axes": [1]}, (6,), onnx.TensorProto.INT64)
        for table in tables
    ]
    notes, stored = np.random.default_rng(0).integers(20, size=(200, 6)), []
    for rare in (40, 41):
        notes[0] = rare
        bundle = store.read(members.bundle(graphs, tmp_path / "m", "mean,logvar", data=notes))
        stored.append(bundle.arrays("novelty.npz") | bundle.arrays("replay.npz"))
    np.testing.assert_equal(*stored)


def test_a_picture_and_its_file_name(tmp_path):
    folder = pictures.folder(tmp_path / "train", 40, 0)
    marked = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(marked).save(folder / "red" / f"{WORD}.png")
    version = export(pictures.members(2), tmp_path / "m", head="logits", data=folder, image=32)
    assert_holds_none(version, [])
    bundle = store.read(version)
    for array in (bundle.arrays("novelty.npz") | bundle.arrays("replay.npz")).values():
        for picture in array.reshape(-1, marked.size) if array.size % marked.size == 0 else ():
            assert abs(np.corrcoef(picture, marked.transpose(2, 0, 1).ravel())[0, 1]) < 0.1


def test_the_values_beside_a_picture(tmp_path):
    visits = beside.visits(tmp_path / WORD, 60, 0).drop(columns="exact")
    visits.loc[1, ["age", "crp", "ward"]] = 20 * HIGH, LOW, WORD
    assert_holds_none(beside.picture_bundle(tmp_path, visits), [20 * HIGH, LOW])


def test_the_marks_tell_of_a_file_and_not_of_one_row():
    seen, others = np.split(members.normal_rows(4000, 3), 2)
    stored = SeenRows.of(seen)
    for rows, share in ((seen, 0.9), (others, 1 / 3)):
        marked = stored.marks[stored.grid.hashes(rows) % len(stored.marks)]
        assert marked.mean() == pytest.approx(share, abs=0.03)
    assert seen_share(seen[:1], stored.arrays()) == seen_share(others, stored.arrays()) == 0
    assert seen_share(seen[:100], stored.arrays()) > 0.8
