"""The ensembles that are compressed, each with its rows, its gates and its faulty rows."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import headlines, icu, icu_members
from benchmarks.compression import members
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from demur.export import export

NO_PROMISE = "No promise"


@dataclass(frozen=True)
class Case:
    """Its rows are as `demur.calibrate` reads them, and faulty ones as `predict` takes them."""

    exported: Callable[[Path], Path]
    train: Any
    held: Any
    test: Any
    target: str
    gates: Mapping[str, dict[str, Any]]  # calibration's options. It is compressed under the first.
    faulty: Mapping[str, Any]


def dense(data: Path, cache: Path, width: int = 256) -> Case:
    train, held, test = members.kin8nm(data)
    networks = members.dense_members(train, width, cache)
    clean = test.drop(columns="y")

    def slipped(change: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
        """Changes one angle of each row, and another in the next."""
        is_slipped = np.arange(len(clean))[:, None] % clean.shape[1] == np.arange(clean.shape[1])
        return clean.mask(is_slipped, change(clean))

    return Case(
        exported=lambda out: export(networks, out, head="mean,logvar", data=train, target="y"),
        train=train,
        held=held,
        test=test,
        target="y",
        gates={
            "At most 10% off by 0.13": {"max_error": 0.1, "tolerance": 0.13},
            "At most 10% off by 0.10": {"max_error": 0.1, "tolerance": 0.1},
            NO_PROMISE: {},
        },
        faulty={
            "An angle in degrees": slipped(np.degrees),
            "An angle doubled": slipped(lambda angles: 2 * angles),
            "An angle from 0 to 2π": slipped(lambda angles: angles % (2 * np.pi)),
        },
    )


def _as_jpeg(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=3)
    return Image.open(file)


def cells(data: Path, cache: Path) -> Case:
    train, _, test = parts = members.blood_cells(data)
    networks = members.convolutional_members(train, cache)
    tables = []
    for name, part in zip(("train", "held", "test"), parts, strict=True):
        files = [Path(name, file).with_suffix(".png") for file in part.table.file]
        for file, picture in zip(files, part.pictures, strict=True):
            (cache / file).parent.mkdir(parents=True, exist_ok=True)
            picture.save(cache / file)
        tables.append(cache / f"{name}.csv")
        pd.DataFrame({"file": files, "label": list(part.table.cell)}).to_csv(
            tables[-1], index=False
        )
    side = (members.SIDE, members.SIDE)
    reading = {"image": side, "resize": side, "pixel_mean": 0, "pixel_std": 1}
    faults = {
        "Blank": lambda image: image.resize((1, 1), Image.BOX),
        "Inverted": ImageOps.invert,
        "Darkened by a fifth": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
        "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 16)),
        "Red and blue swapped": lambda image: Image.merge("RGB", image.split()[::-1]),
        "A very coarse JPEG": _as_jpeg,
        "A quarter, enlarged": lambda image: image.crop(
            (0, 0, image.width // 2, image.height // 2)
        ),
    }
    return Case(
        exported=lambda out: export(networks, out, head="logits", data=cache / "train", **reading),
        train=tables[0],
        held=tables[1],
        test=tables[2],
        target="label",
        gates={"At most 10% wrong": {"max_error": 0.1}, NO_PROMISE: {}},
        faulty={name: list(map(fault, test.pictures)) for name, fault in faults.items()},
    )


def stays(data: Path, cache: Path) -> Case:
    every = icu_members.read_stays(data)
    cut, whole = icu_members.split(every), icu_members.split(every, cut=False)
    networks = icu_members.ensemble(icu_members.Recurrent, whole["train"], cache)

    def exported(out: Path) -> Path:
        return icu.Served.exported(networks, cut["train"], out, lengths_input="lengths").version

    return Case(
        exported=exported,
        train=cut["train"].long_table(),
        held=cut["held"].long_table(),
        test=cut["test"].long_table(),
        target=icu_members.TARGET,
        gates={
            "A sensitivity of 85%": {"positive": 1, "sensitivity": icu.SENSITIVITY},
            NO_PROMISE: {},
        },
        faulty={
            name: icu.slipped(cut["test"], *slip, once=False).arrays() for name, *slip in icu.SLIPS
        },
    )


def texts(data: Path, cache: Path) -> Case:
    train, held, test = headlines.split(data / "texts")
    folders = headlines.trained_members(train, cache / "text")
    strange = headlines.strange_texts(data / "texts", list(test.text[:200]))
    return Case(
        exported=lambda out: export(folders, out, text_column="text", data=train),
        train=train,
        held=held,
        test=test,
        target="label",
        gates={
            "At most 10% wrong": {"max_error": headlines.MAX_ERROR},
            "At most 25% wrong": {"max_error": 0.25},
            NO_PROMISE: {},
        },
        faulty={name: rows[:500] for name, rows in strange.items()},
    )


CASES = {"dense": dense, "cells": cells, "stays": stays, "texts": texts}
