"""Every method on 5,000 digits, and the cost of training. Run: python -m benchmarks.methods DATA

Digits 0 to 6 are learnt, and 7 to 9 held out as unfamiliar classes.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks import harness, learning

from demur.bundle import store
from demur.core.maths import scores
from demur.engine.choices import ON_CPU
from demur.engine.placement import open_engine
from demur.evaluation.adversarial import attack
from demur.export import export, train
from demur.files.labelled import Labelled
from demur.files.sources import open_source
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor
from demur_export.training.examples import read_examples
from demur_export.training.networks.members import train_members
from demur_export.training.recipe import Recipe

_LEARNT = 7
_TRAINING_ROWS = 2500
_EPSILON = 0.05
_ATTACKED = 300
_TRAINED = {
    "Ensemble of 5": {},
    "Adversarial ensemble of 5": {"adversarial": _EPSILON},
    "MC dropout, 20 masks": {"method": "mc-dropout"},
    "Bayes by Backprop, 20 draws": {"method": "bayes-by-backprop"},
}


def contenders(data: dict[str, np.ndarray], out: Path) -> Iterator[tuple[str, Predictor, float]]:
    """Each with its seconds of training."""
    start = time.perf_counter()
    examples = read_examples(open_source(data), ["labels"], [], "classification", None)
    (single,) = train_members(examples, Recipe("ensemble", 1, 0, None, None)).members
    seconds = time.perf_counter() - start
    options = {"head": "logits", "data": data, "target": "labels", "count": 9}
    version = export(single.module, out, method="tta", augment="shift", **options)
    # The first view is the network as it is.
    bundle = store.read(version)
    views = Ensemble(version, ON_CPU)
    likeness = bundle.manifest.likeness.model_copy(update={"members": (0,)})
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"likeness": likeness}))
    sample = views.input.tensors(views.sample_batch)
    yield (
        "Single network",
        Predictor(bundle, open_engine(bundle.graphs[:1], sample, ON_CPU)),
        seconds,
    )
    yield "Test-time augmentation, 9 shifted views", views, seconds
    for name, asked in _TRAINED.items():
        start = time.perf_counter()
        version = train(data, out, target="labels", task="classification", **asked)
        yield name, Ensemble(version, ON_CPU), time.perf_counter() - start


def measure(predictor: Predictor, test: Labelled, unfamiliar: np.ndarray) -> list[str]:
    usual = predictor.assess(predictor.input.from_flat(test.rows)).estimate
    right = usual.mean.argmax(axis=1) == test.truth
    attacked = attack(predictor, test.take(np.arange(_ATTACKED)), _EPSILON)
    noise = np.random.default_rng(0).uniform(0, 255, test.rows.shape)
    others = [
        predictor.assess(predictor.input.from_flat(rows)).estimate
        for rows in (unfamiliar, noise, attacked.rows)
    ]
    return [
        f"{right.mean():.1%}",
        f"{scores.class_nll(usual.mean, test.truth).mean():.3f}",
        f"{scores.ece(usual.mean.max(axis=1), right):.3f}",
        *(
            f"{scores.auroc(usual.entropy, other.entropy):.2f} / "
            f"{scores.auroc(usual.disagreement[:, 0], other.disagreement[:, 0]):.2f}"
            for other in others
        ),
        f"{np.mean(others[-1].mean.argmax(axis=1) == attacked.truth):.0%}",
    ]


def digits(source: Path) -> str:
    with np.load(source) as file:
        order = np.random.default_rng(0).permutation(len(file["labels"]))
        images, labels = file["images"][order].astype(float), file["labels"][order].astype(int)
    training, tested = np.split(np.flatnonzero(labels < _LEARNT), [_TRAINING_ROWS])
    rows = images.reshape(len(images), -1)
    test = Labelled("", rows[tested], labels[tested])
    unfamiliar = rows[labels >= _LEARNT]
    with tempfile.TemporaryDirectory() as directory:
        data = {"x": images[training], "labels": labels[training]}
        trained = list(contenders(data, Path(directory, "m")))
    latency = harness.interleaved(
        {
            name: lambda model=model: model.outputs(model.input.from_flat(rows[:1]))
            for name, model, _ in trained
        }
    )
    lines = [
        [
            name,
            *measure(predictor, test, unfamiliar),
            f"{seconds / trained[0][2]:.1f}",
            f"{latency[name] / latency[trained[0][0]]:.1f}",
        ]
        for name, predictor, seconds in trained
    ]
    ensemble = trained[2][1]

    def in_the_ensemble(pictures: np.ndarray) -> np.ndarray:
        return ensemble.assess(ensemble.input.from_flat(pictures)).signals["novelty"][:, 0]

    novelties = {
        "Novelty of the pixels alone": ensemble.signals["novelty"].reference.distance,
        "Novelty, in the ensemble of 5": in_the_ensemble,
    }
    noise = np.random.default_rng(0).uniform(0, 255, test.rows.shape)
    for name, novelty in novelties.items():
        areas = (
            scores.auroc(novelty(test.rows), novelty(pictures)) for pictures in (unfamiliar, noise)
        )
        lines.append([name, "", "", "", *(f"{area:.2f}" for area in areas), "", "", "", ""])
    header = [
        "Method",
        "Accuracy",
        "NLL",
        "ECE",
        "Detects unseen digits",
        "Detects noise",
        "Detects FGSM",
    ]
    return harness.table(
        [*header, "Accuracy under FGSM", "Relative training time", "Relative latency"], lines
    )


def five_over_one(source: Path) -> str:
    """Whole trainings, scouts included, in turns."""
    examples = read_examples(open_source(source), ["y"], [], "regression", None)
    seconds: dict[int, list[float]] = {1: [], 5: []}
    for count in (1, 5) * 3:
        start = time.perf_counter()
        train_members(examples, Recipe("ensemble", count, 0, None, None))
        seconds[count].append(time.perf_counter() - start)
    one, five = map(np.median, seconds.values())
    return (
        f"{source.parent.name}: five members take {five / one:.2f} times as long as one "
        f"({one:.1f} s)."
    )


def main() -> None:
    data = learning.data_parser(__doc__).parse_args().data
    print(digits(data / "images/mnist_5k.npz"), end="\n\n", flush=True)
    for name in ("concrete", "kin8nm"):
        print(five_over_one(data / "uci" / name / "data.csv"))


if __name__ == "__main__":
    main()
