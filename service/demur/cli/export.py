"""`demur export` and `demur train`, the two ways to make a bundle."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from demur.bundle.heads import Head
from demur.cli.options import DataPath, Decimal, Out, Seed
from demur.errors import ExportError, quoted


def export(
    members: Annotated[
        list[Path], Argument(help="State dicts, safetensors, TorchScript, .pt2 or .onnx files.")
    ],
    head: Annotated[str, Option(help=f"What a member returns: {' | '.join(Head)}.")],
    out: Out,
    model: Annotated[
        list[str] | None,
        Option(metavar="FILE.py:CLASS", help="For saved weights: once, or once for each member."),
    ] = None,
    model_args: Annotated[
        list[str] | None, Option(metavar="JSON", help="The class's arguments, likewise.")
    ] = None,
    input_shape: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]30,8[:int64]", help="One row's shape. Repeat for each input."),
    ] = None,
    data: Annotated[
        Path | None, Option(help="The training rows: gives names, novelty and thresholds.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The target column(s).")] = None,
    features: Annotated[
        str | None, Option(metavar="a,b", help="In training order. Default: all but the target.")
    ] = None,
    classes: Annotated[str | None, Option(metavar="no,yes", help="In output order.")] = None,
    outputs: Annotated[
        str | None, Option(metavar="a,b", help="Names or positions of the head's parts.")
    ] = None,
    noise_variance: Annotated[
        str | None, Option(metavar="V", help="For the head mean: one, or one for each target.")
    ] = None,
    gate: Annotated[Path | None, Option(help="A gate.toml with thresholds.")] = None,
    method: Annotated[
        str, Option(help="ensemble, or from one network: mc-dropout | tta")
    ] = "ensemble",
    count: Annotated[
        int | None, Option("--members", metavar="M", help="How many one network makes or holds.")
    ] = None,
    augment: Annotated[
        list[str] | None,
        Option(help="For tta: flip, vflip, shift[:STEPS], noise[:SHARE] or FILE.py:FUNCTION."),
    ] = None,
    seed: Seed = 0,
    decimal: Decimal = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load pickled modules, which can run any code.")
    ] = False,
    image: Annotated[
        str | None, Option(metavar="HxW", help="Take PNG and JPEG files, at this size in RGB.")
    ] = None,
    resize: Annotated[
        str | None,
        Option(metavar="N|HxW", help="Resize the shorter side to N, then cut out the middle."),
    ] = None,
    crop_mode: Annotated[
        str | None, Option(help="center (the default) | squash | border, as in timm.")
    ] = None,
    interpolation: Annotated[
        str | None, Option(help="bilinear (the default) | bicubic | nearest | lanczos | box")
    ] = None,
    pixel_mean: Annotated[
        str | None, Option(metavar="R,G,B", help="Subtracted from the values, which are 0 to 1.")
    ] = None,
    pixel_std: Annotated[
        str | None, Option(metavar="R,G,B", help="What they are then divided by.")
    ] = None,
    grey: Annotated[bool, Option("--grey", help="Give the members one channel.")] = False,
    members_axis: Annotated[
        int | None, Option(metavar="N", help="One file returns all members, along this axis.")
    ] = None,
    feature_scaler: Annotated[
        Path | None, Option(metavar="JSON_FILE", help="The mean and scale of each feature.")
    ] = None,
    target_scaler: Annotated[
        Path | None, Option(metavar="JSON_FILE", help="The mean and scale of each target.")
    ] = None,
) -> None:
    """Turn trained members into a bundle, checked against the originals."""
    options = dict(locals())  # each is a keyword of the Python function
    from demur.cli.inspect import show_written
    from demur_export import api

    options["model_args"] = list(map(_arguments, model_args or ()))
    show_written(api.export(**options))
    print(
        f"\nNext: demur serve {out.parent}, or first: demur calibrate {out} HELD_OUT --target COL"
    )


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise ExportError(
            f"--model-args is {quoted(text)}. Give a JSON object, as in '{{\"hidden\": 64}}'."
        )
    return arguments


def train(
    data: DataPath,
    target: Annotated[str, Option(metavar="COL", help="The column to predict, or several as a,b.")],
    out: Out,
    task: Annotated[
        str | None, Option(help="regression | classification. Default: by the target's values.")
    ] = None,
    features: Annotated[
        str | None, Option(metavar="a,b", help="Default: all other columns but ids and dates.")
    ] = None,
    method: Annotated[str, Option(help="ensemble | mc-dropout | bayes-by-backprop")] = "ensemble",
    members: Annotated[
        int | None, Option(metavar="M", help="Default: 5 for an ensemble, else 20.")
    ] = None,
    adversarial: Annotated[
        float | None, Option(metavar="EPS", help="Train on FGSM too: a share of each range.")
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COL", help="Validate on the latest rows by this column.")
    ] = None,
    seed: Seed = 0,
    decimal: Decimal = None,
) -> None:
    """Train an ensemble from a table, and write it as a bundle."""
    options = dict(locals())  # each is a keyword of the Python function
    from demur.cli.inspect import show_written
    from demur_export.training import api

    show_written(api.train(**options))
    command = ["demur", "calibrate", str(out), "HELD_OUT.csv", "--target", target]
    command += ["--time-column", time_column] if time_column else []
    print(f"\nNext, with rows that it wasn't trained on:\n  {shlex.join(command)}")
