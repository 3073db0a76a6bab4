import numpy as np
import onnx
import pytest
import torch
from torch import nn

import demur
from demur.bundle import store
from demur.engine.choices import ON_CPU
from demur.engine.stacking import stack
from demur.errors import DemurError
from demur.export import train
from demur.heads.head import OutputNames
from demur.pipeline.ensemble import Ensemble
from demur_export.training.networks.objective import (
    Correction,
    Decoder,
    LogitsObjective,
    VarianceObjective,
)
from demur_export.training.networks.stack import Weights
from support import labelled
from support.commands import run_json
from support.labelled import saved
from support.training import briefly


@pytest.fixture(autouse=True)
def brief():
    with briefly():
        yield


def scores(model, frame, *options):
    data = saved(frame, model.parent.parent / "test.csv")
    return run_json("evaluate", model, data, "--target", "y", *options)


def test_a_standardised_variance_returns_to_the_targets_units():
    objective = VarianceObjective(OutputNames(("y",)), truth=np.array([[90.0], [110.0]]))
    decoder = Decoder(objective, Correction(0, np.ones(1), np.zeros(1)))
    mean, variance = decoder(torch.tensor([[0.5, np.log(np.expm1(0.25))]]))[0].tolist()
    assert (mean, variance) == pytest.approx((105, 25), rel=1e-4)
    assert decoder(torch.tensor([[0.0, -110.0]]))[0, 1] > 0


def test_the_kl_term_is_that_of_torchs_distributions():
    mean, log_spread = torch.randn(2, 2, 5, generator=torch.Generator().manual_seed(0))
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, log_spread.exp()), normal(0, 0.5))
    divergence = Weights({"w": mean}, {"w": log_spread}, {}).divergence()
    assert float(divergence) == pytest.approx(float(expected.sum()), rel=1e-5)


@pytest.mark.parametrize("method", ["ensemble", "mc-dropout", "bayes-by-backprop"])
def test_each_method_learns_numbers_and_classes(tmp_path, method):
    options = {"target": "y", "method": method, "members": 4}
    numbers = train(labelled.number_rows(600), tmp_path / "n", **options)
    report = scores(numbers, labelled.number_rows(1000, 1))
    assert report["model"]["method"] == method
    assert report["ensemble"]["rmse"] < 1.5  # the noise is 1.28, and guessing gives 2.6
    assert report["ensemble"]["coverage"] == pytest.approx(0.9, abs=0.06)
    assert report["diversity"]["epistemic_share"] > 0
    assert bool(report["model"]["noise_variance"]) == (method == "mc-dropout")
    classes = train(labelled.class_rows(600), tmp_path / "c", **options)
    assert scores(classes, labelled.class_rows(1000, 1))["ensemble"]["accuracy"] > 0.76


def test_the_unexplained_share_runs_from_a_perfect_answer_to_a_guess():
    truth = np.array([[-1.0], [1.0]])
    for gain, share in ((1, 0), (0.5, 0.25), (0, 1), (-1, 1), (np.nan, 1)):
        outputs = np.hstack([gain * truth, np.ones((2, 1))])[None]
        assert VarianceObjective(OutputNames(("y",)), truth).unexplained(outputs, truth) == share
    of_classes = LogitsObjective(OutputNames(("y",), ("no", "yes")), np.array([0, 1]))
    logits = np.log([[[0.75, 0.25], [0.25, 0.75]]])
    assert of_classes.unexplained(logits, np.array([0, 1])) == pytest.approx(0.25)
    assert of_classes.unexplained(logits, np.array([0, 0])) == 1


@pytest.mark.parametrize(("law", "sharp"), [("floor(a) % 2", True), ("a * b", False)])
def test_steps_get_the_sharp_network_and_a_smooth_law_does_not(tmp_path, law, sharp):
    def rows(seed):
        frame = labelled.number_rows(600, seed)
        return frame.eval(f"y = {law} + y / 50").assign(c=np.where(frame.c > 0, "up", "down"))

    version = train(rows(0), tmp_path / "m", target="y", members=3)
    graphs = [onnx.load_from_string(graph) for graph in store.read(version).graphs]
    assert any(node.op_type == "Max" for node in graphs[0].graph.node) == sharp
    ensemble = Ensemble(version, ON_CPU)
    sample = ensemble.input.tensors(ensemble.sample_batch)
    assert stack(store.read(version).graphs, sample) is not None
    assert scores(version, rows(1))["ensemble"]["rmse"] < 0.7 * rows(1).y.std()

    def disagreement(frame):
        answers = demur.load(version).predict(frame).predictions
        return np.median([prediction.epistemic_variance for prediction in answers])

    assert disagreement(rows(1).eval("a = a + 8")) > 5 * disagreement(rows(1))


def test_a_seed_repeats_and_spares_the_callers_random_numbers(tmp_path):
    def means(seed):
        with briefly(steps=50):  # it needn't learn anything
            model = train(
                labelled.number_rows(60), tmp_path / "m", target="y", members=2, seed=seed
            )
        return [
            prediction.mean
            for prediction in demur.load(model).predict(labelled.number_rows(5, 1)).predictions
        ]

    before = torch.get_rng_state()
    assert means(1) == means(1) != means(2)
    assert torch.equal(before, torch.get_rng_state())


def test_adversarial_training_withstands_the_attack(tmp_path):
    def rows(seed):
        """`b` tells the class exactly, by a margin that the attack can cross."""
        frame = labelled.class_rows(600, seed)
        return frame.assign(b=np.where(frame.y == "yes", 0.02, -0.02) + (frame.index < 2) * 2)

    def attacked(**options):
        model = train(rows(0), tmp_path / "m", target="y", members=2, **options)
        return scores(model, rows(1), "--adversarial", 0.03)["adversarial"]["ensemble"]["accuracy"]

    assert attacked(adversarial=0.03) > attacked() + 0.1


def test_the_users_own_module_with_batchnorm_and_several_targets(tmp_path):
    def network(inputs, outputs):
        return nn.Sequential(
            nn.Linear(inputs, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, outputs)
        )

    frame = labelled.number_rows(500).eval("z = 1000 + 100 * b")
    model = demur.load(train(frame, tmp_path / "m", target=["y", "z"], model=network, members=2))
    (answer,) = model.predict([[0.5, 1, 0]]).predictions
    assert answer.mean == [pytest.approx(0, abs=0.7), pytest.approx(1100, abs=20)]
    with pytest.raises(DemurError, match=r"Return \[3, 2\]"):
        train(frame, tmp_path / "m", target="y", model=lambda inputs, _: nn.Linear(inputs, 1))


def test_images_train_from_arrays(tmp_path):
    images = np.random.default_rng(0).random((300, 4, 4))
    data = {"image": images, "label": (images[:, 0].sum(axis=1) > 2).astype(int)}
    model = demur.load(train(data, tmp_path / "m", target="label", members=2))
    labels = [int(prediction.label) for prediction in model.predict(images).predictions]
    assert np.mean(labels == data["label"]) > 0.9
