"""`demur export` and `demur train`, the two ways to make a bundle."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from demur.cli.options import DataPath, Decimal, Out, Seed, SequenceColumn, StepColumn
from demur.errors import ExportError, quoted


def export(
    members: Annotated[
        list[Path],
        Argument(
            help="The members: state dicts, safetensors, TorchScript, .pt2 or .onnx files, or "
            "Hugging Face folders."
        ),
    ],
    out: Out,
    head: Annotated[
        str | None,
        Option(
            help="What a member returns: mean | mean,variance | mean,logvar | mean,std | "
            "mean,scale,df | quantiles | logits | probabilities | multi-label. Hugging Face "
            "folders say that themselves."
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="FILE.py:CLASS",
            help="The class or function that builds the network for saved weights. Give it once, "
            "or once for each member.",
        ),
    ] = None,
    model_args: Annotated[
        list[str] | None,
        Option(
            metavar="JSON",
            help="The arguments of --model, as a JSON object. Give it once, or once for each "
            "member.",
        ),
    ] = None,
    input_shape: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]30,8[:int64]",
            help="The shape of one row, where neither the members nor --data show it. Repeat it "
            "for each input.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        Option(
            help="The training rows. They give the features' names, novelty and provisional "
            "thresholds.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="The target's column, or several as a,b. If --data holds them, the bundle's "
            "answers are compared with them.",
        ),
    ] = None,
    features: Annotated[
        str | None,
        Option(
            metavar="a,b",
            help="The features' columns, in training order. Default: all but the target. With "
            "--image, those that the members take beside each picture.",
        ),
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="no,yes", help="The names of the classes, in the order of the outputs."),
    ] = None,
    outputs: Annotated[
        str | None,
        Option(
            metavar="a,b",
            help="The name or position of each of the head's parts among a member's outputs.",
        ),
    ] = None,
    noise_variance: Annotated[
        str | None,
        Option(
            metavar="V",
            help="For the head mean, the variance of the noise: one, or one for each target. "
            "Default: estimated from --data and --target.",
        ),
    ] = None,
    levels: Annotated[
        str | None,
        Option(
            metavar="0.05,0.5,0.95",
            help="For the head quantiles, the level of each, in the order of the outputs.",
        ),
    ] = None,
    levels_axis: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Where an output's shape doesn't tell: 1 for (rows, levels, targets), or 2 for "
            "(rows, targets, levels).",
        ),
    ] = None,
    gate: Annotated[
        Path | None, Option(help="A gate.toml with thresholds, in place of the provisional ones.")
    ] = None,
    method: Annotated[
        str,
        Option(
            help="How the members come about: ensemble, or from one PyTorch network by "
            "mc-dropout or tta (test-time augmentation).",
        ),
    ] = "ensemble",
    count: Annotated[
        int | None,
        Option(
            "--members",
            metavar="M",
            help="How many members one network makes, or holds along --members-axis: 2 to 200.",
        ),
    ] = None,
    augment: Annotated[
        list[str] | None,
        Option(
            help="An augmentation for --method tta: flip, vflip, shift[:STEPS], noise[:SHARE] or "
            "FILE.py:FUNCTION. Repeat it for several.",
        ),
    ] = None,
    seed: Seed = 0,
    decimal: Decimal = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load pickled modules, which can run any code.")
    ] = False,
    image: Annotated[
        str | None,
        Option(
            metavar="HxW",
            help="Take PNG, JPEG and DICOM files, and give them to the members at this height and "
            "width. Hugging Face folders say that themselves.",
        ),
    ] = None,
    resize: Annotated[
        str | None,
        Option(
            metavar="N|HxW",
            help="Resize a picture to HxW, or its shorter side to N, before --image is cut from "
            "its middle.",
        ),
    ] = None,
    crop_mode: Annotated[
        str | None,
        Option(
            help="How a picture is fitted, as in timm: center | squash | border. Default: "
            "center, or a timm member's own.",
        ),
    ] = None,
    interpolation: Annotated[
        str | None,
        Option(
            help="How a picture is resized: bilinear (the default) | bicubic | nearest | lanczos "
            "| box.",
        ),
    ] = None,
    pixel_mean: Annotated[
        str | None,
        Option(
            metavar="R,G,B",
            help="What is subtracted from a picture's values, which run from 0 to 1: one number, "
            "or one for each channel.",
        ),
    ] = None,
    pixel_std: Annotated[
        str | None,
        Option(
            metavar="R,G,B",
            help="What a picture's values are divided by, after --pixel-mean: one number, or one "
            "for each channel.",
        ),
    ] = None,
    grey: Annotated[
        bool, Option("--grey", help="Give the members one channel in place of red, green and blue.")
    ] = False,
    window: Annotated[
        str | None,
        Option(
            metavar="CENTRE,WIDTH",
            help="The window for grey DICOM files, in units such as Hounsfield's: one pair, a "
            "pair for each channel, min-max or full-range. By default, each file's own.",
        ),
    ] = None,
    allow_burned_in: Annotated[
        bool,
        Option(
            "--allow-burned-in",
            help="Take DICOM files that say they have text burned into their pixels. The journal "
            "keeps those pixels, with any name in them.",
        ),
    ] = False,
    sequence_column: SequenceColumn = None,
    step_column: StepColumn = None,
    mask_input: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The members' input that takes a mask, which tells a sequence's real steps from "
            "padding. Unlike lengths then run together.",
        ),
    ] = None,
    lengths_input: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The members' input that takes each sequence's number of real steps. Unlike "
            "lengths then run together.",
        ),
    ] = None,
    mask_marks: Annotated[
        str | None,
        Option(
            help="What True or 1 marks in the mask: real | padding. Default: found by trying the "
            "members.",
        ),
    ] = None,
    text_column: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For members that are Hugging Face folders, the name of the text: its column in "
            "--data, and its key in a live row.",
        ),
    ] = None,
    static_features: Annotated[
        str | None,
        Option(
            help="The columns that the members take beside a sequence, in training order, as "
            "age,weight. Default: those that never vary within a sequence.",
        ),
    ] = None,
    input_kind: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="An input kind that was added to Demur, which decodes each row to --input-shape. "
            "Tables, arrays and pictures need none.",
        ),
    ] = None,
    members_axis: Annotated[
        int | None,
        Option(
            metavar="N",
            help="For one file that returns all the members: the axis of its output along which "
            "they lie.",
        ),
    ] = None,
    feature_scaler: Annotated[
        Path | None,
        Option(
            metavar="JSON_FILE",
            help="The mean and scale of each feature in training. The bundle then takes raw "
            "values.",
        ),
    ] = None,
    target_scaler: Annotated[
        Path | None,
        Option(
            metavar="JSON_FILE",
            help="The mean and scale of each target in training. The bundle then answers in the "
            "targets' own units.",
        ),
    ] = None,
) -> None:
    """Turn trained members into a bundle, checked against the originals."""
    options = dict(locals())  # each is a keyword of the Python function
    from demur.cli.inspect import show_written
    from demur_export import api

    options["model_args"] = [_parse_model_args(text) for text in model_args or ()]
    show_written(api.export(**options))
    calibrate = f"demur calibrate {shlex.quote(str(out))} HELD_OUT --target COL"
    if flags := _flags_so_far(out):
        print(f"\nNext, with rows that it wasn't trained on:\n  {calibrate} {shlex.join(flags)}")
    else:
        print(f"\nNext: demur serve {out.parent}, or first: {calibrate}")


def _flags_so_far(model: Path, time_column: str | None = None) -> list[str]:
    """Spells the options of the model's earlier promise, which new members don't inherit."""
    from demur.calibration.carry_over import options_so_far

    options = options_so_far(model)
    if time_column:
        options["time_column"] = time_column
    flags = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            flags.append(flag)
        elif isinstance(value, Mapping):
            flags += [word for key in value for word in (flag, f"{key}={value[key]}")]
        elif name == "group_column":
            flags += [word for column in value for word in (flag, column)]
        elif isinstance(value, list | tuple):
            flags += [flag, ",".join(map(str, value))]
        else:
            flags += [flag, str(value)]
    return flags


def _parse_model_args(text: str) -> dict[str, Any]:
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
        str | None,
        Option(help="What to learn: regression | classification. Default: by the target's values."),
    ] = None,
    features: Annotated[
        str | None,
        Option(
            metavar="a,b",
            help="The columns to learn from. Default: all the others but ids, dates and free text.",
        ),
    ] = None,
    method: Annotated[
        str, Option(help="How the members are trained: ensemble | mc-dropout | bayes-by-backprop.")
    ] = "ensemble",
    members: Annotated[
        int | None,
        Option(
            metavar="M",
            help="How many members to make: 2 to 200. Default: 5 for an ensemble, else 20.",
        ),
    ] = None,
    adversarial: Annotated[
        float | None,
        Option(
            metavar="EPS",
            help="Also train on adversarial rows (FGSM), moved by this share of each feature's "
            "range, such as 0.01.",
        ),
    ] = None,
    time_column: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="A column of times. The latest rows are then held out for validation, in place "
            "of random ones.",
        ),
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
    command += _flags_so_far(out, time_column)
    print(f"\nNext, with rows that it wasn't trained on:\n  {shlex.join(command)}")
