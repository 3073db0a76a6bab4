"""Decodes a DICOM file's pixels into a scan."""

import numpy as np
from pydicom.encaps import encapsulate
from pydicom.pixels import as_pixel_options, get_decoder

from demur.arrays import Array
from demur.dicom import decoders
from demur.dicom.grey_steps import read_grey_steps
from demur.dicom.header import DicomHeader
from demur.dicom.scan import DicomError, GreySteps, Scan, storable_values


def decode(header: DicomHeader) -> Scan:
    values = _decoded(header)
    bits, signed = header.tags.BitsStored, values.dtype.kind == "i"
    stored = storable_values(bits, signed)
    if header.palette is not None:
        places = values.astype(np.int32) - stored.start
        values = header.palette[places]
        bits, signed = 8 * values.itemsize, False
    elif values.min() < stored.start or values.max() >= stored.stop:
        bits = 8 * values.itemsize  # a codestream may have more bits than the tags say
    is_grey = header.layout.shape[2] == 1
    if signed and not is_grey:
        raise DicomError("has colours with signed values. Save it with unsigned ones")
    return Scan(
        layout=header.layout,
        photometric=header.tags.PhotometricInterpretation if is_grey else "RGB",
        bits=bits,
        signed=signed,
        pixels=values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes(),
        steps=read_grey_steps(header.tags, header.syntax) if is_grey else GreySteps(),
    )


def _decoded(header: DicomHeader) -> Array:
    """Returns pydicom's array, which is RGB for a file in YBR, and has its unused bits cleared."""
    pixel_data = header.pixel_data()
    options = as_pixel_options(
        header.tags, number_of_frames=1, pixel_keyword="PixelData", pixel_vr=header.pixel_vr
    )
    options.setdefault("planar_configuration", 0)
    if header.syntax.is_encapsulated:
        pixel_data = encapsulate([pixel_data])
        options["decoding_plugin"] = decoders.PLUGIN
    values, properties = get_decoder(header.syntax).as_array(pixel_data, index=0, **options)
    if str(properties["photometric_interpretation"]).startswith("YBR"):
        raise DicomError("is damaged: its PhotometricInterpretation doesn't fit its compression")
    return values
