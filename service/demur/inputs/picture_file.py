"""A PNG or JPEG file: what its header says, and its pixels, upright and opaque.

Pillow holds a whole decoded picture. All else is done to a strip at a time, so that there is no
second copy, and no call keeps the interpreter for long.
"""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from demur.core.instances import turn_of
from demur.errors import cause

MAX_PIXELS = 50_000_000
MAX_SIDE = 100_000  # resizing takes up to 50 bytes for each pixel along a side
STRIP_PIXELS = 2**19
DEEP_WHITE = np.float32(65535)
BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow's conversion to grey

_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels. Send a smaller one"
_MAX_SCANS = 50  # each is a pass over a whole JPEG, in a few bytes. Encoders write about ten.
_MAX_METADATA = 2000  # chunks or segments that hold no pixels. Pillow keeps each as objects.
_DEEP_GREY = "I;16"
_GREY_MODES = ("1", "L", "LA")
_BYTES_BY_MODE = {"1": 1, "L": 1, "P": 1, _DEEP_GREY: 2}  # Pillow gives any other pixel four
# By Pillow's name for a PNG's layout: one that reads the low bytes, and their bands for R, G and B.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2]),
    "LA;16B": ("RGBA", [1, 1, 1]),
}
_TURN = Image.Transpose
_ROWS_BECOME_COLUMNS = (_TURN.TRANSPOSE, _TURN.TRANSVERSE, _TURN.ROTATE_90, _TURN.ROTATE_270)
_TOP_COMES_LAST = (_TURN.FLIP_TOP_BOTTOM, _TURN.ROTATE_180, _TURN.TRANSVERSE, _TURN.ROTATE_270)
_PNG_START = b"\x89PNG\r\n\x1a\n"
_JPEG_START = b"\xff\xd8"
_COMPRESSED_METADATA = (b"iCCP", b"zTXt", b"iTXt")
_JPEG_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_START_OF_SCAN = b"\xff\xda"
_END_OF_JPEG = b"\xff\xd9"

_Box = tuple[int, int, int, int]  # left, top, right and bottom, as Pillow takes them
_ReadStrip = Callable[[_Box], Image.Image]


class PictureError(Exception):
    """A picture can't be used. The text follows the picture's name in a sentence."""


@contextlib.contextmanager
def opened(file: bytes) -> Iterator["PictureFile"]:
    """Opens a file, reading only its header. Any failure in the block becomes a PictureError."""
    if sum(1 for _ in islice(_metadata_kinds(file), _MAX_METADATA + 1)) > _MAX_METADATA:
        raise PictureError(f"has more than {_MAX_METADATA:,} pieces of metadata. Save it without")
    try:
        # Pillow's own `with` would leave the pixels in memory.
        with contextlib.closing(Image.open(io.BytesIO(file), formats=("PNG", "JPEG"))) as image:
            yield PictureFile(file, image)
    except PictureError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise PictureError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise PictureError("is no PNG, JPEG or DICOM file") from None
    except Exception as error:  # a damaged file raises errors of many kinds
        raise PictureError(f"is damaged or cut short: {cause(error).rstrip('.')}") from None


class PictureFile:
    """An opened picture that is within the limits, and whose pixels are yet to be decoded."""

    def __init__(self, file: bytes, image: ImageFile) -> None:
        self._file = file
        self._image = image
        self.size = image.size
        self.pixels = image.width * image.height
        require_size_within_limits(self.size)
        if image.mode == "CMYK":
            raise PictureError("is in CMYK, whose colours depend on a printer. Save it as RGB")
        is_png = image.format == "PNG"
        if is_png and getattr(image, "is_animated", False):
            raise PictureError("is an animation. Send one of its frames")
        self._scans = 1 if is_png else _count_scans(file)
        self._low_bytes = _LOW_BYTES.get(str(image.tile[0].args)) if is_png and image.tile else None
        self.is_deep = image.mode == _DEEP_GREY or self._low_bytes is not None

    @property
    def decoded_bytes(self) -> int:
        """The memory that the decoded pixels will take."""
        readings = 2 if self._low_bytes else 1
        return readings * self.pixels * _BYTES_BY_MODE.get(self._image.mode, 4)

    @property
    def decoder_bytes(self) -> int:
        """The further memory that decoding takes: two bytes a sample for a multi-scan JPEG."""
        image = self._image
        if not isinstance(image, JpegImageFile):
            return 0
        if self._scans == 1 and not image.info.get("progressive"):
            return 0
        samples = [across * down for _, across, down, _ in image.layer]
        return 2 * self.pixels * sum(samples) // max(samples)

    def planes(self, grey: bool, by_channel: bool) -> Iterator[Image.Image]:
        """Decodes the picture, and yields it whole or a channel at a time.

        Colour in 16 bits always comes by channel.
        """
        image = self._image
        if image.has_transparency_data and not self._is_opaque():
            raise PictureError("has transparent pixels. Put it on the background used in training")
        image.load()  # a PNG's EXIF data may follow its pixels
        if self._low_bytes:
            yield from self._deep_planes(grey, *self._low_bytes)
            return
        mode = "RGB"
        if image.mode == _DEEP_GREY:
            mode = "F"  # Pillow's own conversion would turn nearly every 16-bit value white
        elif grey or image.mode in _GREY_MODES:
            mode = "L"

        def channel(name: str, box: _Box) -> Image.Image:
            return self._strip(mode, box).getchannel(name)

        if mode == "RGB" and by_channel:
            for name in "RGB":
                yield self._upright("L", partial(channel, name))
        elif image.mode == mode and turn_of(image) is None:
            yield image
        else:
            yield self._upright(mode, partial(self._strip, mode))

    def _deep_planes(self, grey: bool, layout: str, bands: list[int]) -> Iterator[Image.Image]:
        """Yields the channels of a 16-bit PNG as floats.

        Pillow keeps only the high byte of these values, so a second reading takes the low.
        """
        with contextlib.closing(Image.open(io.BytesIO(self._file), formats=("PNG",))) as again:
            again.tile = [again.tile[0]._replace(args=layout)]

            def channel(index: int, box: _Box) -> Image.Image:
                high, low = np.asarray(self._image.crop(box)), np.asarray(again.crop(box))
                if grey:
                    values = np.float32(256) * high[..., :3] + low[..., bands]
                    return Image.fromarray(values @ BRIGHTNESS)
                return Image.fromarray(np.float32(256) * high[..., index] + low[..., bands[index]])

            for index in range(1 if grey else 3):
                yield self._upright("F", partial(channel, index))

    def _is_opaque(self) -> bool:
        if self._image.mode == _DEEP_GREY:
            return False
        alphas = (self._strip("RGBA", box).getchannel("A") for box in self._boxes())
        return all(alpha.getextrema() == (255, 255) for alpha in alphas)

    def _strip(self, mode: str, box: _Box) -> Image.Image:
        strip = self._image.crop(box)
        if strip.has_transparency_data and strip.mode != "RGBA":
            strip = strip.convert("RGBA")
        return strip if strip.mode == mode else strip.convert(mode)

    def _upright(self, mode: str, read: _ReadStrip) -> Image.Image:
        """Builds an upright picture from the strips that `read` gives."""
        turn = turn_of(self._image)
        width, height = self.size
        sideways = turn in _ROWS_BECOME_COLUMNS
        plane = Image.new(mode, (height, width) if sideways else (width, height), None)
        for box in self._boxes():
            strip = read(box) if turn is None else read(box).transpose(turn)
            _, top, _, bottom = box
            start = height - bottom if turn in _TOP_COMES_LAST else top
            plane.paste(strip, (start, 0) if sideways else (0, start))
        return plane

    def _boxes(self) -> Iterator[_Box]:
        """Yields the box of each strip, from the top."""
        width, height = self.size
        step = max(STRIP_PIXELS // width, 1)
        for top in range(0, height, step):
            yield 0, top, width, min(top + step, height)


def require_size_within_limits(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise PictureError(_TOO_LARGE)
    if max(size) > MAX_SIDE:
        raise PictureError(f"has a side of more than {MAX_SIDE:,} pixels. Send a shorter one")


def count_packed_notes(file: bytes) -> int:
    """Counts a PNG's compressed profiles and texts, each of which may unpack to a megabyte."""
    return sum(
        kind in _COMPRESSED_METADATA for kind in islice(_metadata_kinds(file), _MAX_METADATA)
    )


def _metadata_kinds(file: bytes) -> Iterator[bytes]:
    """Yields the kind of each piece of metadata in a PNG, or of each segment in a JPEG."""
    if file.startswith(_PNG_START):
        return (kind for kind in _png_chunks(file) if kind not in (b"IDAT", b"fdAT", b"fcTL"))
    return _jpeg_segments(file) if file.startswith(_JPEG_START) else iter(())


def _png_chunks(png: bytes) -> Iterator[bytes]:
    """Yields each chunk's kind. A chunk is its length, its kind, its content and a checksum."""
    offset = len(_PNG_START)
    while True:
        kind = png[offset + 4 : offset + 8]
        if kind in (b"", b"IEND"):
            return
        yield kind
        offset += 12 + int.from_bytes(png[offset : offset + 4], "big")


def _jpeg_segments(jpeg: bytes) -> Iterator[bytes]:
    """Yields each segment's marker. It steps over the content, which may hold a JPEG of its own."""
    offset = 0
    while marker := _JPEG_SEGMENT.search(jpeg, offset):
        if marker[0] == _END_OF_JPEG:
            return
        yield marker[0]
        offset = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2], "big")


def _count_scans(jpeg: bytes) -> int:
    scans = list(_jpeg_segments(jpeg)).count(_START_OF_SCAN)
    if scans > _MAX_SCANS:
        raise PictureError(f"has more than {_MAX_SCANS} scans. Save it as a baseline JPEG")
    return scans
