"""The students that `demur compress` makes."""

import shutil
from functools import partial

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax

import demur
from demur.bundle import store
from demur.core.ragged import lengths_of, padded_at_end
from demur.engine.choices import ON_CPU
from demur.engine.graphs import OUTPUT, output_of
from demur.engine.session import Session
from demur.export import compress
from demur.files.labelled import read_unlabelled
from demur.files.sources import open_rows
from demur.heads import HEADS
from demur.pipeline.ensemble import Ensemble
from demur_export.compression import distil, gates, int8, trunks
from demur_export.compression.links import Link
from demur_export.compression.readers import StepsReader, TrunkReader
from demur_export.members.graph_steps import GraphSteps
from support import beside, commands, labelled, stays, students
from support import onnx_members as members

FEATURES = ["a", "b", "c"]


def wide_members(outputs=2):
    """They are slow, and differ by a little in their last layer."""
    made = [members.Mlp((3, 384, 384, outputs), seed=0) for _ in range(5)]
    for seed, member in enumerate(made):
        random = np.random.default_rng(seed)
        member.layers = [
            (weights + (0.03 * weights.std() * random.normal(size=weights.shape)).astype("f"), bias)
            for weights, bias in member.layers
        ]
    return made


def rows(count, seed):
    values = members.normal_rows(count, 3, seed)
    mean, noise, _ = members.gaussian_reference(wide_members(), values)
    y = np.random.default_rng(seed + 100).normal(mean, np.sqrt(noise))
    return pd.DataFrame(values, columns=FEATURES).assign(y=y)


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    model = tmp_path_factory.mktemp("models") / "m"
    members.bundle(wide_members(), model, "mean,logvar", data=rows(1200, 0), target="y")
    return demur.calibrate(model, rows(2000, 1), target="y", max_error=0.1, tolerance=2.2)


def test_a_certified_model_is_compressed_and_certified_again(certified, tmp_path):
    model = certified.parent
    data = labelled.saved(rows(1200, 0).drop(columns="y"), tmp_path / "train.csv")
    with students.briefly(rows=8000, steps=400):
        said = commands.run("compress", certified, data, "--way", "network")
    assert "student       a small network" in said
    assert "The current version is still 2. This version lacks the promise" in said
    written = store.read(model / "3").manifest
    assert (written.promise, written.calibration) == (None, None)
    assert written.member_marks == store.read(certified).manifest.member_marks

    version = demur.calibrate(model, rows(2000, 1), target="y")
    assert store.read(version).manifest.promise.tolerance == (2.2,)
    fresh = rows(3000, 2)
    own, served = (demur.load(one).predict_frame(fresh) for one in (certified, version))
    assert (own.decision == served.decision).mean() >= 0.985
    assert (served.answered_by == "student").mean() > 0.5
    assert (abs(own["mean"] - served["mean"]) / np.sqrt(own.total_variance)).mean() < 0.1
    assert np.median(served.epistemic_variance / own.epistemic_variance) == pytest.approx(
        1, abs=0.3
    )
    own, served = (demur.load(one).predict_frame(rows(2000, 1)) for one in (certified, version))
    assert set(served.answered_by[own.reasons.str.contains("novelty")]) == {"members"}


def test_a_model_without_skill_does_not_start_to_trade_by_being_compressed(certified, tmp_path):
    model = shutil.copytree(certified.parent / "1", tmp_path / "m/1").parent
    noise = rows(600, 1).assign(y=np.random.default_rng(5).normal(size=600))
    assert store.read(demur.calibrate(model, noise, target="y", edge=0.3)).manifest.on_paper
    with students.briefly(rows=4000, steps=200):
        written = compress(model, rows(900, 0), way="network")
    assert set(demur.load(written).predict_frame(rows(200, 2)).decision) == {"human-review"}


def test_thresholds_that_were_given_outlast_compression(tmp_path):
    gate, model = {"risk": {"human-review": 2.0}}, labelled.regressor(tmp_path / "m")
    old = Ensemble(demur.calibrate(model, labelled.number_rows(300), target="y", gate=gate), ON_CPU)
    files = dict(store.read(old.directory).files)
    manifest = gates.as_after_export(old, files, old.sample_batch)
    assert (manifest.gate, manifest.gate_source, manifest.calibration) == (gate, "given", None)


def test_nothing_is_written_for_members_that_cost_next_to_nothing(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    with (
        students.briefly(rows=1000, steps=10),
        pytest.raises(demur.DemurError, match="nothing was written"),
    ):
        compress(model, labelled.class_rows(600))
    assert [version.name for version in model.iterdir()] == ["1"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"way": "pruning"}, "Give any of 'network'"),
        ({"agreement": 99}, "Give a share"),
        ({"provider": "tpu"}, "Give one of auto"),
        ({"way": "float16", "provider": "cpu"}, "nothing was written"),
        ({"data": rows(50, 0)}, "at least 200 rows, and there are 50"),
        ({"data": rows(300, 0).drop(columns="b")}, "'b'"),
        ({"data": rows(300, 0) * [100, 1, 1, 1]}, "unlike the training rows"),
    ],
)
def test_a_mistake_is_named(certified, options, words):
    with pytest.raises(demur.DemurError, match=words):
        compress(certified, **{"data": rows(300, 0), **options})


def test_a_model_that_cannot_tell_strange_rows_gets_no_student(tmp_path):
    labelled.ungated(tmp_path / "m")
    with pytest.raises(demur.DemurError, match="can't tell a strange row"):
        compress(tmp_path / "m", labelled.class_rows(600))


def run(graph, values):
    return Session(graph, 1, ON_CPU).run([values.astype(np.float32)])[0]


def operators(graph):
    return [node.op_type for node in onnx.load_from_string(graph).graph.node]


def test_in_int8_a_wild_row_stays_wild_and_moves_no_neighbour(certified):
    member = store.read(certified).graphs[0]
    usual = members.normal_rows(64, 3)
    small = int8.in_int8(member, [[usual.astype(np.float32)]])
    assert operators(small).count("MatMulIntegerToFloat") == 1
    mixed = np.vstack([usual, [[1e5, 0, 0]]])
    np.testing.assert_allclose(run(small, mixed)[:-1], run(small, usual), atol=1e-6)
    np.testing.assert_allclose(run(small, usual), run(member, usual), atol=0.05)
    np.testing.assert_allclose(run(small, mixed)[-1], run(member, mixed)[-1], rtol=0.1)


def test_convolutions_go_into_int8_but_for_the_first(tmp_path):
    random = np.random.default_rng(0)
    nodes = [
        ("Conv", ["x", "first"], "a"),
        ("Relu", ["a"], "b"),
        ("Conv", ["b", "second"], "c"),
        ("Relu", ["c"], "d"),
        ("GlobalAveragePool", ["d"], "e"),
        ("Flatten", ["e"], "y"),
    ]
    graphs = [
        members.graph(
            nodes,
            {
                "first": random.normal(size=(8, 3, 3, 3)),
                "second": random.normal(size=(2, 8, 3, 3)) / 40,
            },
            shape=(3, 8, 8),
        )
        for _ in range(2)
    ]
    both = trunks.of_members(store.read(members.bundle(graphs, tmp_path / "m", "logits")).graphs)
    values = random.normal(size=(64, 3, 8, 8)).astype(np.float32)
    small = int8.in_int8(both, [[values]])
    steps = onnx.load_from_string(small).graph.node
    in_int8 = {node.output[0] for node in steps if node.op_type == "DequantizeLinear"}
    convolutions = [node for node in steps if node.op_type == "Conv"]
    assert (
        sorted(node.input[0] == "input_0" or node.input[1] in in_int8 for node in convolutions)
        == [True] * 4
    )
    assert not any(
        node.op_type == "QuantizeLinear" and node.input[0] == "input_0" for node in steps
    )
    np.testing.assert_allclose(run(small, values), run(both, values), atol=0.03)


def test_members_in_float16_give_nearly_their_own_outputs(certified):
    together = trunks.of_members(store.read(certified).graphs)
    halved, usual = trunks.in_float16(together), members.normal_rows(16, 3)
    assert len(halved) < 0.6 * len(together)
    np.testing.assert_allclose(run(halved, usual), run(together, usual), atol=0.01)


RAW = np.random.default_rng(0).normal(size=(3, 40, 4))
OUTPUTS = {
    "mean,variance": np.concatenate([RAW[..., :2], np.exp(RAW[..., 2:])], axis=2),
    "mean,scale,df": np.concatenate([RAW[..., :1], 2 + np.exp(RAW[..., 1:3])], axis=2),
    "probabilities": softmax(RAW, axis=2),
    "probabilities of one": expit(RAW[..., :1]),
    "logits": RAW - RAW.mean(axis=2, keepdims=True),
    "multi-label": RAW,
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_what_a_student_learns_turns_back_into_the_heads_outputs(name):
    outputs = np.concatenate([OUTPUTS[name], -abs(RAW[..., :1])], axis=2)  # with a likeness
    values = outputs.shape[2]
    link = Link(HEADS[name.split()[0]], width=values - 1, values=values)
    model = onnx.load_from_string(identity(values))
    steps = GraphSteps(model.graph, "back")
    steps.finish(link.add_inverse(steps, steps.reopen()))
    back = run(model.SerializeToString(), link.unbounded(outputs).reshape(-1, values))
    np.testing.assert_allclose(back, outputs.reshape(-1, values), rtol=1e-4, atol=1e-6)


def identity(width):
    model = members.graph([("Identity", ["input_0"], OUTPUT)], {}, shape=(width,))
    model.graph.input[0].name = "input_0"
    model.graph.output[0].CopyFrom(output_of(None, width))
    return model.SerializeToString()


def test_disagreement_that_cannot_be_foreseen_is_not_taken_for_agreement():
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 1))
    spreads = np.where(x > 0, 0.5, 0.1)
    outputs = x + spreads * random.normal(size=(5, 6000, 1))
    with students.briefly():
        reader = partial(TrunkReader, identity(1), x)
        student = distil.taught(reader, outputs, Link(HEADS["mean"], 1, 1), (16,), seed=0)
    stand_ins = run(student, np.array([[-1.0], [1.0]]))
    assert stand_ins.mean(axis=1) == pytest.approx([-1, 1], abs=0.08)
    # The usual spread of five draws is about 0.8 of their distribution's.
    assert stand_ins.std(axis=1) == pytest.approx([0.08, 0.4], rel=0.25)


@pytest.mark.parametrize("takes_lengths", [True, False])
def test_a_recurrent_student_serves_what_it_learnt_whatever_the_padding(takes_lengths):
    some = [steps for steps in stays.stays(60, 0) if takes_lengths or len(steps) >= 5]
    if not takes_lengths:
        some = [steps[:5] for steps in some]
    some[0][0, 0] = 1e9
    tensors = [padded_at_end(some, 7, np.float32), lengths_of(some)][: 1 + takes_lengths]
    reader = StepsReader(some, tensors)
    model, steps, last_state = reader.as_graph()
    steps.finish(last_state)
    (served,) = Session(model.SerializeToString(), 1, ON_CPU).run(tensors)
    np.testing.assert_allclose(served, reader(torch.arange(len(some))).detach(), atol=1e-5)


def with_gaps_and_ids(root):
    frame = beside.visits(root / "scans", 120, 0)
    return beside.picture_bundle(root, frame.drop(columns="exact")), frame


def of_stays(root):
    some = stays.stays(120, 0)
    return stays.bundle(root / "m", some), some


@pytest.mark.parametrize("make", [with_gaps_and_ids, of_stays])
def test_varied_rows_are_mostly_usual_and_spoilt_ones_far_more_often_strange(make, tmp_path):

    version, frame = make(tmp_path)
    model, random = Ensemble(version, ON_CPU), np.random.default_rng(0)
    source = open_rows(frame, model.manifest.input_schema, ())
    usual, _ = read_unlabelled(source, model.manifest, ignore=["y", "exact", "outcome"])
    novelties = []
    for made in (model.input.varied(usual, random), model.input.spoilt(usual, random)):
        assert model.input.answerable(made).row_count == usual.row_count
        assert not np.array_equal(model.outputs(made), model.outputs(usual))
        novelties.append(model.assess(made).signals["novelty"])
    line = np.quantile(novelties[0], 0.9)
    assert np.mean(novelties[1] > line) > 0.25
