"""From a PNG or JPEG file to the values that members take, by the same steps as torchvision."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from demur.arrays import Array
from demur.bundle.schema import Picture
from demur.core.instances import as_png
from demur.inputs.picture_file import MAX_PIXELS, PictureError, PictureFile, opened

# Past this, a picture's channels are resized in turn: that is slower, in a quarter of the room.
_WHOLE_PIXELS = 2**24

_Size = tuple[int, int]  # width and height, as in Pillow


class Cost(NamedTuple):
    """Of decoding a picture."""

    pixels: int  # its own, or those that resizing it makes, if they are more
    memory: int  # the most bytes at any one time


def cost(file: bytes, picture: Picture, shape: tuple[int, ...]) -> Cost:
    """From the header alone."""
    with opened(file) as source:
        made = _pixels_made(source, picture, shape)
        plane_bytes = 1 if _is_large(source, made) and not source.is_deep else 4
        resizing = plane_bytes * (source.pixels + made)
        memory = source.decoded_bytes + max(source.decoder_bytes, resizing)
        return Cost(pixels=max(source.pixels, made), memory=memory)


def decode(file: bytes, picture: Picture, shape: tuple[int, ...]) -> Array:
    """`shape` is (channels, height, width)."""
    fitted = []
    with opened(file) as source:
        by_channel = _is_large(source, _pixels_made(source, picture, shape))
        for plane in source.planes(grey=shape[0] == 1, by_channel=by_channel):
            fitted.append(np.asarray(_fitted(plane, picture, shape)))
            plane.close()  # before the next is made
    top = np.float32(65535 if source.is_deep else 255)
    values = np.dstack(fitted).astype(np.float32).transpose(2, 0, 1).clip(0, top) / top
    values = np.broadcast_to(values, (shape[0], *values.shape[1:]))
    return scaled(_bordered(values, picture, shape), picture)


def scaled(values: Array, picture: Picture) -> Array:
    mean, std = _by_channel(picture)
    return np.asarray((values - mean) / std)


def brightnesses(rows: Array, picture: Picture, shape: tuple[int, ...]) -> Array:
    """Undoes the scaling of flat rows: (rows, channels, height, width), from 0 to 1."""
    mean, std = _by_channel(picture)
    values: Array = rows.astype(np.float32).reshape(-1, *shape) * std + mean
    return values


def thumbnail(values: Array, size: int) -> bytes:
    """A PNG file, from one picture's `brightnesses`."""
    levels = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
    image = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    return as_png(image.resize((size, size)))


def _is_large(source: PictureFile, pixels_made: int) -> bool:
    return source.pixels + pixels_made > _WHOLE_PIXELS


def _pixels_made(source: PictureFile, picture: Picture, shape: tuple[int, ...]) -> int:
    """By resizing, across and then down. A header may not tell which way up the picture goes."""
    counts = []
    for width, height in (source.size, source.size[::-1]):
        new_width, new_height = _resized_size((width, height), picture, shape)
        counts.append(new_width * (height + new_height))
    return max(counts)


def _resized_size(own: _Size, picture: Picture, shape: tuple[int, ...]) -> _Size:
    (width, height), size = own, (shape[2], shape[1])
    if picture.border:
        most_height, most_width = (picture.resize * 2)[:2]
        ratio = max(width / most_width, height / most_height)
        size = (max(round(width / ratio), 1), max(round(height / ratio), 1))
    elif len(picture.resize) == 2:
        size = (picture.resize[1], picture.resize[0])
    elif picture.resize:
        size = (picture.resize[0] * width // min(own), picture.resize[0] * height // min(own))
    if size[0] * size[1] > MAX_PIXELS:
        raise PictureError("is too long and thin to be resized")
    return size


def _fitted(image: Image.Image, picture: Picture, shape: tuple[int, ...]) -> Image.Image:
    """Resized, and cut to the middle. With a border, it may be smaller than the model's size."""
    size = _resized_size(image.size, picture, shape)
    width, height = min(shape[2], size[0]), min(shape[1], size[1])
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    resized = image.resize(size, Image.Resampling[picture.interpolation.upper()])
    return resized.crop((left, top, left + width, top + height))


def _bordered(values: Array, picture: Picture, shape: tuple[int, ...]) -> Array:
    """In the middle of the mean colour, rounded to a level of 255, as timm does it."""
    if values.shape == shape:
        return values
    colour = np.rint(255 * _by_channel(picture)[0]) / 255
    whole = np.broadcast_to(colour, shape).copy()
    _, height, width = values.shape
    top, left = (shape[1] - height) // 2, (shape[2] - width) // 2
    whole[:, top : top + height, left : left + width] = values
    return whole


def _by_channel(picture: Picture) -> Array:
    return np.array([picture.mean, picture.std], np.float32)[..., None, None]
