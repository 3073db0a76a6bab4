"""A plugin with which pydicom decodes every compression through imagecodecs.

pydicom's usual plugin for lossless and 12-bit JPEG is under the GPL, and imagecodecs is under the
BSD licence. No other plugin is used, so a file's pixels don't depend on what else is installed.
"""

import struct

import numpy as np
from imagecodecs import jpeg2k_decode, jpeg8_decode, jpegls_decode, packbits_decode
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from demur.arrays import Array

PLUGIN = "demur"
SYNTAXES = (
    uid.RLELossless,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)

_MOST_RLE_PADDING = 16


def register() -> None:
    for syntax in SYNTAXES:
        get_decoder(syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    """Answers pydicom, which asks this of each plugin."""
    return syntax in SYNTAXES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    """Returns a frame's values, with a pixel's samples together. pydicom converts the colours."""
    syntax = runner.transfer_syntax
    if syntax == uid.RLELossless:
        values = _run_lengths_decoded(codestream, runner)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        values = jpegls_decode(codestream)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        values = jpeg2k_decode(codestream, planar=False)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # which it has undone
            runner.set_option("photometric_interpretation", "RGB")
    else:
        as_stored = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        values = jpeg8_decode(codestream, colorspace=as_stored, outcolorspace=as_stored)
    runner.set_option("planar_configuration", 0)
    dtype = f"<{values.dtype.kind}{runner.bits_allocated // 8}"
    return values.astype(dtype, casting="safe", copy=False).tobytes()


def _run_lengths_decoded(codestream: bytes, runner: DecodeRunner) -> Array:
    """Unpacks a segment for each byte of each sample, from the highest. None may run over."""
    pixels, value_bytes = runner.rows * runner.columns, runner.bits_allocated // 8
    count, *starts = struct.unpack_from("<16I", codestream)
    if count != runner.samples_per_pixel * value_bytes:
        raise ValueError("The number of segments is wrong.")
    ends = [*starts[1:count], len(codestream)]
    by_pixel = np.empty((pixels, count), np.uint8)
    for segment in range(count):
        packed = codestream[starts[segment] : ends[segment]]
        unpacked = packbits_decode(packed, out=pixels + _MOST_RLE_PADDING)
        by_pixel[:, segment] = np.frombuffer(unpacked, np.uint8, pixels)
    return by_pixel.view(f">u{value_bytes}")
