"""What is known of a DICOM picture once it has been read. Every other tag is left behind."""

import math
from typing import Literal, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Array

Photometric: TypeAlias = Literal["MONOCHROME1", "MONOCHROME2", "RGB"]
WindowFunction: TypeAlias = Literal["LINEAR", "LINEAR_EXACT", "SIGMOID"]


class DicomError(Exception):
    """A file can't be used. The text follows its name in a sentence, and quotes nothing from it."""


class PixelLayout(msgspec.Struct, frozen=True):
    """What a file's header says of its pixels, as they will be once they are decoded."""

    shape: tuple[int, int, int]  # rows, columns and channels
    value_bytes: int
    decoder_bytes: int  # the further memory that decoding takes
    has_burned_in_text: bool

    @property
    def decoded_bytes(self) -> int:
        return math.prod(self.shape) * self.value_bytes


class Window(msgspec.Struct, frozen=True):
    """The range of values that runs from black to white."""

    centre: float
    width: float
    function: WindowFunction


class LookupTable(msgspec.Struct, frozen=True):
    """Gives the value `first` its first entry, and so on. Values outside get the nearer end."""

    first: int
    bits: int
    entries: bytes  # of two bytes each, little-endian

    def apply(self, values: Array) -> Array:
        entries = np.frombuffer(self.entries, "<u2")
        places = np.rint(values - self.first).clip(0, len(entries) - 1)
        return np.asarray(entries[places.astype(np.intp)], np.float64)


class GreySteps(msgspec.Struct, frozen=True):
    """How a file turns stored values into units such as Hounsfield's, and those into greys."""

    slope: float = 1.0
    intercept: float = 0.0
    modality_table: LookupTable | None = None  # in place of the slope and the intercept
    window: Window | None = None
    voi_table: LookupTable | None = None  # in place of the window


class Scan(msgspec.Struct, frozen=True):
    """A decoded picture. One in YBR or with a palette has become RGB."""

    layout: PixelLayout
    photometric: Photometric
    bits: int  # of each value that are in use
    signed: bool
    pixels: bytes  # little-endian, with a pixel's channels together
    steps: GreySteps

    @property
    def values(self) -> Array:
        """The stored values, as (rows, columns, channels)."""
        dtype = f"<{'i' if self.signed else 'u'}{self.layout.value_bytes}"
        return np.frombuffer(self.pixels, dtype).reshape(self.layout.shape)


def storable_values(bits: int, signed: bool) -> range:
    """Returns the values that so many bits can hold."""
    lowest = -(2 ** (bits - 1)) if signed else 0
    return range(lowest, lowest + 2**bits)
