"""Converts other libraries' models as a user would, and reads what each member answers."""

import warnings

import numpy as np
import pytest

import demur
from demur.export import export


def converted(model, folder, name, rows):
    """By the very lines that export prints when it is given the model as it is."""
    with pytest.raises(demur.DemurError, match="takes as ONNX") as caught:
        export([model, model], folder / "refused", head="mean", noise_variance=0)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.chdir(folder)
        exec(str(caught.value).partition("\n\n")[2], {"model": model, "rows": rows})
    return (folder / "member.onnx").rename(folder / f"{name}.onnx")


def members_of(version, rows):
    predictions = demur.load(version).predict(rows, detail=True).predictions
    return np.array(
        [[list(member.values())[:1] for member in prediction.members] for prediction in predictions]
    )[..., 0].T
