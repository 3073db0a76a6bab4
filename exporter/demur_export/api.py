"""Exports trained members as a bundle: reads the options, and opens the data and the members."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from demur.bundle.gate_file import read_gate
from demur.errors import ExportError
from demur.files.encoded_rows import Folder
from demur.files.options import names, numbers
from demur.heads.head import ExportChoices, HeadType, OutputNames
from demur_export import options
from demur_export.conversion.plan import Method
from demur_export.inputs.beside_pictures import PicturesWithAnyValues
from demur_export.inputs.beside_steps import SequencesWithAnyValues
from demur_export.inputs.encoded import EncodedRows, schema_of_kind
from demur_export.inputs.family import DataOptions, InputFamily
from demur_export.inputs.pictures import PictureOptions, Pictures
from demur_export.inputs.sequences import SequenceOptions, Sequences
from demur_export.inputs.tables import Tables
from demur_export.inputs.text import Texts
from demur_export.job import job_for
from demur_export.members.model_folder import findings_as_in, head_of
from demur_export.members.opening import model_folders, open_members
from demur_export.schema.inputs import Shapes, parse_shapes
from demur_export.schema.scalers import read_scaler
from demur_export.schema.training_data import require_targets


def export(
    members: Iterable[object],
    out: str | os.PathLike[str],
    *,
    head: str | None = None,
    data: Any = None,
    target: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    classes: str | Sequence[object] | None = None,
    input_shape: Shapes | None = None,
    outputs: str | Sequence[str | int] | None = None,
    noise_variance: float | Sequence[float] | str | None = None,
    gate: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    method: str = "ensemble",
    count: int | None = None,
    augment: Any = None,
    seed: int = 0,
    model: str | Sequence[str] | None = None,
    model_args: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    allow_pickle: bool = False,
    decimal: str | None = None,
    image: str | int | Sequence[int] | None = None,
    resize: str | int | Sequence[int] | None = None,
    crop_mode: str | None = None,
    interpolation: str | None = None,
    pixel_mean: str | float | Sequence[float] | None = None,
    pixel_std: str | float | Sequence[float] | None = None,
    grey: bool = False,
    window: str | Sequence[float] | Sequence[Sequence[float]] | None = None,
    allow_burned_in: bool = False,
    sequence_column: str | None = None,
    step_column: str | None = None,
    mask_input: str | None = None,
    lengths_input: str | None = None,
    mask_marks: str | None = None,
    static_features: str | Sequence[str] | None = None,
    text_column: str | None = None,
    input_kind: str | None = None,
    members_axis: int | None = None,
    feature_scaler: Any = None,
    target_scaler: Any = None,
    levels: str | Sequence[float] | None = None,
    levels_axis: int | None = None,
) -> Path:
    """Turns trained members into the next version of a model, checked against the originals.

    An option that takes several values takes a sequence, or one text with commas between them.

    Args:
        members: PyTorch modules, or the paths of state dicts, safetensors, TorchScript, .pt2 or
            .onnx files, or Hugging Face folders. An ensemble needs at least two, unless one holds
            them all.
        out: The model's directory, such as `models/NAME`.
        head: What a member returns: `"mean"`, `"mean,variance"`, `"mean,logvar"`, `"mean,std"`,
            `"mean,scale,df"`, `"quantiles"`, `"logits"`, `"probabilities"` or `"multi-label"`.
            Hugging Face folders say that themselves.
        data: The training rows, as a path, an array, a data frame, or a mapping from input names
            to arrays. A list of arrays of unlike lengths holds sequences. The rows give the
            features' names, novelty and provisional thresholds.
        target: The name of each target's column. Where `data` holds the targets, the bundle's
            answers are compared with them.
        features: The features' columns, in training order. By default, all but the targets. With
            `image`, they are the values that the members take beside each picture.
        classes: The names of the classes, in the order of the outputs.
        input_shape: The shape of one row, without the batch axis, such as `(30, 8)`. For several
            inputs, a mapping such as `{"prices": (30, 8), "sector": "scalar:int64"}`. It is needed
            only where neither the members nor the data show it.
        outputs: The name or position of each of the head's parts among a member's outputs.
        noise_variance: For the head `"mean"`, the variance of the noise in the data: one number,
            or one for each target. By default it is estimated from `data` and `target`.
        gate: Thresholds in place of the provisional ones: the path of a gate.toml, or a mapping
            like that file's.
        method: `"ensemble"`, or a way to make members from one PyTorch network: `"mc-dropout"`,
            or `"tta"` for test-time augmentation.
        count: How many members one network makes, or holds along `members_axis`, from 2 to 200.
        augment: For `"tta"`, one or more of `"flip"`, `"vflip"`, `"shift[:STEPS]"`,
            `"noise[:SHARE]"`, `"FILE.py:FUNCTION"` or a function.
        seed: Fixes the dropout masks and the augmentations. The same seed gives the same members.
        model: For saved weights, the class or function that builds the network, as
            `"FILE.py:CLASS"`: one for all members, or one for each.
        model_args: The keyword arguments of `model`: one mapping for all members, or one for each.
        allow_pickle: Whether to load pickled modules, which can run any code.
        decimal: The decimal mark of a CSV file, `"."` or `","`, where 1,234 could be read both
            ways.
        image: The height and width that the members take, such as `(224, 224)`. The model then
            takes PNG, JPEG and DICOM files. Hugging Face folders need none of the options that
            prepare a picture, since they have a processor of their own.
        resize: The size to which a picture is resized before its middle is cut out: a height and
            a width, or the length of the shorter side.
        crop_mode: How a picture is fitted, as in timm: `"center"`, `"squash"` or `"border"`. By
            default `"center"`, unless a timm member carries a mode of its own.
        interpolation: How a picture is resized: `"bilinear"` (the default), `"bicubic"`,
            `"nearest"`, `"lanczos"` or `"box"`.
        pixel_mean: What is subtracted from a picture's values, which run from 0 to 1: one number,
            or one for each channel.
        pixel_std: What they are then divided by: one number, or one for each channel.
        grey: Whether the members take one channel in place of red, green and blue.
        window: How a grey DICOM file's values become brightness: a centre and a width such as
            `(40, 400)`, one such pair for each channel, `"min-max"` or `"full-range"`. By default
            `"own"`, which is each file's own window.
        allow_burned_in: Whether to take DICOM files that say they have text burned into their
            pixels. The journal keeps those pixels, with any name in them.
        sequence_column: For a table with a line for each step, the column that tells the
            sequences apart.
        step_column: The column that orders each sequence's steps.
        mask_input: The members' input that takes a mask of (rows, steps), which tells real steps
            from padding. Sequences of unlike lengths then run together.
        lengths_input: The members' input that takes each row's number of real steps, to the same
            end.
        mask_marks: What True or 1 marks in the mask: `"real"` steps or `"padding"`. It is needed
            only where no trial of the members shows it.
        text_column: For members that are Hugging Face folders, the name of the text: its column
            in `data`, and its key in a live row.
        static_features: For members that take values such as age beside a sequence, their
            columns, in training order. By default, those that never vary within a sequence.
        input_kind: The name of an input kind that was added to Demur, which decodes each row to
            the `input_shape`. Tables, arrays and pictures need none.
        members_axis: For a module or file that returns all the members, the axis of its output
            along which they lie.
        feature_scaler: How the features were scaled in training: a fitted scaler from
            scikit-learn, a mapping such as `{"mean": [1.5, 20], "scale": [0.5, 4]}`, or the path of
            such a JSON file. The bundle then takes raw values.
        target_scaler: How the targets were scaled in training, in the same forms. The bundle then
            answers in the targets' own units.
        levels: For the head `"quantiles"`, the level of each quantile in the order of the outputs,
            such as `(0.05, 0.5, 0.95)`.
        levels_axis: Where the shape of an output with several targets doesn't tell: 1 for (rows,
            levels, targets), or 2 for (rows, targets, levels), whether or not it was flattened.

    Returns:
        The directory of the new version.

    Raises:
        DemurError: An option or the data can't be used, the saved files don't give the members'
            own answers, or something shows that these aren't the members that were trained.
            Nothing is written then.
    """
    # Read the options, so that a slip shows before anything slow is loaded.
    destination = options.model_directory(out)
    given_members = options.member_list(members)
    folders = list(model_folders(given_members).values())
    parsed_head = head_of(head, folders)
    noise = numbers(noise_variance, "`noise_variance=`", ExportError)
    export_method = Method.checked(method, count, augment, seed, members_axis)
    models = options.one_or_each(model, str, "`model=`", "FILE.py:CLASS (or pass loaded modules)")
    arguments = options.one_or_each(
        model_args, Mapping, "`model_args=`", "a mapping of names to values"
    )
    thresholds = read_gate(gate)
    targets = options.column_names(target, "`target=`")
    columns = options.column_names(features, "`features=`")
    input_scaler = read_scaler(feature_scaler, "`feature_scaler=`")
    output_scaler = read_scaler(target_scaler, "`target_scaler=`")
    choices = ExportChoices(
        noise_variance=noise,
        scales_targets=bool(output_scaler),
        has_truth=data is not None and bool(targets),
        levels=options.quantile_levels(levels),
        levels_axis=levels_axis,
    )
    parsed_head.check_export(choices)
    parsed_head = parsed_head.for_export(choices)
    asked = DataOptions(
        features=columns,
        targets=targets,
        decimal=decimal,
        shapes=parse_shapes(input_shape),
        scaler=input_scaler,
        needs_truth=parsed_head.needs_truth(choices),
    )
    of_pictures = PictureOptions(
        image=image,
        resize=resize,
        crop_mode=crop_mode,
        interpolation=interpolation,
        mean=pixel_mean,
        std=pixel_std,
        grey=grey,
        window=window,
        allow_burned_in=allow_burned_in,
    )
    of_sequences = SequenceOptions(
        sequence_column=sequence_column,
        step_column=step_column,
        mask_input=mask_input,
        lengths_input=lengths_input,
        mask_marks=mask_marks,
    )
    pictures = Pictures.asked_for(of_pictures, columns, given_members)
    texts = Texts.asked_for(text_column, folders, len(given_members))
    plain_data = None if pictures or texts or input_kind else data
    sequences = Sequences.asked_for(
        of_sequences, plain_data, parsed_head, names(outputs), destination
    )
    family = _family(asked, input_kind, pictures, sequences, texts)
    statics = options.column_names(static_features, "`static_features=`")
    family = _with_any_values(family, statics, parsed_head, names(outputs))

    # Open the data and the members, and work out which inputs those take.
    source = None if data is None else family.open_data(data, asked)
    given_names = OutputNames(
        tuple(targets), tuple(names(classes)) or findings_as_in(targets, folders)
    )
    if isinstance(source, Folder) and source.classes:
        of_folders = OutputNames((source.target,), tuple(source.classes))
        given_names = parsed_head.names_from_folders(given_names, of_folders)
        asked = replace(asked, targets=list(given_names.targets))
    if source and not columns:
        require_targets(source, asked.targets)
    opened = open_members(given_members, models, arguments, allow_pickle, export_method.axis)
    export_method.require_networks(len(opened.members))
    inputs = family.plan(opened, source, asked)

    job_type = job_for(inputs)
    job = job_type(
        opened=opened,
        source=source,
        asked=asked,
        inputs=inputs,
        method=export_method,
        head=parsed_head,
        choices=choices,
        outputs=names(outputs),
        given_names=given_names,
        target_scaler=output_scaler,
        thresholds=thresholds,
    )
    return job.write(destination)


def _family(
    asked: DataOptions,
    input_kind: str | None,
    pictures: Pictures | None,
    sequences: Sequences | None,
    texts: Texts | None,
) -> InputFamily:
    """Picks the family of input that the options ask for, or else the data."""
    if texts:
        if pictures or input_kind or sequences:
            raise ExportError("`text_column=` doesn't go with the options for other inputs.")
        return texts
    if pictures and input_kind:
        raise ExportError("`image=` already says what the input is. Leave out `input_kind=`.")
    named = EncodedRows(schema_of_kind(input_kind, asked.shapes)) if input_kind else pictures
    if named and sequences:
        raise ExportError("The options for sequences don't go with `image=` or `input_kind=`.")
    return named or sequences or Tables()


def _with_any_values(
    family: InputFamily, static_features: Sequence[str], head: HeadType, outputs: Sequence[str]
) -> InputFamily:
    """Lets the members of pictures or of sequences take a table's values too."""
    if isinstance(family, Sequences):
        return SequencesWithAnyValues(family, static_features)
    if static_features:
        raise ExportError(
            "`static_features=` is for sequences of varying length. Name the values beside a "
            "picture in `features=`. A text can have none beside it."
        )
    return PicturesWithAnyValues(family, head, outputs) if isinstance(family, Pictures) else family
