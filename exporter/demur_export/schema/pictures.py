"""Reads --image and the options that go with it."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from demur.bundle.schema import Input, Interpolation, Picture, Schema
from demur.errors import ExportError, listed, quoted
from demur.files.options import numbers
from demur_export.members.member import Member
from demur_export.schema.inputs import own_inputs
from demur_export.schema.shapes import StatedInput, as_text

_SIZE = re.compile(r"([1-9]\d*)(?:[x×,]([1-9]\d*))?")  # noqa: RUF001
_LONGEST_SIDE = 2048
_CROP_MODES = ("center", "squash", "border")

log = logging.getLogger(__name__)


def picture_schema(
    image: Any,
    resize: Any,
    interpolation: str | None,
    mean: Any,
    std: Any,
    grey: bool,
    columns: Sequence[str],
) -> Schema | None:
    if image is None:
        if grey or any(it is not None for it in (resize, interpolation, mean, std)):
            raise ExportError(
                "--resize, --interpolation, --pixel-mean, --pixel-std and --grey need --image."
            )
        return None
    if len(columns) > 1:
        raise ExportError("With --image, --features names only the column of paths.")
    size, channels = (_sides(image, "--image") * 2)[:2], 1 if grey else 3
    first = () if resize is None else _sides(resize, "--resize")
    if any(before < after for before, after in zip(first * 2, size, strict=False)):
        raise ExportError("--image is cut from the middle of --resize, which can't be smaller.")
    method = "bilinear" if interpolation is None else str(interpolation).lower()
    if method not in get_args(Interpolation):
        raise ExportError(
            f"--interpolation is {quoted(interpolation)}. Give {listed(get_args(Interpolation))}."
        )
    picture = Picture.model_validate(
        {
            "resize": first,
            "interpolation": method,
            "mean": _by_channel(mean, "--pixel-mean", channels, 0.0, -math.inf),
            "std": _by_channel(std, "--pixel-std", channels, 1.0, 0.0),
        }
    )
    if not all(0 <= it <= 1 for it in picture.mean):
        raise ExportError(
            f"--pixel-mean is {quoted(mean)}, and a picture's values run from 0 to 1. Divide it "
            "and --pixel-std by 255."
        )
    item = Input(name=columns[0] if columns else "image", dtype="float32", shape=(channels, *size))
    return Schema(inputs=(item,), image=picture)


def with_crop_mode(schema: Schema, given: str | None, attached: Mapping[str, Any]) -> Schema:
    """By timm's names. Where none is `given`, a member's own counts, if --resize is timm's too."""
    picture, (_, height, _) = schema.image, schema.inputs[0].shape
    assert picture
    as_in_timm = picture.resize == (int(height / (attached.get("crop_pct") or 1)),)
    mode = given or (attached.get("crop_mode") if as_in_timm else None) or "center"
    if mode not in _CROP_MODES:
        raise ExportError(f"--crop-mode is {quoted(mode)}. Give {listed(_CROP_MODES)}.")
    if mode == "center":
        return schema
    if not given:
        log.info("Pictures are fitted by the members' own crop_mode, %s.", mode)
    sides = (picture.resize * 2)[:2] or schema.inputs[0].shape[1:]
    fitted = picture.model_copy(update={"resize": sides, "border": mode == "border"})
    return Schema(inputs=schema.inputs, image=fitted)


def require_fit(members: Sequence[Member], schema: Schema, stated: Sequence[StatedInput]) -> None:
    if stated:
        raise ExportError("--image gives the input's shape, so leave out --input-shape.")
    shape = schema.inputs[0].shape
    for member in members:
        (hint,) = own_inputs(member, schema.names)
        if hint.shape not in (None, shape) or hint.dtype == "int64":
            raise ExportError(
                f"{member.label} takes {hint.dtype} of shape {list(hint.shape or shape)}, and a "
                f"picture becomes float32 of shape {list(shape)}: channels, height and width. "
                "Check --image and --grey, or convert it inside the member."
            )


def _sides(given: Any, flag: str) -> tuple[int, ...]:
    match = _SIZE.fullmatch(as_text(given).replace(" ", "").lower())
    sides = tuple(map(int, filter(None, match.groups()))) if match else ()
    if not sides or max(sides) > _LONGEST_SIDE:
        raise ExportError(
            f"{flag} is {quoted(given)}. Give a height and a width of up to {_LONGEST_SIDE} "
            "pixels, as in 224x224."
        )
    return sides


def _by_channel(given: Any, flag: str, channels: int, usual: float, above: float) -> list[float]:
    try:
        values = numbers(given, flag, ExportError) or [usual]
    except ExportError:
        values = []
    if len(values) not in (1, channels) or not all(above < it < math.inf for it in values):
        raise ExportError(
            f"{flag} is {quoted(given)}. Give a number{' above 0' * (not above)}, or one for each "
            f"of the {channels} channel(s)."
        )
    return values * (channels // len(values))
