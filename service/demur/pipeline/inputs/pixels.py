"""From a PNG or JPEG file to the values that members take, by the same steps as torchvision."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from demur.arrays import Array
from demur.bundle.schema import Picture
from demur.errors import cause
from demur.pipeline.instances import as_png

MAX_PIXELS = 50_000_000

_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels. Send a smaller one"
_DEEP_GREY = "I;16"


class PictureError(Exception):
    """Its text follows the picture's name in a sentence."""


def pixel_count(file: bytes) -> int:
    """From the header alone."""
    with _opened(file) as image:
        return image.width * image.height


def decode(file: bytes, picture: Picture, shape: tuple[int, ...]) -> Array:
    """`shape` is (channels, height, width)."""
    with _opened(file) as image:
        image = _fitted(_plain(image, shape[0] == 1), picture, shape[2], shape[1])
        # Pillow's own conversion would turn nearly every 16-bit value white.
        top = np.float32(65535 if image.mode == "F" else 255)
        values = np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)
    return scaled(np.broadcast_to(values.clip(0, top) / top, shape), picture)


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
def _opened(file: bytes) -> Iterator[Image.Image]:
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


def _plain(image: Image.Image, grey: bool) -> Image.Image:
    """Upright and opaque."""
    if image.mode == "CMYK":
        raise PictureError("is in CMYK, whose colours depend on a printer. Save it as RGB")
    if image.format == "PNG" and getattr(image, "is_animated", False):
        raise PictureError("is an animation. Send one of its frames")
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        if image.mode == _DEEP_GREY or np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
            raise PictureError("has transparent pixels. Put it on the background used in training")
        image = image.convert("RGBA")
    return image.convert("F" if image.mode == _DEEP_GREY else "L" if grey else "RGB")


def _fitted(image: Image.Image, picture: Picture, width: int, height: int) -> Image.Image:
    size = (width, height)
    if len(picture.resize) == 2:
        size = (picture.resize[1], picture.resize[0])
    elif picture.resize:
        short = min(image.size)
        size = (picture.resize[0] * image.width // short, picture.resize[0] * image.height // short)
    if size[0] * size[1] > MAX_PIXELS:
        raise PictureError("is too long and thin to be resized")
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    resized = image.resize(size, Image.Resampling[picture.interpolation.upper()])
    return resized.crop((left, top, left + width, top + height))


def _by_channel(picture: Picture) -> Array:
    return np.array([picture.mean, picture.std], np.float32)[..., None, None]
