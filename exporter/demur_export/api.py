"""Exports trained members as a bundle: opens, converts, checks, fits and writes them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from demur.bundle import store
from demur.bundle.gate_file import read_gate
from demur.bundle.schema import Schema
from demur.errors import DataError, ExportError
from demur.files.encoded_rows import Folder
from demur.files.options import names, numbers
from demur.heads.head import ExportChoices, OutputNames
from demur_export import options
from demur_export.assembly.assemble import ModelDescription, assemble
from demur_export.assembly.training_fit import (
    checked_on_labels,
    unused_refusal,
    without_given_scalers,
)
from demur_export.checks.missing_values import check_gaps
from demur_export.checks.trial import try_members
from demur_export.conversion.graphs import in_target_units
from demur_export.conversion.input_steps import with_channels_first
from demur_export.conversion.plan import ConversionPlan, Method
from demur_export.members.opening import OpenedMembers, open_members
from demur_export.schema import output_names, training_data
from demur_export.schema.inputs import Shapes, parse_shapes, plan_schemas, schema_of_kind
from demur_export.schema.output_names import check_saved_order
from demur_export.schema.pictures import picture_schema, require_picture_inputs, with_crop_mode
from demur_export.schema.scalers import read_scaler
from demur_export.schema.table_columns import (
    are_named_after_columns,
    pick_table_columns,
    table_schema,
)
from demur_export.schema.training_data import (
    TrainingData,
    read_training_data,
    read_with_gaps,
    target_width,
)


def export(
    members: Iterable[object],
    out: str | os.PathLike[str],
    *,
    head: str,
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
    input_kind: str | None = None,
    members_axis: int | None = None,
    feature_scaler: Any = None,
    target_scaler: Any = None,
) -> Path:
    """Turns trained members into the next version of a model, checked against the originals.

    An option that takes several values takes a sequence, or one text with commas between them.

    Args:
        members: PyTorch modules, or the paths of state dicts, safetensors, TorchScript, .pt2 or
            .onnx files. An ensemble needs at least two, unless one holds them all.
        out: The model's directory, such as `models/NAME`.
        head: What a member returns: `"mean"`, `"mean,variance"`, `"mean,logvar"`, `"mean,std"`,
            `"mean,scale,df"`, `"logits"`, `"probabilities"` or `"multi-label"`.
        data: The training rows, as a path, an array, a data frame, or a mapping from input names
            to arrays. They give the features' names, novelty and provisional thresholds.
        target: The name of each target's column. Where `data` holds the targets, the bundle's
            answers are compared with them.
        features: The features' columns, in training order. By default, all but the targets.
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
            takes PNG and JPEG files.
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
        input_kind: The name of an input kind that was added to Demur, which decodes each row to
            the `input_shape`. Tables, arrays and pictures need none.
        members_axis: For a module or file that returns all the members, the axis of its output
            along which they lie.
        feature_scaler: How the features were scaled in training: a fitted scaler from
            scikit-learn, a mapping such as `{"mean": [1.5, 20], "scale": [0.5, 4]}`, or the path of
            such a JSON file. The bundle then takes raw values.
        target_scaler: How the targets were scaled in training, in the same forms. The bundle then
            answers in the targets' own units.

    Returns:
        The directory of the new version.

    Raises:
        DemurError: An option or the data can't be used, the saved files don't give the members'
            own answers, or something shows that these aren't the members that were trained.
            Nothing is written then.
    """
    # Read the options, so that a slip shows before anything slow is loaded.
    parsed_head = options.parse_head(head)
    destination = options.model_directory(out)
    given_members = options.member_list(members)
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
    )
    parsed_head.check_export(choices)
    needs_truth = parsed_head.needs_truth(choices)
    stated_inputs = parse_shapes(input_shape)
    pictures = picture_schema(image, resize, interpolation, pixel_mean, pixel_std, grey, columns)
    if crop_mode and not pictures:
        raise ExportError("`crop_mode=` needs `image=`.")
    if input_kind and pictures:
        raise ExportError("`image=` already says what the input is. Leave out `input_kind=`.")
    encoded = schema_of_kind(input_kind, stated_inputs) if input_kind else pictures

    # Open the data and the members.
    source = None
    if data is not None:
        source = training_data.open_data(data, encoded, columns, targets, decimal)
    given_names = OutputNames(tuple(targets), tuple(names(classes)))
    if isinstance(source, Folder) and source.classes:
        of_folders = OutputNames((source.target,), tuple(source.classes))
        given_names = parsed_head.names_from_folders(given_names, of_folders)
        targets = list(given_names.targets)
    if source and not columns:
        training_data.require_targets(source, targets)
    opened = open_members(given_members, models, arguments, allow_pickle, export_method.axis)
    networks = opened.members
    export_method.require_networks(len(networks))

    # Work out which inputs the members may take, and read the training rows as those.
    by_column = False
    if pictures:
        networks = [with_channels_first(network) for network in networks]
        require_picture_inputs(networks, pictures, stated_inputs)
        schemas = [with_crop_mode(pictures, crop_mode, opened.picture_settings)]
    elif encoded:
        schemas = [encoded]
    elif pick_table_columns(networks) or are_named_after_columns(networks, source):
        by_column = True
        schemas = [table_schema(networks, source, columns, targets)]
    else:
        schemas = plan_schemas(networks, stated_inputs, source, columns, targets)
    training: TrainingData | None = None
    if source:
        try:
            schemas, training = read_with_gaps(source, schemas, targets, needs_truth)
        except DataError as error:
            if error.feature and not columns:
                error.args = (f"{error} If it is no feature, name those that are in `features=`.",)
            raise

    # Convert the members.
    plan = ConversionPlan(
        method=export_method,
        head=parsed_head,
        outputs=names(outputs),
        classes=given_names.classes,
        scaler=input_scaler,
        by_column=by_column,
    )
    schema, conversion = plan.convert(networks, schemas, training)
    if training and training.first_gap:
        check_gaps(conversion, schema, training.rows, training.first_gap)
    if source and schema.whole_numbers:  # read again, now that the ids' ranges are known
        training = read_training_data(source, schema, targets, needs_truth)

    # Name their outputs.
    output_width = len(conversion.originals[0].order)
    given_names = given_names._replace(classes=tuple(conversion.classes))
    output_names.require_distinct(given_names)
    named = parsed_head.name_outputs(output_width, given_names)
    _check_saved_orders(opened, schema, named)
    truth_width = target_width(source, targets) if source else None
    if truth_width is not None:
        parsed_head.check_truth_width(truth_width, targets, named)
    if output_scaler:
        target_scaling = output_scaler.over_targets(named.targets)
        conversion = in_target_units(conversion, parsed_head, target_scaling)

    # Check the graphs against the originals.
    takes_float64 = any(original.takes_float64 for original in conversion.originals)
    if thresholds and not training and takes_float64:
        raise ExportError(
            "The members take float64, and a bundle rounds inputs to float32, a precision of 7 "
            "digits. With `gate=`, give `data=` too, to show that this doesn't change their "
            "answers."
        )
    rows = training.rows if training else None
    separate = export_method.name == "ensemble"
    trial = try_members(conversion, parsed_head, schema, rows, separate=separate)

    # Assemble the bundle, check it against the targets, and write it.
    description = ModelDescription(
        method=export_method.name,
        head_settings=parsed_head.exported_settings(named, choices),
        input_schema=schema,
        targets=named.targets,
    )
    bundle = assemble(description, trial, training, thresholds)
    unused = without_given_scalers(
        opened.unused, scales_features=bool(input_scaler), scales_targets=bool(output_scaler)
    )
    if source and truth_width:
        input_scaling = input_scaler.over_inputs(schema) if input_scaler else None
        bundle = checked_on_labels(bundle, source, targets, unused, input_scaling)
    elif unused:
        raise unused_refusal(unused, "Or give labelled `data=` with `target=`, to show the fit.")
    return store.write(bundle, destination, trial.verify_saved)


def _check_saved_orders(opened: OpenedMembers, schema: Schema, named: OutputNames) -> None:
    check_saved_order("`features=`", schema.features, opened.name_lists)
    check_saved_order("`classes=`", named.classes, opened.name_lists)
    check_saved_order("`target=`", named.targets, opened.name_lists)
