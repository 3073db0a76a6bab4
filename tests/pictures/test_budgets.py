"""What decoding may cost. Limits are tried on headers, and strips on small pictures."""

import struct
import tracemalloc
import weakref

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from demur.bundle.schema import Input, Picture, Schema
from demur.errors import LimitError
from demur.inputs import picture_file, pixels
from demur.inputs.picture import PictureInput, from_base64
from support.pictures import png, row, saved

RESIZING = Picture(resize=(32,), interpolation="bicubic", mean=(0,), std=(1,))
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8))


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(pixels, "_WHOLE_PIXELS", 0)
    monkeypatch.setattr(picture_file, "STRIP_PIXELS", 800)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def jpeg(width, height, **options):
    """A JPEG file that claims a size, and holds no such pixels."""
    file = saved(NOISE, "JPEG", **options)
    return file.replace(struct.pack(">BHH", 8, 150, 200), struct.pack(">BHH", 8, height, width), 1)


def input_kind(side, resize):
    picture = Picture(resize=(resize,), interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3)
    image = Input(name="image", shape=(3, side, side), dtype="float32")
    return PictureInput(Schema(inputs=(image,), image=picture))


def require_affordable(files):
    input_kind(224, resize=256).weigh(list(map(row, files)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1"])
def test_strips_and_channels_give_the_pixels_of_the_whole(all_are_large, mode, orientation):
    image = NOISE.crop((0, 0, 64, 32)).convert(mode)
    image.info["exif"] = turned(orientation).tobytes()
    file = saved(image, exif=image.info["exif"])
    stretching = RESIZING.model_copy(update={"resize": ()})
    for channels, wanted in ((3, "RGB"), (1, "L")):
        whole = ImageOps.exif_transpose(image).convert(wanted).resize((9, 7), Image.BICUBIC)
        found = pixels.decode(file, stretching, (channels, 7, 9))
        assert (found == np.atleast_3d(whole).transpose(2, 0, 1)).all()


def test_a_transparent_pixel_in_the_last_strip_is_found(all_are_large):
    image = NOISE.convert("RGBA")
    image.putpixel((199, 149), (0, 0, 0, 254))
    with pytest.raises(picture_file.PictureError, match="transparent"):
        pixels.decode(saved(image), RESIZING, (3, 32, 32))


@pytest.mark.parametrize(
    ("file", "plane_bytes"),
    [
        (saved(NOISE.convert("RGBA"), exif=turned(6)), 1),
        (saved(NOISE.convert("P")), 1),
        (saved(NOISE, "JPEG", exif=turned(3), progressive=True), 1),
        (saved(Image.new("I;16", NOISE.size), exif=turned(8)), 4),
        (png(*NOISE.size, bits=16, lines=bytes(150 * (1 + 6 * 200))), 4),
    ],
    ids=["RGBA", "palette", "JPEG", "16-bit grey", "16-bit colour"],
)
def test_only_one_channel_stands_beside_the_picture(all_are_large, monkeypatch, file, plane_bytes):
    made, totals, new = [], [], Image.Image._new

    def size_of(image):
        if image is None or isinstance(image._im, Image.DeferredError):
            return 0  # dropped, or closed
        return image.width * image.height * (1 if image.mode in ("L", "P") else 4)

    def noted(self, core):
        image = new(self, core)
        made[:] = [weakref.ref(image), *(held for held in made if size_of(held()))]
        totals.append(sum(size_of(held()) for held in made))
        return image

    monkeypatch.setattr(Image.Image, "_new", noted)
    pixels.decode(file, RESIZING, (3, 32, 32))
    assert 1 <= max(totals) / (plane_bytes * 150 * 200) < 1.5


def test_a_requests_rows_are_held_once():
    kind, rows = input_kind(32, resize=32), [row(png(1, 1, lines=bytes(4)))] * 400
    kind.read(rows[:1])
    tracemalloc.start()
    try:
        (column,) = kind.read(rows).columns.values()
        assert tracemalloc.get_traced_memory()[1] < 1.2 * column.nbytes
    finally:
        tracemalloc.stop()


def test_sound_pictures_are_affordable():
    require_affordable([jpeg(8000, 6000)] * 5)
    require_affordable([jpeg(8000, 6000, progressive=True)])
    require_affordable([jpeg(16_000, 3000), png(60_000, 600), png(6000, 4000, bits=16)])
    require_affordable([png(7000, 7000, bits=16, colour=False)])
    require_affordable([jpeg(1600, 1200)] * 111)


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ([jpeg(8000, 6000)] * 6, "pixels in all"),
        ([png(1, 700)] * 6, "pixels in all"),  # each is resized to 256 by 179,200
        ([png(1, 1)] * 112, "at most 111 pictures"),
        ([jpeg(8000, 6000, progressive=True, subsampling=0)], "481 MB at row 0"),
        ([png(1, 1), png(7000, 7000, bits=16)], "MB at row 1"),
        ([png(1, 1)] * 110 + [jpeg(8000, 6000)], "MB at row 110"),
    ],
)
def test_a_request_that_would_cost_too_much_is_refused_by_its_headers(files, why):
    with pytest.raises(LimitError, match=why):
        require_affordable(files)


def test_a_jpeg_of_endless_scans_is_refused_unless_they_are_metadata():
    file = saved(NOISE, "JPEG", progressive=True, comment=b"\xff\xda\x00\x02" * 60)
    pixels.decode(file, RESIZING, (3, 32, 32))
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    with pytest.raises(picture_file.PictureError, match="more than 50 scans"):
        pixels.decode(file[:-2] + last_scan * 50 + file[-2:], RESIZING, (3, 32, 32))


def test_base64_of_several_pieces_is_read_whole():
    file = np.random.default_rng(0).bytes(2_000_000)
    assert from_base64(row(file)["b64"]) == file


def with_texts(count, zip=False):
    notes = PngImagePlugin.PngInfo()
    for number in range(count):
        notes.add_text(f"note{number}", "", zip)
    return saved(NOISE, pnginfo=notes)


def test_endless_metadata_is_refused_before_it_is_read():
    plain = saved(NOISE, "JPEG")
    for file in (with_texts(2001), plain[:2] + b"\xff\xe5\x00\x02" * 2001 + plain[2:]):
        with pytest.raises(picture_file.PictureError, match="pieces of metadata"):
            pixels.decode(file, RESIZING, (3, 32, 32))
    pixels.decode(with_texts(1000), RESIZING, (3, 32, 32))
    with pytest.raises(LimitError, match="compressed profiles"):
        require_affordable([with_texts(1900, zip=True)] * 7)
