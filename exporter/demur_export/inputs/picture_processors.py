"""Works out how a Hugging Face folder's own processor prepares a picture.

Each of transformers' processors reads its settings in a way of its own. So the processor is run on
a few pictures, and Demur takes the steps that give the same values, if it has any that do.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from PIL import Image

from demur.arrays import Array
from demur.bundle.schema import Interpolation, Picture
from demur.core.instances import as_png
from demur.errors import ExportError, cause
from demur.inputs import pixels
from demur_export.members.model_folder import ModelFolder
from demur_export.members.opening import require_transformers

OWN_STEPS = "give the steps yourself, with `image=`, `pixel_mean=` and `pixel_std=`"

_SETTINGS_FILES = ("preprocessor_config.json", "processor_config.json")
# Wide and tall, large and small, and with odd margins, which processors round in different ways.
_TRIAL_SIZES = ((97, 61), (333, 601), (640, 427), (210, 23), (50, 53), (75, 50))
_LEVIT_CROP = 224 / 256
_TOLERANCE = 0.1  # of one level in 255
_DIGITS = 6

_Process = Callable[[Image.Image], Array]


class Preprocessing(NamedTuple):
    """How a file becomes a member's input."""

    shape: tuple[int, ...]
    picture: Picture


def shared_preprocessing(folders: Sequence[ModelFolder]) -> Preprocessing:
    """Returns the steps of every folder's processor, and refuses folders that differ in them."""
    first, *others = folders
    shared = _preprocessing_of(first)
    for folder in others:
        if (own := _preprocessing_of(folder)) != shared:
            raise ExportError(
                f"{folder.label} prepares a picture in another way than {first.label}: "
                f"{_difference(own, shared)}. All members get the same values, so train them "
                "behind one processor."
            )
    return shared


def _difference(own: Preprocessing, other: Preprocessing) -> str:
    ours = {"shape": own.shape, **own.picture.model_dump()}
    theirs = {"shape": other.shape, **other.picture.model_dump()}
    name = next(name for name in ours if ours[name] != theirs[name])
    return f"its {name} is {ours[name]}, and not {theirs[name]}"


def _preprocessing_of(folder: ModelFolder) -> Preprocessing:
    if not any((folder.path / name).is_file() for name in _SETTINGS_FILES):
        raise ExportError(
            f"{folder.label} has no {_SETTINGS_FILES[0]}, which says how a picture is prepared. "
            f"Save the image processor there too, or {OWN_STEPS}."
        )
    processor = _load_processor(folder)
    mode = "L" if folder.config.get("num_channels") == 1 else "RGB"

    def process(image: Image.Image) -> Array:
        try:
            return np.asarray(processor(image)["pixel_values"][0], np.float64)
        except Exception as error:
            raise ExportError(
                f"The processor of {folder.label} fails on a picture: {cause(error).rstrip('.')}."
            ) from error

    random = np.random.default_rng(0)
    noises = (random.integers(256, size=(*size, 3), dtype=np.uint8) for size in _TRIAL_SIZES)
    trials = [Image.fromarray(noise).convert(mode) for noise in noises]
    wanted = list(map(process, trials))
    if all(values.shape == wanted[0].shape for values in wanted):
        for candidate in _candidates(processor, process, trials[0]):
            pairs = zip(trials, wanted, strict=True)
            if all(_gives(candidate, trial, values) for trial, values in pairs):
                return candidate
    raise ExportError(
        f"Demur can't reproduce what the processor of {folder.label} does to a picture. It can "
        "resize, cut out the middle to one size, rescale and normalise, but not pad or swap "
        "channels. Train behind those steps alone, or put the others inside a PyTorch module."
    )


def _load_processor(folder: ModelFolder) -> Any:
    """Loads the form of the processor that works with Pillow, as serving does."""
    require_transformers()
    import transformers

    from demur_export.members.pytorch.isolation import isolated

    try:
        with isolated():
            return transformers.AutoImageProcessor.from_pretrained(
                folder.path.resolve(), local_files_only=True, trust_remote_code=False, backend="pil"
            )
    except Exception as error:
        raise ExportError(
            f"transformers can't load the image processor of {folder.label}: "
            f"{cause(error, 200).rstrip('.')}. Save it again with save_pretrained."
        ) from error


def _candidates(processor: Any, process: _Process, trial: Image.Image) -> Iterator[Preprocessing]:
    """Yields the steps that the processor's settings may mean."""
    black, white = (process(Image.new(trial.mode, trial.size, name)) for name in ("black", "white"))
    if black.ndim != 3 or len(black) != len(trial.getbands()) or not (white > black).all():
        return
    size = getattr(processor, "size", None) or {}
    if size.get("longest_edge"):  # which only a longer picture than any trial might show
        return
    std = 1 / (white - black)[:, 0, 0]
    mean = -black[:, 0, 0] * std
    for resize in _resizings(size, getattr(processor, "crop_pct", None), black.shape):
        for interpolation in get_args(Interpolation):
            picture = Picture(
                resize=resize,
                interpolation=interpolation,
                mean=_rounded(mean),
                std=_rounded(std),
                crop_rounds_down=bool(resize),
            )
            yield Preprocessing(black.shape, picture)


def _resizings(size: Any, crop_pct: float | None, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Lists the sizes to which a picture may be resized, from no crop at all."""
    given = [size.get(name) for name in ("shortest_edge", "height", "width")]
    sides = [side for side in given if side]
    shares = dict.fromkeys([1, crop_pct or _LEVIT_CROP])
    resizings = [tuple(int(side / share) for side in sides) for share in shares]
    resizings += [resize[:1] for resize in resizings]
    return [(), *(resize for resize in resizings if min(resize, default=0) >= min(shape[1:]))]


def _rounded(values: Array) -> tuple[float, ...]:
    """Drops the noise of float32, so that 0.485 is stored as that."""
    return tuple(float(f"{value:.{_DIGITS}g}") + 0.0 for value in values)


def _gives(candidate: Preprocessing, trial: Image.Image, wanted: Array) -> bool:
    picture = candidate.picture
    levels = pixels.decode(as_png(trial), picture, candidate.shape)
    return bool(np.abs(255 * pixels.unscaled(wanted, picture) - levels).max() < _TOLERANCE)
