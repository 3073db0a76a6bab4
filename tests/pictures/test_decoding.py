import base64
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import demur
from support import onnx_members
from support.pictures import mirror, png, row, saved

LEVELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
IMAGE = Image.fromarray(LEVELS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return demur.load(mirror(tmp_path_factory.mktemp("mirror") / "m", (3, 4, 6)))


def seen(model, picture):
    (prediction,) = model.predict([picture]).predictions
    return np.reshape(prediction.mean, model.metadata()["schema"]["inputs"][0]["shape"])


def assert_sees(model, picture, levels, top=255):
    expected = np.broadcast_to(np.atleast_3d(levels).transpose(2, 0, 1) / top, (3, 4, 6))
    assert seen(model, picture) == pytest.approx(expected, abs=1e-6)


def test_every_form_of_a_row_gives_rgb_from_0_to_1_with_channels_first(model, tmp_path):
    IMAGE.save(path := tmp_path / "a.png")
    wrapped = {"b64": base64.encodebytes(saved(IMAGE)).decode()}
    address = {"b64": "data:image/png;base64," + base64.urlsafe_b64encode(saved(IMAGE)).decode()}
    for form in (
        row(IMAGE),
        wrapped,
        address,
        {"image": row(IMAGE)},
        saved(IMAGE),
        IMAGE,
        path,
        str(path),
    ):
        assert_sees(model, form, LEVELS)


def test_grey_palette_opaque_and_16_bit_files_are_read_rightly(model):
    deep = np.arange(24, dtype=np.uint16).reshape(4, 6) * 2801
    assert_sees(model, saved(Image.fromarray(deep)), deep, 65535)
    assert_sees(model, saved(Image.fromarray(LEVELS[..., 0])), LEVELS[..., 0])
    assert_sees(model, saved(Image.fromarray(LEVELS[..., 0] > 99)), LEVELS[..., 0] > 99, 1)
    assert_sees(model, saved(IMAGE.convert("RGBA")), LEVELS)
    assert_sees(model, saved(IMAGE.quantize(24)), LEVELS)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_picture_is_turned_as_its_exif_says(model, format):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    lying = np.rot90(np.repeat([[0, 0, 0, 250, 250, 250]], 4, 0).astype(np.uint8))
    found = seen(model, saved(Image.fromarray(lying), format, exif=exif, quality=100))
    assert found[0] == pytest.approx(np.rot90(lying, -1) / 255, abs=0.02)


def test_the_shorter_side_is_resized_and_the_middle_cut_out_and_normalised(tmp_path):
    options = {"resize": 5, "interpolation": "bicubic", "pixel_mean": "0.1,0.2,0.3", "pixel_std": 2}
    model = demur.load(mirror(tmp_path / "m", (3, 4, 4), **options))
    tall = Image.fromarray(np.random.default_rng(1).integers(256, size=(29, 16, 3), dtype=np.uint8))
    # As in torchvision, 9.06 is cut down to 9, and the margins 2.5 and 0.5 round to even numbers.
    levels = np.asarray(tall.resize((5, 9), Image.BICUBIC))[2:6, :4]
    expected = (levels / 255 - [0.1, 0.2, 0.3]) / 2
    assert seen(model, tall) == pytest.approx(expected.transpose(2, 0, 1), abs=1e-6)


def test_a_picture_that_resizing_would_make_too_large_is_refused(tmp_path):
    model = demur.load(mirror(tmp_path / "m", (3, 4, 4), resize=30))
    with pytest.raises(demur.DemurError, match="too long and thin"):
        model.predict([png(1, 60_000)])


def test_grey_members_get_one_channel(tmp_path):
    model = demur.load(mirror(tmp_path / "m", (1, 4, 6), grey=True))
    assert seen(model, IMAGE)[0] == pytest.approx(LEVELS @ [0.299, 0.587, 0.114] / 255, abs=3e-3)


def see_through():
    image = IMAGE.convert("RGBA")
    image.putpixel((0, 0), (1, 2, 3, 254))
    return saved(image)


@pytest.mark.parametrize(
    ("picture", "why"),
    [
        (see_through(), "transparent"),
        (saved(IMAGE, transparency=tuple(LEVELS[0, 0].tolist())), "transparent"),
        (saved(IMAGE.convert("CMYK"), "JPEG"), "CMYK"),
        (saved(IMAGE, save_all=True, append_images=[IMAGE.rotate(180)]), "animation"),
        (saved(IMAGE, "GIF"), "no PNG, JPEG or DICOM"),
        (saved(IMAGE)[:70], "cut short"),
        (saved(IMAGE, "JPEG")[:-20], "cut short"),
        (png(8000, 7000), "more than 50,000,000 pixels"),
        (png(10_000, 10_000), "more than 50,000,000 pixels"),
        (png(60_000, 60_000), "more than 50,000,000 pixels"),
        (png(49_000_000, 1), "a side of more than 100,000"),
        (png(1, 100_001), "a side of more than 100,000"),
        ({"b64": "not base64!"}, "must be"),
        ({"b64": 7}, "must be"),
        (LEVELS.tolist(), "must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_rightly_is_refused_by_row(model, picture, why):
    with pytest.raises(demur.DemurError, match=f"Row 1: 'image' .*{why}") as caught:
        model.predict([IMAGE, picture])
    assert caught.value.status == 422
    good, bad = model.predict([IMAGE, picture], on_bad_row="abstain").predictions
    assert good.mean and (bad.decision, bad.reasons[0].code) == ("abstain", "invalid-row")


@settings(max_examples=150)
@given(st.sampled_from(["PNG", "JPEG"]), st.integers(0, 999), st.integers(0, 255))
def test_a_changed_byte_gives_an_answer_or_a_refusal(model, format, place, byte):
    file = bytearray(saved(IMAGE, format))
    file[place % len(file)] = byte
    try:
        assert np.isfinite(seen(model, bytes(file))).all()
    except demur.DemurError as error:
        assert error.status == 422


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"resize": 5}, "can't be smaller"),
        ({"pixel_mean": 128}, "by 255"),
        ({"pixel_std": 0}, "above 0"),
        ({"pixel_mean": "1,2"}, "each of the 3"),
        ({"interpolation": "sharp"}, "bicubic"),
        ({"grey": True}, r"shape \[3, 4, 6\].*`grey=True`"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, why):
    with pytest.raises(demur.DemurError, match=why):
        mirror(tmp_path / "m", (3, 4, 6), **options)


def test_16_bit_colour_keeps_every_bit(model):
    deep = np.random.default_rng(0).integers(65536, size=(4, 6, 3)).astype(">u2")
    lines = b"".join(b"\0" + line.tobytes() for line in deep)
    assert_sees(model, png(6, 4, bits=16, lines=lines), deep, 65535)


def test_a_mistyped_exif_field_does_no_harm(model):
    turned = struct.pack("<HHII", 0x0112, 3, 1, 3)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + resolution_as_text + bytes(4)
    plain = seen(model, saved(IMAGE, "JPEG"))
    assert seen(model, saved(IMAGE, "JPEG", exif=exif)) == pytest.approx(plain[:, ::-1, ::-1])


def test_squash_stretches_the_whole_picture_before_it_crops(tmp_path):
    squashing = demur.load(mirror(tmp_path / "m", (3, 4, 4), resize=6, crop_mode="squash"))
    expected = np.asarray(IMAGE.resize((6, 6), Image.BILINEAR))[1:5, 1:5] / 255
    assert seen(squashing, IMAGE) == pytest.approx(expected.transpose(2, 0, 1), abs=1e-6)


def test_border_fits_the_whole_picture_within_the_mean_colour(tmp_path):
    options = {"resize": 6, "crop_mode": "border", "pixel_mean": 0.4, "pixel_std": 1}
    bordering = demur.load(mirror(tmp_path / "m", (3, 6, 6), **options))
    expected = np.pad(LEVELS / 255 - 0.4, [(1, 1), (0, 0), (0, 0)])
    assert seen(bordering, IMAGE) == pytest.approx(expected.transpose(2, 0, 1), abs=1e-6)


def test_members_with_channels_last_get_them_so(tmp_path):
    nodes = [("Flatten", ["x"], "flat"), ("Add", ["flat", "b"], "y")]
    graphs = [onnx_members.graph(nodes, {"b": [bias]}, (4, 6, 3)) for bias in (-1.0, 1.0)]
    version = onnx_members.bundle(graphs, tmp_path / "m", "mean", noise_variance=0, image=(4, 6))
    (prediction,) = demur.load(version).predict([IMAGE]).predictions
    assert prediction.mean == pytest.approx(LEVELS.ravel() / 255, abs=1e-6)
