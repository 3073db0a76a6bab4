"""Checks compressed pixels before a decoder sees them, since it would trust their own header."""

import re
import struct
from collections.abc import Sequence

from pydicom import uid

from demur.dicom.scan import DicomError

_Shape = tuple[int, int, int]  # rows, columns and samples

_JPEG_START = b"\xff\xd8\xff"
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_JP2_START = b"\x00\x00\x00\x0cjP  "
_JP2_CODESTREAM = b"jp2c"
_END = b"\xff\xd9"
_MOST_PADDING = 16  # after the end, beside any zeros
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xfe]")
_START_OF_FRAME = re.compile(rb"\xff[\xc0-\xc3\xc5-\xc7\xc9-\xcb\xcd-\xcf\xf7]")
_START_OF_SCAN = b"\xff\xda"
_MOST_SCANS = 50  # each is a pass over the whole picture


def count_frames(fragments: Sequence[bytes], syntax: uid.UID) -> int:
    if syntax == uid.RLELossless:
        return len(fragments)
    starts = (_JPEG_START, _JPEG_2000_START, _JP2_START)
    return 1 + sum(fragment.startswith(starts) for fragment in fragments[1:])


def checked(codestream: bytes, syntax: uid.UID, shape: _Shape) -> bytes:
    """Returns a codestream that is whole and has this shape, out of any JP2 file around it."""
    if syntax == uid.RLELossless:  # which has no header, and is unpacked only up to the shape
        return codestream
    if syntax in uid.JPEG2000TransferSyntaxes:
        if codestream.startswith(_JP2_START):
            codestream = codestream[codestream.index(_JP2_CODESTREAM + _JPEG_2000_START) + 4 :]
        own_shape = _jpeg_2000_shape(codestream)
    else:
        own_shape = _jpeg_shape(codestream)
        if codestream.count(_START_OF_SCAN) > _MOST_SCANS:
            raise DicomError(f"has more than {_MOST_SCANS} scans. Save it as a baseline JPEG")
    if own_shape != shape:
        raise DicomError("is damaged: its compressed pixels aren't of the size that its tags say")
    # A decoder would fill in the rest with grey.
    if _END not in codestream.rstrip(b"\0")[-_MOST_PADDING:]:
        raise DicomError("is cut short")
    return codestream


def _jpeg_shape(codestream: bytes) -> _Shape | None:
    """Steps over segments, which may hold a JPEG of their own, up to the frame's header."""
    offset = 2
    while marker := _JPEG_MARKER.search(codestream, offset):
        if _START_OF_FRAME.match(marker[0]):
            return struct.unpack_from(">3xHHB", codestream, marker.end())
        offset = marker.end() + int.from_bytes(codestream[marker.end() : marker.end() + 2])
    return None


def _jpeg_2000_shape(codestream: bytes) -> _Shape | None:
    if not codestream.startswith(_JPEG_2000_START):
        return None
    right, bottom, left, top, samples = struct.unpack_from(">8x4I16xH", codestream)
    return bottom - top, right - left, samples
