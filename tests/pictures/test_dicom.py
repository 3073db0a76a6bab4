"""DICOM files give pydicom's pixels, rescaled and windowed, or else a clear refusal."""

import base64
import importlib.util
import io
import os
import struct
import warnings
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from demur.bundle.schema import Input, Picture, Schema
from demur.dicom import readers
from demur.errors import LimitError
from demur.inputs.encoded import DecodingError
from demur.inputs.picture import PictureInput
from support import pictures
from support.dicom import ENCODERS, NAME, dataset, item, named, saved, table

SAMPLES = Path(pydicom.__file__).parent / "data"
SIGNED = np.random.default_rng(0).integers(-2048, 2048, (24, 32)).astype(np.int16)
UNSIGNED = (SIGNED + 2048).astype(np.uint16)
LEVELS = (UNSIGNED // 16).astype(np.uint8)
CT = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
UNITS = UNSIGNED * 0.5 - 1024


def kind_for(shape=(1, *SIGNED.shape), **settings):
    plain = {"resize": (), "interpolation": "bilinear", "mean": [0] * shape[0]}
    picture = Picture(**plain, std=[1] * shape[0], **settings)
    only = Input(name="image", dtype="float32", shape=shape)
    return PictureInput(Schema(inputs=(only,), image=picture))


def seen(file, *shape, **settings):
    """Returns what the members get, which must be the same from the journal's copy."""
    kind = kind_for(*shape, **settings)
    batch = kind.read([file])
    (cells,) = kind.cells(batch)
    again = kind.from_cells([cells])
    np.testing.assert_array_equal(kind.flat(again), kind.flat(batch))
    assert kind.cells(again) == [cells]
    return kind.brightnesses(batch)[0].squeeze()


def refusal(file, **settings):
    with pytest.raises(DecodingError) as raised:
        kind_for(**settings).decode(file)
    assert "PLANTED" not in str(raised.value)
    return str(raised.value)


def ramp(values, black, white):
    return ((values - black) / (white - black)).clip(0, 1)


def pydicoms_pixels(path):
    # pydicom refuses a slip in this one's scan header, and ships the same file with it mended.
    mended = path.with_name("JPGExtended.dcm") if path.name == "JPEG-lossy.dcm" else path
    with warnings.catch_warnings(action="ignore"):
        tags = pydicom.dcmread(mended)
        values = tags.pixel_array
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, tags)
    return tags, values


def test_each_of_pydicoms_samples_gives_its_pixels_or_a_clear_refusal():
    counts = Counter()
    for path in SAMPLES.rglob("*"):
        if path.suffix not in (".dcm", "") or not path.is_file() or path.name == "README":
            continue
        try:
            kind_for().decode(path.read_bytes())
        except DecodingError as error:
            counts[str(error).split(" (")[0].split(". ")[0]] += 1
            continue
        tags, wanted = pydicoms_pixels(path)
        is_lossy_jpeg = tags.file_meta.TransferSyntaxUID in (
            uid.JPEGBaseline8Bit,
            uid.JPEGExtended12Bit,
        )
        values = readers.read_scan(path.read_bytes()).values.reshape(wanted.shape)
        assert np.abs(values.astype(int) - wanted).max() <= 2 * is_lossy_jpeg, path.name
        counts["lossy JPEG" if is_lossy_jpeg else "exact"] += 1
    assert counts == {
        "exact": 74,
        "lossy JPEG": 15,
        "is a DICOM file with no pixels": 59,
        "is no picture, but another object": 14,
        "is no picture, but a DICOMDIR": 8,
        "is no picture, but a dose grid": 7,
        "is no picture, but a report": 3,
        "is no picture, but a waveform": 1,
        "holds several frames, and the model takes one picture": 4,
        "has values of other than 8 or 16 bits": 1,
        "is damaged: it lacks the tag Rows": 2,
        "is damaged: its compressed pixels aren't of the size that its tags say": 1,
        "is a DICOM file that is damaged or cut short": 1,
        "is no PNG, JPEG or DICOM file": 2,
    }


@pytest.mark.parametrize("syntax", [*uid.UncompressedTransferSyntaxes, uid.RLELossless, *ENCODERS])
def test_every_compression_gives_the_stored_values(syntax):
    lossy = {uid.JPEGBaseline8Bit: (LEVELS, 8), uid.JPEGExtended12Bit: (UNSIGNED, 12)}
    values, bits = lossy.get(syntax, (SIGNED, 12))
    made = named(dataset(values, syntax, bits))
    if not syntax.is_little_endian:
        made.PixelData = values.byteswap().tobytes()
    levels = seen(saved(made), window="full-range") * (2**bits - 1)
    wanted = UNSIGNED if bits == 12 else LEVELS
    np.testing.assert_allclose(levels, wanted, atol=2.01 if syntax in lossy else 0.01)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_a_file_is_rescaled_and_goes_through_its_first_window_as_in_pydicom(function, photometric):
    window = {"WindowCenter": [40, 9], "WindowWidth": [400, 9], "VOILUTFunction": function}
    made = dataset(UNSIGNED, bits=12, PhotometricInterpretation=photometric, **CT, **window)
    wanted = ramp(apply_voi_lut(apply_modality_lut(UNSIGNED, made), made), -1024, 1023.5)
    if photometric == "MONOCHROME1":
        wanted = 1 - wanted
    np.testing.assert_allclose(seen(saved(made)), wanted, atol=1e-6)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_tables_come_before_formulas(syntax):
    curve = np.rint(4095 * np.linspace(0, 1, 1000) ** 2)
    tables = {"ModalityLUTSequence": [table(-500, curve)], "VOILUTSequence": [table(9, curve, 12)]}
    made = dataset(SIGNED, syntax, 12, WindowCenter=1, WindowWidth=2, **tables)
    wanted = apply_voi_lut(apply_modality_lut(SIGNED, made), made) / 4095
    np.testing.assert_allclose(seen(saved(made)), wanted, atol=1e-6)

    below_zero = dataset(UNSIGNED, syntax, 12, VOILUTSequence=[table(-500, curve, 12)], **CT)
    wanted = curve[np.rint(UNITS + 500).clip(0, 999).astype(int)] / 4095
    np.testing.assert_allclose(seen(saved(below_zero)), wanted, atol=1e-6)


def test_an_enhanced_file_has_its_steps_in_functional_groups():
    window = item(WindowCenter=40, WindowWidth=400, VOILUTFunction="LINEAR_EXACT")
    groups = {
        "SharedFunctionalGroupsSequence": [item(PixelValueTransformationSequence=[item(**CT)])],
        "PerFrameFunctionalGroupsSequence": [item(FrameVOILUTSequence=[window])],
    }
    file = saved(dataset(UNSIGNED, NumberOfFrames=1, **groups))
    np.testing.assert_allclose(seen(file), ramp(UNITS, -160, 240), atol=1e-6)


def test_the_models_window_replaces_the_files():
    file = saved(dataset(UNSIGNED // 2, bits=12, WindowCenter=0, WindowWidth=10, **CT))
    units = UNSIGNED // 2 * 0.5 - 1024
    for window, wanted in {
        ((-600, 400),): ramp(units, -800, -400),
        "min-max": ramp(units, units.min(), units.max()),
        "full-range": ramp(units, -1024, 1023.5),
    }.items():
        np.testing.assert_allclose(seen(file, window=window), wanted, atol=1e-6)
    channels = seen(file, (3, 24, 32), window=((-600, 400), (-300, 100), (0, 2000)))
    wanted = [ramp(units, -800, -400), ramp(units, -350, -250), ramp(units, -1000, 1000)]
    np.testing.assert_allclose(channels, wanted, atol=1e-6)


def test_with_no_window_a_deep_picture_spans_its_own_values():
    for tags in ({}, {"WindowCenter": 0, "WindowWidth": 0}, {"WindowCenter": ""}):
        wanted = ramp(SIGNED, SIGNED.min(), SIGNED.max())
        np.testing.assert_allclose(seen(saved(dataset(SIGNED, **tags))), wanted, atol=1e-6)
    assert not seen(saved(dataset(np.full_like(SIGNED, 7)))).any()


@pytest.mark.parametrize("channels", [1, 3])
def test_eight_bits_give_what_a_png_gives(channels):
    shape = (channels, 9, 7)
    colours = np.dstack([LEVELS, LEVELS[::-1], LEVELS // 3])
    reds = np.arange(256, dtype=np.uint8)
    palette = {
        "PhotometricInterpretation": "PALETTE COLOR",
        "RedPaletteColorLookupTableDescriptor": [256, 0, 8],
        "RedPaletteColorLookupTableData": reds.tobytes(),
        "GreenPaletteColorLookupTableData": (255 - reds).tobytes(),
        "BluePaletteColorLookupTableData": (reds // 2).tobytes(),
    }
    by_plane = {"PlanarConfiguration": 1, "PixelData": colours.transpose(2, 0, 1).tobytes()}
    for made, values in [
        (dataset(LEVELS // 2), LEVELS // 2),
        (dataset(colours), colours),
        (dataset(colours, **by_plane), colours),
        (dataset(colours, uid.JPEGLSLossless), colours),
        (dataset(LEVELS, **palette), np.dstack([LEVELS, 255 - LEVELS, LEVELS // 2])),
    ]:
        wanted = seen(pictures.saved(Image.fromarray(values)), shape)
        slack = 1.01 / 255 if channels < values.ndim == 3 else 0  # grey is rounded differently
        np.testing.assert_allclose(seen(saved(made), shape), wanted, atol=slack)


def test_a_file_that_was_saved_with_no_preamble_or_meta_is_read():
    made = dataset(SIGNED)
    wanted = seen(saved(made))
    np.testing.assert_array_equal(seen(saved(made)[132:]), wanted)
    del made.file_meta
    bare = saved(made, enforce_file_format=False, implicit_vr=False)
    np.testing.assert_array_equal(seen(bare), wanted)


def test_an_overlay_in_unused_bits_is_not_kept():
    clean = dataset(UNSIGNED, bits=12)
    marked = dataset(UNSIGNED, bits=12, PixelData=(UNSIGNED | 0x8000).tobytes())
    assert kind_for().text_of(saved(marked)) == kind_for().text_of(saved(clean))


def codestream(made):
    return next(generate_frames(made.PixelData, number_of_frames=1))


def frames(syntax, count=1, cut=None):
    made = dataset(LEVELS, syntax)
    made.PixelData = encapsulate([codestream(made)[:cut]] * count, has_bot=False)
    return made


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (dataset(LEVELS, NumberOfFrames=2), "several frames"),
        (dataset(LEVELS, PixelData=LEVELS.tobytes() * 2), "more pixels than its header"),
        (frames(uid.JPEGBaseline8Bit, count=2), "several frames"),
        (frames(uid.RLELossless, count=2), "several frames"),
        (frames(uid.JPEGBaseline8Bit, cut=-200), "cut short"),
        (frames(uid.JPEG2000Lossless, cut=-200), "cut short"),
        (frames(uid.RLELossless, cut=-200), "cut short"),
        (dataset(LEVELS, uid.JPEGLSLossless, Rows=2), "size that its tags say"),
        (dataset(LEVELS, uid.JPEG2000Lossless, Rows=2), "size that its tags say"),
        (dataset(LEVELS, uid.RLELossless, Rows=2), "damaged"),
        (dataset(LEVELS, Rows=8000, Columns=8000), "more than 50,000,000 pixels"),
        (dataset(LEVELS, SOPClassUID="1.2.3", DoseGridScaling=1), "a dose grid"),
        (dataset(LEVELS, PixelData=b""), "no pixels"),
        (dataset(LEVELS, RescaleSlope=0), "RescaleSlope"),
        (dataset(LEVELS, RescaleSlope=1e308), "RescaleSlope"),
        (dataset(LEVELS, PresentationLUTShape="INVERSE"), "either end"),
        (dataset(LEVELS, VOILUTSequence=[table(0, [300], bits=8)]), "descriptor"),
        (dataset(LEVELS, BurnedInAnnotation="YES"), "`allow_burned_in=True`"),
    ],
)
def test_what_is_not_one_sound_picture_is_refused(made, words):
    assert words in refusal(saved(named(made)))


def test_burned_in_text_can_be_allowed_and_stays_marked():
    file = saved(dataset(LEVELS, BurnedInAnnotation="YES"))
    kept = base64.b64decode(kind_for(allow_burned_in=True).text_of(file))
    assert pydicom.dcmread(io.BytesIO(kept)).BurnedInAnnotation == "YES"


def test_a_name_in_a_tag_that_is_read_is_not_quoted():
    tags = {"RescaleSlope": "1.2345678901", "WindowCenter": "9.8765432109", "WindowWidth": 5}
    file = saved(dataset(SIGNED, uid.RLELossless, VOILUTFunction="LINEAR_EXACT", **tags))
    for value in ("1.2345678901", "9.8765432109", "LINEAR_EXACT", "MONOCHROME2 ", "10008.1.2.5\0"):
        refusal(file.replace(value.encode(), NAME.encode()))


def test_damage_anywhere_gives_a_picture_or_a_refusal():
    random = np.random.default_rng(0)
    kind, outcomes = kind_for(), Counter()
    for syntax in (uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *ENCODERS):
        values, bits = (UNSIGNED, 12) if syntax == uid.JPEGExtended12Bit else (LEVELS, 8)
        file = np.frombuffer(saved(named(dataset(values, syntax, bits))), np.uint8)
        for _ in range(12):
            damaged = file.copy()
            damaged[random.integers(132, len(file), 3)] = random.integers(256, size=3)
            try:
                outcomes[kind.decode(damaged.tobytes()).shape] += 1
            except DecodingError as error:
                assert "PLANTED" not in str(error)
                outcomes["refused"] += 1
    assert outcomes.keys() == {"refused", (1, 24, 32)}


def deflated(before=b"", after=b"", **tags):
    """A deflated file, with further bytes before its pixels and after them."""
    file = saved(dataset(LEVELS, uid.DeflatedExplicitVRLittleEndian, **tags))
    start = 144 + int.from_bytes(file[140:144], "little")
    head, marker, pixels = zlib.decompress(file[start:], -15).partition(b"\xe0\x7f\x10\0")
    return file[:start] + zlib.compress(head + before + marker + pixels + after, 1, -15)


def test_a_deflated_file_is_unpacked_only_as_far_as_its_pixels():
    zeros = struct.pack("<HH2s2xI", 0x7001, 0x1001, b"OB", 2**23) + bytes(2**23)
    assert "unpack to more than 4 MiB" in refusal(deflated(before=zeros))
    np.testing.assert_allclose(seen(deflated(after=zeros)), LEVELS / 255, atol=1e-6)
    large = np.resize(UNSIGNED, (1500, 1500))
    scan = readers.read_scan(saved(dataset(large, uid.DeflatedExplicitVRLittleEndian)))
    np.testing.assert_array_equal(scan.values[..., 0], large)


def test_a_request_is_weighed_by_its_headers():
    large = saved(dataset(SIGNED, Rows=7000, Columns=7000))
    with pytest.raises(LimitError, match="Decoding would take"):
        kind_for().weigh([large])


def test_a_codestream_gets_no_more_memory_than_its_header_says():
    made = dataset(np.zeros((250, 250), np.uint8), uid.JPEG2000Lossless)
    stream = codestream(made)
    tiles_of_one_pixel = stream[:24] + struct.pack(">II", 1, 1) + stream[32:]
    made.PixelData = encapsulate([tiles_of_one_pixel])
    assert "damaged" in refusal(saved(made))
    with readers._pool_of(os.getpid()).reader() as reader:
        status = Path(f"/proc/{reader._process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 300_000  # kB. It would take 600,000.


def test_a_reader_that_hangs_is_ended_and_replaced(monkeypatch):
    pool = readers._pool_of(os.getpid())
    pool.end()
    monkeypatch.setattr(readers, "_SECONDS", 0.05)
    empty_tags = struct.pack("<HH2sH", 0x7001, 0x1001, b"LO", 0) * 500_000
    assert "ran out of time" in refusal(deflated(before=empty_tags))
    monkeypatch.undo()
    assert seen(deflated()).any()


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setattr(readers, "_pool_of", lambda _: readers._Pool())
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install pydicom imagecodecs" in refusal(saved(dataset(LEVELS)))
