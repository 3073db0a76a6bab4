"""From a picture's file to the values that members take, by the same steps as torchvision."""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from PIL import Image

from demur.arrays import Array
from demur.bundle.schema import Picture
from demur.core.instances import as_png
from demur.dicom.forms import is_dicom
from demur.inputs.dicom_file import DicomFile, opened_dicom
from demur.inputs.picture_file import DEEP_WHITE, MAX_PIXELS, PictureError, PictureFile, opened

# Past this, a picture's channels are resized in turn: that is slower, in a quarter of the room.
_WHOLE_PIXELS = 2**24

_Size = tuple[int, int]  # width and height, as in Pillow
_Opened = PictureFile | DicomFile


class DecodingCost(NamedTuple):
    """What it takes to decode one picture."""

    pixels: int  # its own, or those that resizing it makes, if they are more
    memory: int  # the most bytes at any one time


def cost(file: bytes, picture: Picture, shape: tuple[int, ...]) -> DecodingCost:
    """Works out from the header alone what decoding the file will take."""
    with _opened(file, picture) as source:
        resized = _pixels_made(source, picture, shape)
        plane_bytes = 1 if _is_large(source, resized) and not source.is_deep else 4
        resizing = plane_bytes * (source.pixels + resized)
        memory = source.decoded_bytes + max(source.decoder_bytes, resizing)
        return DecodingCost(pixels=max(source.pixels, resized), memory=memory)


def decode(file: bytes, picture: Picture, shape: tuple[int, ...]) -> Array:
    """Returns a picture in the `shape` (channels, height, width), for `for_members` to scale.

    It is 8-bit levels. A file with 16 bits has finer steps than those, so it comes back scaled.
    """
    planes = []
    with _opened(file, picture) as source:
        by_channel = _is_large(source, _pixels_made(source, picture, shape))
        for plane in source.planes(grey=shape[0] == 1, by_channel=by_channel):
            planes.append(np.asarray(_fitted(plane, picture, shape)))
            plane.close()  # before the next is made
    levels = np.dstack(planes).transpose(2, 0, 1)
    if levels.shape == shape and not source.is_deep:
        return levels
    levels = np.broadcast_to(levels, (shape[0], *levels.shape[1:]))
    # The border is the mean colour, rounded to a level of 255, as timm makes it.
    border = np.rint(255 * _by_channel(picture)[0]).clip(0, 255)
    if not source.is_deep:
        return _bordered(levels, border.astype(np.uint8), shape)
    brightness = levels.astype(np.float32).clip(0, DEEP_WHITE) / DEEP_WHITE
    return scaled(_bordered(brightness, border / 255, shape), picture)


def for_members(pictures: Array, picture: Picture) -> Array:
    """Returns the float32 values that members take, from pictures as `decode` gives them."""
    if pictures.dtype != np.uint8:
        return np.ascontiguousarray(pictures, np.float32)
    mean, std = _by_channel(picture)
    values = brightness_of(pictures)
    values -= mean
    values /= std
    return values


def brightness_of(levels: Array) -> Array:
    """Turns 8-bit levels into new float32 values from 0 to 1."""
    values = levels.astype(np.float32, "C")
    values /= np.float32(255)
    return values


def scaled(brightness: Array, picture: Picture) -> Array:
    """Turns values from 0 to 1 into those that members take."""
    mean, std = _by_channel(picture)
    return np.asarray((brightness - mean) / std)


def unscaled(values: Array, picture: Picture) -> Array:
    """Turns the values that members take back into those from 0 to 1."""
    mean, std = _by_channel(picture)
    return np.asarray(values * std + mean)


def thumbnail(values: Array, size: int) -> bytes:
    """Returns a small PNG file of one picture, whose values go from 0 to 1."""
    levels = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
    image = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    return as_png(image.resize((size, size)))


def _opened(file: bytes, picture: Picture) -> AbstractContextManager[_Opened]:
    return opened_dicom(file, picture) if is_dicom(file) else opened(file)


def _is_large(source: _Opened, pixels_made: int) -> bool:
    return source.pixels + pixels_made > _WHOLE_PIXELS


def _pixels_made(source: _Opened, picture: Picture, shape: tuple[int, ...]) -> int:
    """Counts the pixels that resizing makes, for the picture either way up."""
    counts = []
    for width, height in (source.size, source.size[::-1]):
        new_width, new_height = _resized_size((width, height), picture, shape)
        counts.append(new_width * (height + new_height))
    return max(counts)


def _resized_size(original: _Size, picture: Picture, shape: tuple[int, ...]) -> _Size:
    width, height = original
    size = (shape[2], shape[1])
    if picture.border:
        most_height, most_width = (picture.resize * 2)[:2]
        ratio = max(width / most_width, height / most_height)
        size = (max(round(width / ratio), 1), max(round(height / ratio), 1))
    elif len(picture.resize) == 2:
        size = (picture.resize[1], picture.resize[0])
    elif picture.resize:
        shorter = min(original)
        size = (picture.resize[0] * width // shorter, picture.resize[0] * height // shorter)
    if size[0] * size[1] > MAX_PIXELS:
        raise PictureError("is too long and thin to be resized")
    return size


def _fitted(image: Image.Image, picture: Picture, shape: tuple[int, ...]) -> Image.Image:
    """Resizes a picture and cuts out its middle. One that gets a border may end up smaller."""
    size = _resized_size(image.size, picture, shape)
    width, height = min(shape[2], size[0]), min(shape[1], size[1])
    rounded = math.floor if picture.crop_rounds_down else round
    left, top = rounded((size[0] - width) / 2), rounded((size[1] - height) / 2)
    resized = image.resize(size, Image.Resampling[picture.interpolation.upper()])
    return resized.crop((left, top, left + width, top + height))


def _bordered(values: Array, colour: Array, shape: tuple[int, ...]) -> Array:
    """Puts a picture that is smaller than the `shape` in the middle of a border."""
    if values.shape == shape:
        return values
    whole = np.broadcast_to(colour, shape).copy()
    _, height, width = values.shape
    top, left = (shape[1] - height) // 2, (shape[2] - width) // 2
    whole[:, top : top + height, left : left + width] = values
    return whole


def _by_channel(picture: Picture) -> Array:
    return np.array([picture.mean, picture.std], np.float32)[..., None, None]
