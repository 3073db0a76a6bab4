"""Reads a DICOM file up to its pixels, and refuses what isn't one picture."""

import io
import math
import zlib

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.filereader import read_dataset
from pydicom.pixels import apply_color_lut
from pydicom.tag import BaseTag, Tag

from demur.arrays import Array
from demur.dicom import codestreams, decoders
from demur.dicom.forms import PICTURE_TAGS, TELLING_BYTES, has_preamble
from demur.dicom.scan import DicomError, PixelLayout, storable_values

_PIXEL_DATA = Tag("PixelData")
_WANTED: list[BaseTag | int] = [Tag(name) for name in PICTURE_TAGS]
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MOST_UNPACKED_TAGS = 4 * 2**20  # bytes, in a deflated file
_PALETTE = "PALETTE COLOR"
_SAMPLES = {
    "MONOCHROME1": 1,
    "MONOCHROME2": 1,
    _PALETTE: 1,
    "RGB": 3,
    "YBR_FULL": 3,
    "YBR_FULL_422": 3,
    "YBR_ICT": 3,
    "YBR_RCT": 3,
}
# By a word in the standard's name for a class of objects.
_PLAIN_NAMES = {
    "SR": "a report",
    "Waveform": "a waveform",
    "Dose": "a dose grid",
    "Directory": "a DICOMDIR",
}
# For each value, beside the decoded one: three copies of 16 bits, or a decoder's work in 32.
_WORKING_BYTES = 6
_YBR_WORKING_BYTES = 9
_SEVERAL_FRAMES = "holds several frames, and the model takes one picture. Send one frame"


class DicomHeader:
    """A file that holds one picture, whose pixels are yet to be decoded or unpacked."""

    def __init__(self, file: bytes) -> None:
        stream = io.BytesIO(file)
        stream.seek(TELLING_BYTES if has_preamble(file) else 0)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
        _require_image_class(meta.get("MediaStorageSOPClassUID"))
        self.syntax = _transfer_syntax(meta)
        self._body = stream
        self._unpacker = zlib.decompressobj(-zlib.MAX_WBITS)
        if self.syntax.is_deflated:
            self._body = io.BytesIO(self._unpacker.decompress(stream.read(), _MOST_UNPACKED_TAGS))
        self.pixel_vr: str | None = None
        self._pixel_bytes: int | None = None
        self.tags = self._read_tags()
        _require_one_picture(self.tags)
        self._codestream = self._read_codestream() if self.syntax.is_encapsulated else None
        if self._codestream is None:
            self._require_one_plain_frame()
        self.palette = self._read_palette()
        self.layout = self._layout()

    def pixel_data(self) -> bytes:
        """Returns the picture's codestream, or its values as the file stores them."""
        if self._codestream is not None:
            return self._codestream
        assert self._pixel_bytes is not None
        pixel_data = self._body.read(self._pixel_bytes)
        if lacking := self._pixel_bytes - len(pixel_data):
            pixel_data += self._unpacker.decompress(self._unpacker.unconsumed_tail, lacking)
        return pixel_data

    @property
    def _shape(self) -> tuple[int, int, int]:
        return self.tags.Rows, self.tags.Columns, self.tags.SamplesPerPixel

    def _read_tags(self) -> Dataset:
        """Reads the tags that matter, and leaves the body at the first byte of the pixels."""

        def is_pixel_data(tag: BaseTag, vr: str | None, length: int) -> bool:
            if tag != _PIXEL_DATA:
                return False
            self.pixel_vr, self._pixel_bytes = vr, length
            return True

        tags = read_dataset(
            self._body,
            self.syntax.is_implicit_VR,
            self.syntax.is_little_endian,
            stop_when=is_pixel_data,
            specific_tags=_WANTED,
        )
        _require_image_class(tags.get("SOPClassUID"))
        if self._pixel_bytes is None and self._unpacker.unconsumed_tail:
            raise DicomError(
                f"has tags that unpack to more than {_MOST_UNPACKED_TAGS >> 20} MiB. Save it "
                "without deflating it"
            )
        if not self._pixel_bytes:
            raise DicomError("is a DICOM file with no pixels. It may be cut short, or hold floats")
        self._body.seek(12 if self.pixel_vr else 8, io.SEEK_CUR)  # the tag, its VR and its length
        return tags

    def _read_codestream(self) -> bytes:
        frame_starts = parse_basic_offsets(self._body)
        fragments = list(generate_fragments(self._body))
        if len(frame_starts) > 1 or codestreams.count_frames(fragments, self.syntax) > 1:
            raise DicomError(_SEVERAL_FRAMES)
        return codestreams.checked(b"".join(fragments), self.syntax, self._shape)

    def _require_one_plain_frame(self) -> None:
        assert self._pixel_bytes
        if self._pixel_bytes == _UNDEFINED_LENGTH:
            raise DicomError("is damaged: its pixels are compressed, and its header says otherwise")
        frame_bytes = math.prod(self._shape) * self.tags.BitsAllocated // 8
        if self._pixel_bytes >= 2 * frame_bytes + frame_bytes % 2:
            raise DicomError("is damaged: it holds more pixels than its header says")

    def _read_palette(self) -> Array | None:
        """Returns the red, green and blue of each value that can be stored, from the lowest."""
        tags = self.tags
        if tags.PhotometricInterpretation != _PALETTE:
            return None
        stored = storable_values(tags.BitsStored, bool(tags.PixelRepresentation))
        colours: Array = apply_color_lut(np.array(stored), tags)
        entries, _, bits = tags.RedPaletteColorLookupTableDescriptor
        if colours.itemsize == 1 and not 0 < entries <= 256:  # pydicom would wrap round
            raise DicomError("has an 8-bit palette of more than 256 colours. Save it as RGB")
        if "RedPaletteColorLookupTableData" in tags and not self.syntax.is_little_endian:
            colours = colours.byteswap()
        is_padded = bits == 8 and colours.max() <= 255
        return colours.astype(np.uint8) if is_padded else colours

    def _layout(self) -> PixelLayout:
        rows, columns, channels = self._shape
        value_bytes = self.tags.BitsAllocated // 8
        if self.palette is not None:
            channels, value_bytes = 3, self.palette.itemsize
        is_ybr = self.tags.PhotometricInterpretation.startswith("YBR_FULL")
        working_bytes = _YBR_WORKING_BYTES if is_ybr else _WORKING_BYTES
        return PixelLayout(
            shape=(rows, columns, channels),
            value_bytes=value_bytes,
            decoder_bytes=rows * columns * channels * working_bytes,
            has_burned_in_text=str(self.tags.get("BurnedInAnnotation")).strip().upper() == "YES",
        )


def _transfer_syntax(meta: Dataset) -> uid.UID:
    syntax = uid.UID(meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    if syntax in uid.UncompressedTransferSyntaxes or syntax in decoders.SYNTAXES:
        return syntax
    name = syntax.name if syntax.keyword else "a private one"
    raise DicomError(f"has a transfer syntax that Demur can't decode ({name}). Decompress it")


def _require_image_class(given: object) -> None:
    """Refuses the standard's other objects. Their names are constants, and so safe to say."""
    sop_class = uid.UID(str(given))
    if sop_class.type != "SOP Class" or "Image Storage" in sop_class.name:
        return
    words = sop_class.name.split()
    what = next((_PLAIN_NAMES[word] for word in words if word in _PLAIN_NAMES), "another object")
    raise DicomError(f"is no picture, but {what} ({sop_class.name})")


def _require_one_picture(tags: Dataset) -> None:
    if "DoseGridScaling" in tags:
        raise DicomError("is no picture, but a dose grid")
    if int(tags.get("NumberOfFrames") or 1) > 1:
        raise DicomError(_SEVERAL_FRAMES)
    sizes = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored")
    for name in sizes:
        if not (isinstance(tags.get(name), int) and tags.get(name) > 0):
            raise DicomError(f"is damaged: it lacks the tag {name}")
    if tags.BitsAllocated not in (8, 16) or tags.BitsStored > tags.BitsAllocated:
        raise DicomError("has values of other than 8 or 16 bits. Save it with one of those")
    photometric = str(tags.get("PhotometricInterpretation"))
    if _SAMPLES.get(photometric) != tags.SamplesPerPixel:
        raise DicomError(
            "has a PhotometricInterpretation that Demur can't read, or that doesn't fit its "
            "SamplesPerPixel. Save it as MONOCHROME2 or RGB"
        )
    if photometric == "MONOCHROME2" and tags.get("PresentationLUTShape") == "INVERSE":
        raise DicomError(
            "is MONOCHROME2 with the PresentationLUTShape INVERSE, so that either end may be "
            "white. Correct one of the two"
        )
