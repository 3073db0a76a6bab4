"""Plans the export of members that take pictures, from the options that say how one is fitted."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from demur.bundle.schema import Input, Interpolation, Picture, Schema, Windowing, WindowRule
from demur.errors import ExportError, listed, quoted
from demur.files.options import numbers
from demur.files.sources import Source
from demur_export.conversion.input_steps import with_channels_first
from demur_export.inputs.encoded import EncodedRows
from demur_export.inputs.family import DataOptions, InputPlan, plan_with_rows
from demur_export.inputs.picture_processors import OWN_STEPS, Preprocessing, shared_preprocessing
from demur_export.members.member import InputHint
from demur_export.members.model_folder import ModelFolder
from demur_export.members.opening import OpenedMembers, model_folders
from demur_export.schema.inputs import as_text, own_inputs

DEFAULT_NAME = "image"  # of the input, unless `features=` names its column

_SIZE = re.compile(r"([1-9]\d*)(?:[x×,]([1-9]\d*))?")  # noqa: RUF001
_LONGEST_SIDE = 2048
_CROP_MODES = ("center", "squash", "border")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PictureOptions:
    """The options of `export` that concern pictures, as they were given."""

    image: Any
    resize: Any
    crop_mode: str | None
    interpolation: str | None
    mean: Any
    std: Any
    grey: bool
    window: Any
    allow_burned_in: bool

    @property
    def has_steps(self) -> bool:
        """Whether any step of preprocessing is given, beside the size."""
        steps = (self.resize, self.crop_mode, self.interpolation, self.mean, self.std)
        return self.grey or any(step is not None for step in steps)


class Pictures(EncodedRows):
    """Rows that are picture files."""

    def __init__(self, given: PictureOptions, columns: Sequence[str], steps: Preprocessing) -> None:
        super().__init__(_picture_schema(given, columns, steps))
        self._crop_mode = given.crop_mode

    @classmethod
    def asked_for(
        cls, given: PictureOptions, columns: Sequence[str], members: Sequence[object]
    ) -> "Pictures | None":
        """Returns the family, if `image=` or the members' Hugging Face folders call for it."""
        folders = [folder for folder in model_folders(members).values() if not folder.takes_text]
        if folders:
            return cls(given, columns, _steps_of_folders(given, folders, len(members)))
        if given.image is not None:
            return cls(given, columns, _given_steps(given))
        if given.crop_mode:
            raise ExportError("`crop_mode=` needs `image=`.")
        if given.has_steps:
            raise ExportError(
                "`resize=`, `interpolation=`, `pixel_mean=`, `pixel_std=` and `grey=True` need "
                "`image=`."
            )
        if given.window is not None or given.allow_burned_in:
            raise ExportError("`window=` and `allow_burned_in=True` need `image=`.")
        return None

    def fitted(self, opened: OpenedMembers) -> Schema:
        """Completes the schema with what the members say of how a picture is fitted."""
        return with_crop_mode(self.schema, self._crop_mode, opened.picture_settings)

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        if asked.shapes:
            raise ExportError("`image=` gives the input's shape, so leave out `input_shape=`.")
        if len(asked.features) > 1:
            raise ExportError(
                "The members take only a picture, so `features=` names only the column of paths."
            )
        members = []
        for member in opened.members:
            (hint,) = own_inputs(member, self.schema.names)
            require_picture_input(member.label, hint, self.schema.inputs[0].shape)
            members.append(with_channels_first(member, hint))
        return plan_with_rows(members, [self.fitted(opened)], source, asked)


def _picture_schema(given: PictureOptions, columns: Sequence[str], steps: Preprocessing) -> Schema:
    of_dicom = {
        "window": _windowing(given.window, channels=steps.shape[0]),
        "allow_burned_in": bool(given.allow_burned_in),
    }
    name = columns[0] if len(columns) == 1 else DEFAULT_NAME
    item = Input(name=name, dtype="float32", shape=steps.shape)
    return Schema(inputs=(item,), image=steps.picture.model_copy(update=of_dicom))


def _steps_of_folders(
    given: PictureOptions, folders: Sequence[ModelFolder], member_count: int
) -> Preprocessing:
    """Takes the folders' own steps, unless the options give every step in their place."""
    if not any(option is None for option in (given.image, given.mean, given.std)):
        return _given_steps(given)
    if len(folders) < member_count:
        raise ExportError(
            "Only some members are Hugging Face folders, whose processor may not be the others'. "
            f"If all take the same values, {OWN_STEPS}."
        )
    steps = shared_preprocessing(folders)
    size = steps.shape[1:]
    if given.image is not None:
        size = _height_and_width(_sides(given.image, "`image=`"))
    if given.has_steps or size != steps.shape[1:]:
        raise ExportError(
            f"{folders[0].label} has a processor of its own, so leave out the options that "
            f"prepare a picture. If training didn't use it, {OWN_STEPS}."
        )
    return steps


def _given_steps(given: PictureOptions) -> Preprocessing:
    size = _height_and_width(_sides(given.image, "`image=`"))
    channels = 1 if given.grey else 3
    resized = () if given.resize is None else _sides(given.resize, "`resize=`")
    if any(before < after for before, after in zip(_height_and_width(resized), size, strict=False)):
        raise ExportError("`image=` is cut from the middle of `resize=`, which can't be smaller.")
    method = "bilinear" if given.interpolation is None else str(given.interpolation).lower()
    if method not in get_args(Interpolation):
        raise ExportError(
            f"`interpolation=` is {quoted(given.interpolation)}. "
            f"Give {listed(get_args(Interpolation))}."
        )
    picture = Picture.model_validate(
        {
            "resize": resized,
            "interpolation": method,
            "mean": _by_channel(given.mean, "`pixel_mean=`", channels, default=0.0, positive=False),
            "std": _by_channel(given.std, "`pixel_std=`", channels, default=1.0, positive=True),
        }
    )
    if not all(0 <= value <= 1 for value in picture.mean):
        raise ExportError(
            f"`pixel_mean=` is {quoted(given.mean)}, and a picture's values run from 0 to 1. "
            "Divide it and `pixel_std=` by 255."
        )
    return Preprocessing((channels, *size), picture)


def _windowing(given: Any, channels: int) -> Windowing:
    if given is None:
        return "own"
    rules: tuple[WindowRule, ...] = get_args(WindowRule)
    if isinstance(given, str) and given in rules:
        return rules[rules.index(given)]
    try:
        values = numbers(given, "`window=`", ExportError)
    except ExportError:
        values = []
    centres, widths = values[::2], values[1::2]
    is_finite = all(map(math.isfinite, values))
    if len(values) not in (2, 2 * channels) or not is_finite or min(widths) <= 0:
        raise ExportError(
            f"`window=` is {quoted(given)}. Give a centre and a width above 0, as in 40,400, or "
            f"such a pair for each of the {channels} channel(s), or one of {listed(rules)}."
        )
    return tuple(zip(centres, widths, strict=True))


def with_crop_mode(schema: Schema, given: str | None, attached: Mapping[str, Any]) -> Schema:
    """Sets the crop mode, by timm's names.

    Where none is `given`, the one `attached` to a member counts, if the resizing is timm's too.
    """
    picture = schema.image
    _, height, _ = schema.inputs[0].shape
    assert picture
    as_in_timm = picture.resize == (int(height / (attached.get("crop_pct") or 1)),)
    mode = given or (attached.get("crop_mode") if as_in_timm else None) or "center"
    if mode not in _CROP_MODES:
        raise ExportError(f"`crop_mode=` is {quoted(mode)}. Give {listed(_CROP_MODES)}.")
    if mode == "center":
        return schema
    if not given:
        log.info("Pictures are fitted by the members' own crop_mode, %s.", mode)
    sides = _height_and_width(picture.resize) or schema.inputs[0].shape[1:]
    fitted = picture.model_copy(update={"resize": sides, "border": mode == "border"})
    return Schema(inputs=schema.inputs, image=fitted)


def require_picture_input(label: str, own: InputHint, shape: tuple[int, ...]) -> None:
    """Refuses a member whose `own` input can't take pictures of this shape."""
    hint = own.with_channels_first()
    if hint.shape not in (None, shape) or hint.dtype == "int64":
        raise ExportError(
            f"{label} takes {hint.dtype} of shape {list(hint.shape or shape)}, and a picture "
            f"becomes float32 of shape {list(shape)}: channels, height and width. Check `image=` "
            "and `grey=True`, or convert it inside the member."
        )


def _height_and_width(sides: tuple[int, ...]) -> tuple[int, ...]:
    return (sides[0], sides[0]) if len(sides) == 1 else sides


def _sides(given: Any, option: str) -> tuple[int, ...]:
    match = _SIZE.fullmatch(as_text(given).replace(" ", "").lower())
    sides = tuple(map(int, filter(None, match.groups()))) if match else ()
    if not sides or max(sides) > _LONGEST_SIDE:
        raise ExportError(
            f"{option} is {quoted(given)}. Give a height and a width of up to {_LONGEST_SIDE} "
            "pixels, as in 224x224."
        )
    return sides


def _by_channel(
    given: Any, option: str, channels: int, *, default: float, positive: bool
) -> list[float]:
    try:
        values = numbers(given, option, ExportError) or [default]
    except ExportError:
        values = []
    lowest = 0.0 if positive else -math.inf
    if len(values) not in (1, channels) or not all(lowest < value < math.inf for value in values):
        wanted = "a number above 0" if positive else "a number"
        raise ExportError(
            f"{option} is {quoted(given)}. Give {wanted}, or one for each of the {channels} "
            "channel(s)."
        )
    return values * (channels // len(values))
