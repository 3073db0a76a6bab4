import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import demur
from demur.bundle import store
from support import pictures

CLEAN = [image for _, image in pictures.cells(400, 5)]


def novel(model, images):
    predictions = model.predict(images).predictions
    return [
        reason.feature for row in predictions for reason in row.reasons if reason.code == "novelty"
    ]


def test_few_clean_pictures_are_novel_and_their_labels_are_right(cells):
    model = demur.load(cells)
    assert len(novel(model, CLEAN)) <= 0.05 * len(CLEAN)
    assert [row.label for row in model.predict(CLEAN[:20]).predictions] == ["blue", "red"] * 10


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        # The very colour of the mean picture, from which it lies at no distance.
        (lambda image: image.resize((1, 1), Image.BOX).resize((40, 40)), "blank"),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.5), "too dark"),
        (lambda image: ImageEnhance.Brightness(image).enhance(1.3), "too bright"),
        (ImageOps.invert, "too dark"),
        (ImageOps.grayscale, "lacks colour"),
        (lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 16)), "blurred"),
        (lambda image: Image.merge("RGB", image.split()[::-1]), "unusual colours"),
    ],
)
def test_a_spoilt_picture_is_held_and_the_reason_says_how(cells, spoil, why):
    reasons = novel(demur.load(cells), list(map(spoil, CLEAN[:40])))
    assert len(reasons) >= 35
    assert reasons.count(why) >= 30


def test_the_members_features_catch_what_no_statistic_does(cells):
    """The same pixels, in another place."""
    moved = [
        Image.fromarray(np.roll(image, (image.height // 2, 0), (0, 1))) for image in CLEAN[:40]
    ]
    reasons = novel(demur.load(cells), moved)
    assert len(reasons) == 40
    assert reasons.count("unfamiliar content") >= 20


def test_a_lone_picture_has_the_novelty_that_it_has_in_a_batch(cells):
    model = demur.load(cells)
    together = model.predict(CLEAN[:5], detail=True).predictions
    for image, among_others in zip(CLEAN, together, strict=False):
        (alone,) = model.predict([image], detail=True).predictions
        assert alone.signals["novelty"] == pytest.approx(among_others.signals["novelty"], abs=1e-3)


def test_a_bundle_keeps_nothing_that_looks_like_a_training_picture(cells):
    bundle = store.read(cells)
    assert sum(array.size for array in bundle.arrays("novelty.npz").values()) < 32 * 32
    stored = bundle.arrays("replay.npz")["rows"]
    neighbours = np.corrcoef(stored[:, 1:].ravel(), stored[:, :-1].ravel())[0, 1]
    assert abs(neighbours) < 0.05
