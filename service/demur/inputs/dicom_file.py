"""A DICOM file as a picture: its stored values, rescaled and windowed into brightness."""

import contextlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from demur.arrays import Floats
from demur.bundle.schema import Picture, Windowing
from demur.core.instances import as_png
from demur.dicom import readers
from demur.dicom.scan import DicomError, Scan, Window, storable_values
from demur.inputs.picture_file import (
    BRIGHTNESS,
    DEEP_WHITE,
    STRIP_PIXELS,
    PictureError,
    require_size_within_limits,
)

_WHITE = 255


@contextlib.contextmanager
def opened_dicom(file: bytes, picture: Picture) -> Iterator["DicomFile"]:
    """Opens a file, reading only its header. A fault in the file becomes a PictureError."""
    try:
        yield DicomFile(file, picture)
    except DicomError as error:
        raise PictureError(str(error)) from None


class DicomFile:
    """An opened picture that is within the limits, and whose pixels are yet to be decoded."""

    def __init__(self, file: bytes, picture: Picture) -> None:
        self._file = file
        self._windowing = picture.window
        layout = readers.read_layout(file)
        height, width, _ = layout.shape
        self.size = (width, height)
        self.pixels = width * height
        self.is_deep = layout.value_bytes > 1
        self.decoded_bytes = layout.decoded_bytes
        self.decoder_bytes = layout.decoder_bytes
        require_size_within_limits(self.size)
        if layout.has_burned_in_text and not picture.allow_burned_in:
            raise PictureError(
                "has text burned into its pixels, by its tag BurnedInAnnotation, which may name "
                "the patient. Blank the text and set that tag to NO, or export the model with "
                "`allow_burned_in=True`"
            )

    def planes(self, grey: bool, by_channel: bool) -> Iterator[Image.Image]:
        """Decodes the picture, and yields a channel at a time, or one that stands for all."""
        return _planes(readers.read_scan(self._file), self._windowing, grey=grey, deep=self.is_deep)

    def stripped(self) -> bytes:
        """Returns a file that gives the same pixels under any window, and names nobody."""
        return readers.stripped(self._file)

    def as_png(self) -> bytes:
        """Returns the whole picture as it is windowed for the members, in 8 bits."""
        scan = readers.read_scan(self._file)
        planes = list(_planes(scan, self._windowing, grey=False, deep=False))
        return as_png(planes[0] if len(planes) == 1 else Image.merge("RGB", planes))


def _planes(scan: Scan, windowing: Windowing, *, grey: bool, deep: bool) -> Iterator[Image.Image]:
    """Yields planes of 8-bit levels, or `deep` ones of floats on the scale of 16 bits."""
    values = scan.values
    height, width, _ = values.shape
    stored = storable_values(scan.bits, scan.signed)

    def plane(brightnesses: Floats, channels: slice) -> Image.Image:
        """Looks up the pixels, a strip at a time. It blends three channels into grey."""
        levels = brightnesses * (DEEP_WHITE if deep else _WHITE)
        image = Image.new("F" if deep else "L", (width, height), None)
        step = max(STRIP_PIXELS // width, 1)
        for top in range(0, height, step):
            strip = levels[values[top : top + step, :, channels].astype(np.intp) - stored.start]
            strip = strip[..., 0] if strip.shape[2] == 1 else strip @ BRIGHTNESS
            strip = strip.astype(np.float32) if deep else np.rint(strip).astype(np.uint8)
            image.paste(Image.fromarray(strip), (0, top))
        return image

    if scan.photometric == "RGB":
        parts = [slice(3)] if grey else [slice(channel, channel + 1) for channel in range(3)]
        for channels in parts:
            yield plane(np.linspace(0, 1, len(stored)), channels)
        return
    is_negative = scan.photometric == "MONOCHROME1"
    for brightnesses in _windowed(scan, windowing):
        yield plane(1 - brightnesses if is_negative else brightnesses, slice(1))


def _windowed(scan: Scan, windowing: Windowing) -> list[Floats]:
    """Returns for each window the brightness of every value that can be stored, from 0 to 1."""
    steps = scan.steps
    stored = storable_values(scan.bits, scan.signed)
    units = np.arange(stored.start, stored.stop, dtype=np.float64)
    if steps.modality_table:
        units = steps.modality_table.apply(units)
    else:
        units = units * steps.slope + steps.intercept
    if isinstance(windowing, tuple):
        return [_through(Window(*window, "LINEAR_EXACT"), units) for window in windowing]
    if windowing == "own":
        if steps.voi_table:
            return [steps.voi_table.apply(units) / (2**steps.voi_table.bits - 1)]
        if steps.window:
            return [_through(steps.window, units)]
        # Few of the deeper values are in use, so their full range would be an even grey.
        windowing = "min-max" if scan.bits > 8 else "full-range"
    reached = units
    if windowing == "min-max":
        lowest, highest = int(scan.values.min()), int(scan.values.max())
        reached = units[lowest - stored.start : highest - stored.start + 1]
    return [_ramp(units, reached.min(), reached.max())]


def _through(window: Window, units: Floats) -> Floats:
    """Applies a window, by the formulas in C.11.2 of the standard's part 3."""
    if window.function == "SIGMOID":
        curve: Floats = (1 + np.tanh(2 * (units - window.centre) / window.width)) / 2
        return curve
    black, white = window.centre - window.width / 2, window.centre + window.width / 2
    if window.function == "LINEAR" and window.width >= 1:
        white -= 1
    return _ramp(units, black, white)


def _ramp(units: Floats, black: float, white: float) -> Floats:
    if white <= black:
        return (units > black).astype(np.float64)
    brightnesses: Floats = np.clip((units - black) / (white - black), 0, 1)
    return brightnesses
