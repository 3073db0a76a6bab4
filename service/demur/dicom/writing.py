"""Writes a scan as a new DICOM file, which is what the journal keeps.

No byte is copied from the file that was sent. The pixels are written afresh too, which leaves out
comments in a codestream, padding, and overlays in unused bits.
"""

import zlib

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset, write_file_meta_info
from pydicom.valuerep import format_number_as_ds

from demur.dicom.forms import PREAMBLE_BYTES, SIGNATURE
from demur.dicom.scan import GreySteps, LookupTable, Scan

# The same scan must give the same bytes, since a retry is compared with the stored request. So one
# constant stands for both the instance and the program that wrote it.
_NO_IDENTITY = uid.UID("2.25.0")
_FASTEST = 1


def as_file(scan: Scan) -> bytes:
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength = 0  # pydicom fills it in
    meta.FileMetaInformationVersion = b"\0\1"
    meta.MediaStorageSOPClassUID = uid.SecondaryCaptureImageStorage
    meta.MediaStorageSOPInstanceUID = _NO_IDENTITY
    meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    meta.ImplementationClassUID = _NO_IDENTITY
    head, body = _buffer(), _buffer()
    write_file_meta_info(head, meta, enforce_standard=False)
    write_dataset(body, _tags(scan))
    packed = zlib.compress(body.getvalue(), _FASTEST, -zlib.MAX_WBITS)
    return bytes(PREAMBLE_BYTES) + SIGNATURE + head.getvalue() + packed + bytes(len(packed) % 2)


def _buffer() -> DicomBytesIO:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    return buffer


def _tags(scan: Scan) -> Dataset:
    tags = Dataset()
    tags.SOPClassUID = uid.SecondaryCaptureImageStorage
    tags.SOPInstanceUID = _NO_IDENTITY
    tags.Rows, tags.Columns, tags.SamplesPerPixel = scan.layout.shape
    tags.PhotometricInterpretation = scan.photometric
    tags.BitsAllocated = 8 * scan.layout.value_bytes
    tags.BitsStored = scan.bits
    tags.HighBit = scan.bits - 1
    tags.PixelRepresentation = int(scan.signed)
    if scan.layout.has_burned_in_text:
        tags.BurnedInAnnotation = "YES"
    if scan.photometric == "RGB":
        tags.PlanarConfiguration = 0
    else:
        _add_grey_steps(tags, scan.steps)
    tags.add_new("PixelData", "OB" if scan.layout.value_bytes == 1 else "OW", scan.pixels)
    return tags


def _add_grey_steps(tags: Dataset, steps: GreySteps) -> None:
    if steps.modality_table:
        tags.ModalityLUTSequence = [_item(steps.modality_table)]
    elif (steps.slope, steps.intercept) != (1, 0):
        tags.RescaleSlope = format_number_as_ds(steps.slope)
        tags.RescaleIntercept = format_number_as_ds(steps.intercept)
    if steps.voi_table:
        tags.VOILUTSequence = [_item(steps.voi_table)]
    if steps.window:
        tags.WindowCenter = format_number_as_ds(steps.window.centre)
        tags.WindowWidth = format_number_as_ds(steps.window.width)
        tags.VOILUTFunction = steps.window.function


def _item(table: LookupTable) -> Dataset:
    item = Dataset()
    count = len(table.entries) // 2 % 2**16
    item.add_new(
        "LUTDescriptor", "SS" if table.first < 0 else "US", [count, table.first, table.bits]
    )
    item.add_new("LUTData", "OW", table.entries)
    return item
