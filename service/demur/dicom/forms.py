"""Recognises DICOM, as a file or as one of pydicom's datasets, without importing pydicom."""

import io
import re
import sys
from typing import TYPE_CHECKING, Any, TypeGuard

from demur.errors import RequestError

if TYPE_CHECKING:
    from pydicom import Dataset

PREAMBLE_BYTES = 128
SIGNATURE = b"DICM"
TELLING_BYTES = PREAMBLE_BYTES + len(SIGNATURE)

# The only tags that are read from a file, or sent from a dataset.
PICTURE_TAGS = (
    "SOPClassUID",
    "BurnedInAnnotation",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
    "DoseGridScaling",
    "RescaleSlope",
    "RescaleIntercept",
    "ModalityLUTSequence",
    "WindowCenter",
    "WindowWidth",
    "VOILUTFunction",
    "VOILUTSequence",
    "PresentationLUTShape",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
    "RedPaletteColorLookupTableDescriptor",
    "RedPaletteColorLookupTableData",
    "GreenPaletteColorLookupTableData",
    "BluePaletteColorLookupTableData",
    "SegmentedRedPaletteColorLookupTableData",
    "SegmentedGreenPaletteColorLookupTableData",
    "SegmentedBluePaletteColorLookupTableData",
    "PixelData",
)

# A file that was saved with no preamble starts with an early tag of the group 2 or 8.
_FIRST_TAG = re.compile(rb"[\x02\x08]\x00[\x00-\x70]\x00")


def has_preamble(file: bytes) -> bool:
    return file.startswith(SIGNATURE, PREAMBLE_BYTES)


def is_dicom(file: bytes) -> bool:
    """Tells a DICOM file by its first `TELLING_BYTES`."""
    return has_preamble(file) or bool(_FIRST_TAG.match(file))


def is_dataset(row: object) -> TypeGuard["Dataset"]:
    pydicom = sys.modules.get("pydicom")  # whoever has a dataset has imported it
    return pydicom is not None and isinstance(row, pydicom.Dataset)


def file_of_dataset(dataset: "Dataset") -> bytes:
    """Saves a dataset's picture, and leaves the patient's tags where they are."""
    try:
        return _saved(dataset)
    except Exception as error:  # whose own text may quote a tag
        kind = type(error).__name__
    raise RequestError(f"pydicom can't save a dataset ({kind}). Its own save_as will say why.")


def _saved(dataset: "Dataset") -> bytes:
    import pydicom
    from pydicom import uid

    picture = pydicom.Dataset()
    picture.update({dataset[name].tag: dataset[name] for name in PICTURE_TAGS if name in dataset})
    own_meta: Any = getattr(dataset, "file_meta", {})
    is_big_endian = dataset.original_encoding[1] is False
    plain = uid.ExplicitVRBigEndian if is_big_endian else uid.ExplicitVRLittleEndian
    picture.file_meta = pydicom.FileMetaDataset()
    picture.file_meta.TransferSyntaxUID = own_meta.get("TransferSyntaxUID") or plain
    picture.file_meta.MediaStorageSOPClassUID = own_meta.get("MediaStorageSOPClassUID")
    picture.preamble = bytes(PREAMBLE_BYTES)
    file = io.BytesIO()
    pydicom.dcmwrite(file, picture)
    return file.getvalue()
