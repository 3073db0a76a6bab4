"""Blood cells, as examples/pictures.py serves them. Run: python -m benchmarks.pictures DATA

It needs torchvision, timm, pytorch-ood and scikit-image.
"""

import io
import tempfile
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
import torch
from benchmarks import harness, learning
from examples import pictures as example
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from pytorch_ood.detector import KNN, Mahalanobis, ViM
from torchvision import transforms
from torchvision.datasets import ImageFolder

import demur
from demur.core.instances import as_instances
from demur.core.maths.scores import auroc
from demur.core.replies import ACTED_ON
from demur.engine.choices import EngineOptions, Provider
from demur.engine.providers import open_session
from demur.export import export
from demur.pipeline.ensemble import Ensemble

_PHOTOGRAPHS = "astronaut chelsea coffee hubble_deep_field immunohistochemistry retina rocket"


def split(archive: Path, root: Path, seed: int) -> None:
    """Half of the fields train, a quarter calibrate, and a quarter test."""
    with zipfile.ZipFile(archive) as files:
        table = pd.read_csv(files.open("labels.csv"))
        fields = np.array(sorted(set(table.field)))
        np.random.default_rng(seed).shuffle(fields)
        cuts = [len(fields) // 2, 3 * len(fields) // 4]
        for name, its_fields in zip(("train", "held", "test"), np.split(fields, cuts), strict=True):
            part = table[table.field.isin(its_fields)]
            files.extractall(root / name, part.file)
            part.to_csv(root / name / "labels.csv", index=False)


def spoilt(clean: list[Image.Image]) -> dict[str, list[Image.Image]]:
    random = np.random.default_rng(1)
    photographs = [Image.fromarray(getattr(skimage.data, name)()) for name in _PHOTOGRAPHS.split()]

    def crop(like: Image.Image) -> Image.Image:
        whole = photographs[random.integers(len(photographs))]
        side = int(random.integers(40, 200))
        left, top = (int(random.integers(size - side)) for size in whole.size)
        return whole.crop((left, top, left + side, top + side))

    ways = {
        "Blank, in the picture's mean colour": lambda image: image.resize((1, 1), Image.BOX),
        "Inverted": ImageOps.invert,
        "Darkened by half": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
        "Crops of other photographs": crop,
        "Blurred by 1/16 of the width": lambda image: image.filter(
            ImageFilter.GaussianBlur(image.width / 16)
        ),
        "Grey": lambda image: image.convert("L").convert("RGB"),
        "Red and blue swapped": lambda image: Image.merge("RGB", image.split()[::-1]),
    }
    return {name: list(map(way, clean)) for name, way in ways.items()}


def peers(members: list[torch.nn.Sequential], train: ImageFolder) -> dict[str, list]:
    """On the same features. ViM depends on the head too, so it is averaged over the members."""
    features, labels = example.features_of(members[0][0], train)
    detectors = {
        "KNN": [KNN(None)],
        "Mahalanobis": [Mahalanobis(None)],
        "ViM": [ViM(None, 256, member[1].weight, member[1].bias) for member in members],
    }
    return {
        name: [detector.fit_features(features, labels) for detector in copies]
        for name, copies in detectors.items()
    }


def novelty(root: Path, members: list[torch.nn.Sequential], version: Path) -> str:
    model = demur.load(version)
    backbone, transform, _ = example.pretrained()
    clean = [image for image, _ in ImageFolder(root / "test")]
    detectors = peers(members, ImageFolder(root / "train", transform))
    usual = None  # the scores of the clean pictures, which come first
    lines = []
    for name, images in {"Clean": clean, **spoilt(clean)}.items():
        answers = model.predict(images, detail=True).predictions
        features, _ = example.features_of(backbone, [(transform(image), 0) for image in images])
        scores = [np.array([answer.signals["novelty"] for answer in answers])]
        for copies in detectors.values():
            by_copy = [detector.predict_features(features).detach().numpy() for detector in copies]
            scores.append(np.mean(by_copy, axis=0))
        if usual is None:
            usual = scores
            areas = [""] * 4
        else:
            areas = [f"{auroc(*pair):.3f}" for pair in zip(usual, scores, strict=True)]
        reasons = Counter(
            why.feature for answer in answers for why in answer.reasons if why.code == "novelty"
        )
        held = np.mean([answer.decision not in ACTED_ON for answer in answers])
        shares = (f"{share:.1%}" for share in (held, reasons.total() / len(answers)))
        lines.append([name, *shares, max(reasons, key=reasons.get, default=""), *areas])
    header = ["Pictures", "Not acted on", "Held for novelty", "Commonest reason", "AUROC: Demur"]
    return harness.table([*header, *detectors], lines)


@torch.no_grad()
def parity(root: Path, members: list[torch.nn.Sequential], version: Path) -> str:
    """The largest difference in any member's probability, through each library's preprocessing."""
    _, of_timm, options = example.pretrained()
    scaling = {name: options[name] for name in ("pixel_mean", "pixel_std")}
    ending = [transforms.ToTensor(), transforms.Normalize(*scaling.values())]
    ways = {"timm's own": (of_timm, version)}
    for name, steps, resize in (
        ("torchvision, stretched", [transforms.Resize((64, 64))], None),
        ("torchvision, cropped", [transforms.Resize(73), transforms.CenterCrop(64)], 73),
    ):
        exported = export(
            members, root / "other", head="logits", image=64, resize=resize, **scaling
        )
        ways[name] = transforms.Compose(steps + ending), exported
    lines = []
    for name, (transform, bundle) in ways.items():
        test = ImageFolder(root / "test", transform)
        answers = demur.load(bundle).predict([path for path, _ in test.samples], detail=True)
        served = [
            [list(member.values()) for member in answer.members] for answer in answers.predictions
        ]
        features, _ = example.features_of(members[0][0], test)
        expected = torch.stack([member[1](features).softmax(1) for member in members], 1).numpy()
        lines.append([name, f"{abs(expected - served).max():.1e}"])
    return harness.table(["Preprocessing", "Largest difference"], lines)


def cost(root: Path, member: torch.nn.Module, version: Path) -> str:
    """Beside one member as torch exports it, both on one thread."""
    file = io.BytesIO()
    axes = {"x": {0: "rows"}}
    example_rows = (torch.zeros(2, 3, example.SIZE, example.SIZE),)
    torch.onnx.export(
        member, example_rows, file, dynamo=False, input_names=["x"], dynamic_axes=axes
    )
    alone = open_session(file.getvalue(), Provider.CPU)
    ensemble = Ensemble(version, EngineOptions(Provider.CPU, threads=1))
    stored = sum(path.stat().st_size for path in version.iterdir())
    lines = [["Bytes", f"{stored / len(file.getvalue()):.3f}"]]
    paths = [path for path, _ in ImageFolder(root / "test").samples]
    for count in (1, 32):
        rows = ensemble.input.read(as_instances(map(Path, paths[:count])))
        (values,) = ensemble.input.tensors(rows)
        seconds = harness.interleaved(
            {
                "one": lambda values=values: alone.run(None, {"x": values}),
                "the members": lambda values=values: ensemble.engine.run([values]),
                "the members, signals and gate": lambda rows=rows: (
                    ensemble.predict(rows).predictions
                ),
            },
            10,
        )
        one = seconds.pop("one")
        lines += [
            [f"Time of {name}, {count} at once", f"{taken / one:.2f}"]
            for name, taken in seconds.items()
        ]
    return harness.table(["Five heads", "Over one member"], lines)


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    parser.add_argument("--only-novelty", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        split(options.data / "images/blood_cells.zip", root, options.seed)
        members, exported = example.build(root / "train", root / "cells")
        by_field = {"target": "cell", "group_column": "field"}
        version = demur.calibrate(exported, root / "held/labels.csv", max_error=0.1, **by_field)
        report = demur.evaluate(version, root / "test/labels.csv", target="cell")
        print(f"Accuracy on {report['rows']} test pictures: {report['ensemble']['accuracy']:.1%}")
        print(report["verdict"]["text"], novelty(root, members, version), sep="\n\n", flush=True)
        if not options.only_novelty:
            print(parity(root, members, exported), cost(root, members[0], version), sep="\n\n")


if __name__ == "__main__":
    main()
