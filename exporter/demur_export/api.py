"""The exporter from top to bottom: open, convert, check, fit, write."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from demur.bundle import store
from demur.bundle.gate_file import read_gate
from demur.bundle.heads import Head
from demur.errors import DataError, ExportError, listed
from demur.files.options import names, numbers
from demur.files.pictures import Folder
from demur_export import options
from demur_export.assembly.assemble import assemble
from demur_export.assembly.training_fit import checked_on_labels, unexplained, unused_refusal
from demur_export.checks.gaps import check_gaps
from demur_export.checks.saved_names import check_order
from demur_export.checks.trial import try_members
from demur_export.conversion.channels_last import with_channels_first
from demur_export.conversion.methods import Method
from demur_export.conversion.plan import Plan
from demur_export.conversion.units import in_own_units
from demur_export.members.opening import open_members
from demur_export.schema import labels, training_data
from demur_export.schema.columns import name_columns, table_schema, take_columns
from demur_export.schema.inputs import plan_schemas
from demur_export.schema.pictures import picture_schema, require_fit, with_crop_mode
from demur_export.schema.scalers import read_scaler
from demur_export.schema.shapes import Shapes, parse_shapes
from demur_export.schema.training_data import read_training_data, read_with_gaps, target_width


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
    members_axis: int | None = None,
    feature_scaler: Any = None,
    target_scaler: Any = None,
) -> Path:
    """Writes the next version of the model `out`, and returns its directory.

    `members` are PyTorch modules or paths of files. `data` is a path, an array, a data frame, or
    a mapping from input names to arrays. `count` is --members, and `augment` may hold functions.
    A scaler is a fitted one from scikit-learn, a JSON file, or a mapping like that file's.
    The other arguments are the options of `demur export`.
    Raises DemurError, and writes nothing, unless the saved files give the members' own answers,
    and nothing shows that they are other members than those that were trained.
    """
    kind, destination = options.parse_head(head), options.model_directory(out)
    given = options.member_list(members)
    noise = numbers(noise_variance, "--noise-variance", ExportError)
    way = Method.checked(method, count, augment, seed, members_axis)
    models = options.one_or_each(model, str, "--model", "FILE.py:CLASS (or pass loaded modules)")
    arguments = options.one_or_each(
        model_args, Mapping, "--model-args", "a mapping of names to values"
    )
    thresholds = read_gate(gate)
    targets = options.column_names(target, "--target")
    columns = options.column_names(features, "--features")
    estimates_noise = kind is Head.MEAN and not noise
    if estimates_noise and (data is None or not targets):
        raise ExportError(
            "The head mean says nothing of the noise in the data. Give --noise-variance (0 is "
            "allowed), or --data with --target to estimate it."
        )
    of_features = read_scaler(feature_scaler, "--feature-scaler")
    if (of_targets := read_scaler(target_scaler, "--target-scaler")) and not kind.regresses:
        raise ExportError(f"--target-scaler is for regression, and the head is {kind}.")
    stated = parse_shapes(input_shape)
    pictures = picture_schema(image, resize, interpolation, pixel_mean, pixel_std, grey, columns)
    if crop_mode and not pictures:
        raise ExportError("--crop-mode needs --image.")
    source = (
        None if data is None else training_data.open_data(data, pictures, columns, targets, decimal)
    )
    if isinstance(source, Folder) and source.classes and kind.classifies:
        targets, classes = [source.target], classes or source.classes
    if source and not columns:
        training_data.require_targets(source, targets)

    opened = open_members(given, models, arguments, allow_pickle, way.axis)
    networks = opened.members
    way.require(len(networks))
    by_column = not pictures and (take_columns(networks) or name_columns(networks, source))
    if pictures:
        networks = list(map(with_channels_first, networks))
        require_fit(networks, pictures, stated)
        schemas = [with_crop_mode(pictures, crop_mode, opened.picture_settings)]
    elif by_column:
        schemas = [table_schema(networks, source, columns, targets)]
    else:
        schemas = plan_schemas(networks, stated, source, columns, targets)
    known, first_gap = None, None
    if source:
        try:
            schemas, known, first_gap = read_with_gaps(source, schemas, targets, estimates_noise)
        except DataError as error:
            if error.feature and not columns:
                error.args = (f"{error} If it is no feature, name those that are in --features.",)
            raise

    plan = Plan(way, kind, names(outputs), names(classes), of_features, by_column)
    schema, conversion = plan.convert(networks, schemas, known)
    if known and first_gap:
        check_gaps(conversion, schema, known.rows, first_gap)
    if source and schema.whole_numbers:  # again, now that the ids' ranges are known
        known = read_training_data(source, schema, targets, estimates_noise)

    values = len(conversion.originals[0].order)
    target_names, class_names = labels.name_outputs(kind, values, targets, conversion.classes)
    check_order("--features", schema.features, opened.name_lists)
    check_order("--classes", class_names, opened.name_lists)
    check_order("--target", target_names, opened.name_lists)
    held = target_width(source, targets) if source and not kind.classifies else None
    if held not in (None, len(target_names)):
        raise ExportError(
            f"With the head {kind} the members predict {len(target_names)} target(s), and the "
            f"data holds {held} in {listed(targets)}. Check --head, and name each in --target."
        )
    if of_targets:
        conversion = in_own_units(conversion, kind, of_targets.over_targets(target_names))
    if thresholds and not known and any(own.takes_float64 for own in conversion.originals):
        raise ExportError(
            "The members take float64, and a bundle rounds inputs to float32, a precision of 7 "
            "digits. With --gate, give --data too, to show that this doesn't change their answers."
        )
    rows = known.rows if known else None
    trial = try_members(conversion, kind, schema, rows, separate=way.name == "ensemble")

    described = {
        "method": way.name,
        "head": kind,
        "input_schema": schema,
        "targets": target_names,
        "classes": class_names,
        "noise_variance": labels.stated_noise(kind, noise, len(target_names)),
    }
    bundle = assemble(described, trial, known, thresholds)
    unused = unexplained(opened.unused, bool(of_features), bool(of_targets))
    if source and target_width(source, targets):
        scaling = of_features.over_inputs(schema) if of_features else None
        bundle = checked_on_labels(bundle, source, targets, unused, scaling)
    elif unused:
        raise unused_refusal(unused, "Or give labelled --data with --target, to show the fit.")
    return store.write(bundle, destination, trial.verify_saved)
