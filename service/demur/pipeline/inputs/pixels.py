"""From a PNG or JPEG file to the values that members take, by the same steps as torchvision."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from demur.arrays import Array
from demur.bundle.schema import Picture
from demur.errors import cause
from demur.pipeline.instances import as_png, upright

MAX_PIXELS = 50_000_000

_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels. Send a smaller one"
_DEEP_GREY = "I;16"
# By Pillow's name for a PNG's layout: one that reads the low bytes, and their bands for R, G and B.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2]),
    "LA;16B": ("RGBA", [1, 1, 1]),
}
_BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow's conversion to grey


class PictureError(Exception):
    """Its text follows the picture's name in a sentence."""


def pixel_count(file: bytes) -> int:
    """From the header alone."""
    with _opened(file) as image:
        return image.width * image.height


def decode(file: bytes, picture: Picture, shape: tuple[int, ...]) -> Array:
    """`shape` is (channels, height, width)."""
    with _opened(file) as image:
        planes = _planes(image, file, grey=shape[0] == 1)
        # Pillow's own conversion would turn nearly every 16-bit value white.
        top = np.float32(65535 if planes[0].mode == "F" else 255)
        fitted = [_fitted(upright(plane, image), picture, shape[2], shape[1]) for plane in planes]
        values = np.dstack([np.asarray(plane, np.float32) for plane in fitted]).transpose(2, 0, 1)
    values = np.broadcast_to(values.clip(0, top) / top, (shape[0], *values.shape[1:]))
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


@contextlib.contextmanager
def _opened(file: bytes) -> Iterator[ImageFile]:
    try:
        with Image.open(io.BytesIO(file), formats=("PNG", "JPEG")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PictureError(_TOO_LARGE)
            yield image
    except PictureError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise PictureError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise PictureError("is no PNG or JPEG file") from None
    except Exception as error:  # a damaged file raises errors of many kinds
        raise PictureError(f"is damaged or cut short: {cause(error).rstrip('.')}") from None


def _planes(opened: ImageFile, file: bytes, grey: bool) -> list[Image.Image]:
    """One opaque picture, or at 16 bits one for each channel."""
    image: Image.Image = opened
    if image.mode == "CMYK":
        raise PictureError("is in CMYK, whose colours depend on a printer. Save it as RGB")
    if image.format == "PNG" and getattr(image, "is_animated", False):
        raise PictureError("is an animation. Send one of its frames")
    layout = str(opened.tile[0].args) if image.format == "PNG" and opened.tile else ""
    if image.has_transparency_data:
        if image.mode == _DEEP_GREY or np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
            raise PictureError("has transparent pixels. Put it on the background used in training")
        image = image.convert("RGBA")
    if layout in _LOW_BYTES:
        return _deep_planes(image, file, layout, grey)
    return [image.convert("F" if image.mode == _DEEP_GREY else "L" if grey else "RGB")]


def _deep_planes(image: Image.Image, file: bytes, layout: str, grey: bool) -> list[Image.Image]:
    """Pillow keeps only the high byte of these values, so a second reading takes the low one."""
    other_layout, bands = _LOW_BYTES[layout]
    with Image.open(io.BytesIO(file), formats=("PNG",)) as again:
        again.tile = [again.tile[0]._replace(args=other_layout)]
        low = np.asarray(again)[..., bands]
    values = np.float32(256) * np.asarray(image)[..., :3] + low
    if grey:
        values = values @ _BRIGHTNESS
    return [Image.fromarray(plane) for plane in np.atleast_3d(values).transpose(2, 0, 1)]


def _fitted(image: Image.Image, picture: Picture, width: int, height: int) -> Image.Image:
    """Resized, and cut to the middle. With a border, it may be smaller than the model's size."""
    size = (width, height)
    if picture.border:
        most_height, most_width = (picture.resize * 2)[:2]
        ratio = max(image.width / most_width, image.height / most_height)
        size = (max(round(image.width / ratio), 1), max(round(image.height / ratio), 1))
    elif len(picture.resize) == 2:
        size = (picture.resize[1], picture.resize[0])
    elif picture.resize:
        short = min(image.size)
        size = (picture.resize[0] * image.width // short, picture.resize[0] * image.height // short)
    if size[0] * size[1] > MAX_PIXELS:
        raise PictureError("is too long and thin to be resized")
    width, height = min(width, size[0]), min(height, size[1])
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
