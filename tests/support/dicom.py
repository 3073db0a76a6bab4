"""DICOM files that are made in memory, and that name a patient wherever a file can."""

import io
import struct
import warnings

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

NAME = "PLANTED^NAME"

ENCODERS = {
    uid.JPEGBaseline8Bit: lambda values, bits: imagecodecs.jpeg8_encode(values, 100),
    uid.JPEGExtended12Bit: lambda values, bits: imagecodecs.jpeg8_encode(
        values, 100, bitspersample=12
    ),
    uid.JPEGLosslessSV1: lambda values, bits: imagecodecs.jpeg8_encode(
        values.view(f"u{values.itemsize}") & (2**bits - 1),
        lossless=True,
        predictor=1,
        bitspersample=bits,
    ),
    uid.JPEGLSLossless: lambda values, bits: imagecodecs.jpegls_encode(
        values.view(f"u{values.itemsize}")
    ),
    uid.JPEG2000Lossless: lambda values, bits: imagecodecs.jpeg2k_encode(
        values, codecformat="J2K", reversible=True, bitspersample=bits
    ),
    uid.HTJ2KLossless: lambda values, bits: imagecodecs.htj2k_encode(values, reversible=True),
}


def item(**tags):
    made = Dataset()
    for keyword, value in tags.items():
        setattr(made, keyword, value)
    return made


def table(first, entries, bits=16):
    made = Dataset()
    made.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    made.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return made


def dataset(values, syntax=uid.ExplicitVRLittleEndian, bits=None, **tags):
    """A picture of these stored values. A compressed one has the name in a comment."""
    bits = bits or 8 * values.itemsize
    made = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID="1.2.3")
    made.file_meta = FileMetaDataset()
    photometric = "RGB" if values.ndim == 3 else "MONOCHROME2"
    made.set_pixel_data(values, photometric, bits, generate_instance_uid=False)
    if syntax == uid.RLELossless:
        made.compress(syntax, generate_instance_uid=False)
    elif syntax in ENCODERS:
        made.PixelData = encapsulate([_with_comment(bytes(ENCODERS[syntax](values, bits)))])
        made["PixelData"].VR = "OB"
    made.file_meta.TransferSyntaxUID = syntax
    made.update(item(**tags))
    return made


def _with_comment(codestream):
    if codestream.startswith(b"\xff\xd8"):
        place, marker, content = 2, b"\xff\xfe", NAME.encode()
    else:
        place = 4 + int.from_bytes(codestream[4:6])
        marker, content = b"\xff\x64", b"\0\1" + NAME.encode()
    comment = marker + struct.pack(">H", len(content) + 2) + content
    return codestream[:place] + comment + codestream[place:]


def named(made):
    """Plants the name in usual, private, nested and invalid tags, the meta and the preamble."""
    with warnings.catch_warnings(action="ignore"):
        made.update(item(PatientName=NAME, PatientID=NAME, ImageComments=NAME, StudyID=NAME * 3))
        made.update(item(WindowCenterWidthExplanation=NAME, RescaleType=NAME, Modality=NAME))
        made.update(item(StudyInstanceUID=NAME, SOPInstanceUID=NAME, SpecificCharacterSet=NAME))
        made.OtherPatientIDsSequence = [item(PatientID=NAME)]
        made.SharedFunctionalGroupsSequence = [item(PatientName=NAME)]
        for lookup in (*made.get("VOILUTSequence", ()), *made.get("ModalityLUTSequence", ())):
            lookup.update(item(LUTExplanation=NAME, PatientName=NAME))
        made.private_block(0x0009, NAME, create=True).add_new(1, "LO", NAME)
        made.private_block(0x7FE1, NAME, create=True).add_new(1, "SQ", [item(PatientName=NAME)])
        made.DataSetTrailingPadding = NAME.encode()
        made.file_meta.SourceApplicationEntityTitle = NAME
    made.preamble = (NAME.encode() * 11)[:128]
    return made


def saved(made, **options):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        pydicom.dcmwrite(file, made, **{"enforce_file_format": True} | options)
    return file.getvalue()
