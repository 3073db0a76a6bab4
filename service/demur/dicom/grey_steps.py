"""Reads the tags that say how a grey picture's stored values are rescaled and windowed."""

import math
from typing import get_args

import numpy as np
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.valuerep import format_number_as_ds

from demur.dicom.scan import DicomError, GreySteps, LookupTable, Window, WindowFunction

_FUNCTIONAL_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
_WORD = 2**16
_LARGEST = 1e50  # so that no step overflows


def read_grey_steps(tags: Dataset, syntax: uid.UID) -> GreySteps:
    """Takes the first of several windows, and a table before a formula, as pydicom does."""
    rescaling = _holder(tags, "PixelValueTransformationSequence")
    windowing = _holder(tags, "FrameVOILUTSequence")
    signed = bool(tags.PixelRepresentation)
    modality_table = _table(rescaling, "ModalityLUTSequence", syntax, signed)
    slope, intercept = 1.0, 0.0
    if modality_table is None:
        slope = _number(rescaling, "RescaleSlope", default=1.0)
        intercept = _number(rescaling, "RescaleIntercept", default=0.0)
    if slope == 0:
        raise DicomError("is damaged: its RescaleSlope is 0")
    may_be_negative = modality_table is None and (signed or min(slope, intercept) < 0)
    voi_table = _table(windowing, "VOILUTSequence", syntax, may_be_negative)
    return GreySteps(
        slope=slope,
        intercept=intercept,
        modality_table=modality_table,
        window=None if voi_table else _window(windowing),
        voi_table=voi_table,
    )


def _holder(tags: Dataset, group: str) -> Dataset:
    """Finds where a step's tags stand, which in an enhanced file is a functional group."""
    for name in _FUNCTIONAL_GROUPS:
        if (frames := tags.get(name)) and (items := frames[0].get(group)):
            holder: Dataset = items[0]
            return holder
    return tags


def _number(holder: Dataset, name: str, default: float) -> float:
    """Reads a tag's first number, rounded as the journal's copy of the file will have it."""
    try:
        value = holder.get(name)
        if isinstance(value, MultiValue):
            value = value[0]
        if value in (None, ""):
            return default
        number = float(format_number_as_ds(float(value)))
    except ValueError:
        raise DicomError(f"is damaged: its {name} is no number") from None
    if number and not 1 / _LARGEST < abs(number) < _LARGEST:
        raise DicomError(f"is damaged: its {name} is out of all range")
    return number


def _window(holder: Dataset) -> Window | None:
    centre = _number(holder, "WindowCenter", default=math.nan)
    width = _number(holder, "WindowWidth", default=0.0)
    if math.isnan(centre) or width <= 0:  # some scanners write 0 for no window
        return None
    named = str(holder.get("VOILUTFunction") or "LINEAR").upper()
    for function in get_args(WindowFunction):
        if function == named:
            return Window(centre=centre, width=width, function=function)
    raise DicomError("has a VOILUTFunction that the standard doesn't know")


def _table(holder: Dataset, name: str, syntax: uid.UID, signed: bool) -> LookupTable | None:
    """Reads a sequence's first table. `signed` says whether the values that it takes may be."""
    items = holder.get(name)
    if not items or items[0].get("LUTData") is None:
        return None
    count, first, bits = items[0].LUTDescriptor
    count = count % _WORD or _WORD
    if signed and first >= _WORD // 2:  # a file with implicit VRs can't say that it is negative
        first -= _WORD
    entries = items[0].LUTData
    if isinstance(entries, bytes):
        word = "<u2" if syntax.is_little_endian else ">u2"
        entries = np.frombuffer(entries, "u1" if bits == 8 and len(entries) < 2 * count else word)
    entries = np.array(entries, "<u2", ndmin=1)[:count]
    if len(entries) < count or not 8 <= bits <= 16 or int(entries.max()) >= 2**bits:
        raise DicomError(f"is damaged: its {name} doesn't fit its own descriptor")
    return LookupTable(first=first, bits=bits, entries=entries.tobytes())
