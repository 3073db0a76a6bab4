"""How far a picture's plain statistics lie from those of the training pictures.

Each finding scores 0 for the median training picture, and 1 where one in a hundred lies beyond.
Distances between pixels would not do: an empty picture lies nearer to their mean than a real one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.maths.folds import held_out, usual_and_unit

_FINDINGS = (
    "blank",
    "too dark",
    "too bright",
    "low contrast",
    "high contrast",
    "lacks colour",
    "too colourful",
    "blurred",
    "noisy or sharpened",
    "unusual colours",
)

_LEVEL = 1 / 255
# Brightness, red against blue, and green against both.
_OPPONENTS = np.array([[4, 4, 4], [6, 0, -6], [-3, 6, -3]], np.float32) / 12
_FINE, _COARSE = 3, 8  # pixels. Any nearer, the blocks of a JPEG would pass for detail.

# The palette is a mixture of Gaussians, which are its parts.
_MOST_PARTS = 5
_ROWS_PER_PART = 150
_ROUNDS = 30
_LEAST_UNIT = 0.02  # so that rounding can't stand out, where all pictures are alike in one way
_LEAST_SPREAD = 2e-3
_RIDGE = 1e-3


def statistics(pictures: Array) -> tuple[Floats, Floats]:
    """Measures brightness, contrast, saturation and sharpness, and apart from those the colours.

    Of the colours it takes their mean, and how they vary together, overall and across edges.
    """
    count, _, height, width = pictures.shape
    pixels = np.broadcast_to(pictures, (count, 3, height, width)).reshape(count, 3, -1)
    opposed = _OPPONENTS @ pixels
    means = opposed.mean(axis=2, keepdims=True)
    planes = opposed.reshape(count, 3, height, width)
    both_ways = (planes, planes.swapaxes(2, 3))
    steps = [lines[:, :, _FINE:] - lines[:, :, :-_FINE] for lines in both_ways]
    overall = _covariation([opposed - means])
    saturation = _log(np.ptp(pixels, axis=1).mean(axis=1, dtype=np.float64))
    sharpness = _log(_bends(planes[:, 0], _FINE)) - _log(_bends(planes[:, 0], _COARSE))
    plain = np.column_stack([means[:, 0], overall[:, 0], saturation, sharpness])
    return plain, np.hstack([means[..., 0], overall, _covariation(steps)])


def _covariation(offsets: list[Array]) -> Floats:
    """Returns three spreads, how each tint follows the brightness, and the tints' correlation."""
    flat = [part.reshape(len(part), 3, part[0, 0].size) for part in offsets]
    # Nine dot products take a fraction of the time of one matrix product so thin.
    by_part = [np.vecdot(part[:, :, None], part[:, None]) for part in flat]
    total = np.sum(by_part, axis=0, dtype=np.float64)
    products = total / max(sum(part.shape[2] for part in flat), 1) + np.eye(3) * (_LEVEL / 4) ** 2
    variances = products[:, [0, 1, 2], [0, 1, 2]]
    correlation = products[:, 1, 2] / np.sqrt(variances[:, 1] * variances[:, 2])
    return np.column_stack(
        [np.log(variances) / 2, products[:, 0, 1:] / variances[:, :1], correlation]
    )


def finding(scores: Floats, enough: float) -> str | None:
    """Names the plainest finding that scores `enough`, since a blank picture is faint too."""
    for place in (0, int(scores[:-1].argmax()), -1):
        if scores[place] >= enough:
            return _FINDINGS[place]
    return None


def _bends(light: Array, step: int) -> Floats:
    """Returns the typical second difference of brightness, between pixels so far apart."""
    total = np.zeros(len(light))
    for lines in (light, light.swapaxes(1, 2)):
        gap = min(step, (lines.shape[1] - 1) // 2)
        if gap:
            bends = lines[:, 2 * gap :] - 2 * lines[:, gap:-gap] + lines[:, : -2 * gap]
            total += np.square(bends).mean(axis=(1, 2), dtype=np.float64)
    return np.sqrt(total)


def _log(amounts: Floats) -> Floats:
    return np.log(amounts + _LEVEL / 4)


@dataclass
class Palette:
    """A mixture of Gaussians for colours, since each class or stain has its own."""

    centres: Floats  # (parts, statistics)
    whiteners: Floats  # (parts, statistics, statistics)
    costs: Floats  # (parts,): twice the negative log-density at each centre

    def surprises(self, colours: Floats) -> Floats:
        """Returns twice the negative log-density, as (parts, rows)."""
        whitened = (colours - self.centres[:, None]) @ self.whiteners
        surprises: Floats = np.vecdot(whitened, whitened) + self.costs[:, None]
        return surprises


def departures(plain: Floats, colours: Floats, palette: Palette) -> Floats:
    """Returns (rows, findings), each of which rises with its finding, in its own units."""
    flatness = np.maximum(np.log(_LEVEL) - plain[:, 1], 0)
    both_ways = (plain[..., None] * [-1, 1]).reshape(len(plain), -1)
    strangeness = np.sqrt(palette.surprises(colours).min(axis=0) - palette.costs.min())
    return np.column_stack([flatness, both_ways, strangeness])


@dataclass
class Appearance(Palette):
    """How the training pictures look."""

    usual: Floats  # by finding, the departure that scores 0
    units: Floats

    def arrays(self) -> dict[str, Array]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def scores(self, pictures: Array) -> Floats:
        """Returns (rows, findings), on which 0 is usual and 1 is rare."""
        return (departures(*statistics(pictures), self) - self.usual) / self.units


# Fitting


def fit_appearance(batches: Iterable[Array]) -> tuple[Appearance, Floats]:
    """Returns the usual look, and each picture's highest score from a fit that left it out."""
    plain, colours = map(np.concatenate, zip(*map(statistics, batches), strict=True))

    def score(kept: Bools, left_out: Bools) -> Floats:
        return departures(plain[left_out], colours[left_out], _fit_palette(colours[kept]))

    scores = held_out(len(plain), score)
    usual, units = usual_and_unit(scores, _LEAST_UNIT)
    appearance = Appearance(**vars(_fit_palette(colours)), usual=usual, units=units)

    def highest(kept: Bools, left_out: Bools) -> Floats:
        fold_usual, fold_units = usual_and_unit(scores[kept], _LEAST_UNIT)
        return np.asarray(((scores[left_out] - fold_usual) / fold_units).max(axis=1))

    return appearance, held_out(len(scores), highest)


def _fit_palette(colours: Floats) -> Palette:
    """Fits the mixture by expectation-maximisation, from even slices along the main axis."""
    count, width = colours.shape
    parts = int(np.clip(count // _ROWS_PER_PART, 1, _MOST_PARTS))
    scale = np.maximum(colours.std(axis=0), _LEAST_SPREAD)
    standard = (colours - colours.mean(axis=0)) / scale
    main_axis = np.linalg.eigh(standard.T @ standard)[1][:, -1]
    ranks = (standard @ main_axis).argsort().argsort()
    shares = np.eye(parts)[ranks * parts // count].T
    for _ in range(_ROUNDS):
        # One row's worth of the overall spread keeps a part from closing in on a few pictures.
        sizes = shares.sum(axis=1) + 1
        centres = (shares @ colours + colours.mean(axis=0)) / sizes[:, None]
        offsets = (colours - centres[:, None]) / scale
        scatter = (offsets * shares[..., None]).swapaxes(1, 2) @ offsets + np.eye(width)
        variances, axes = np.linalg.eigh(scatter / sizes[:, None, None] + _RIDGE * np.eye(width))
        whiteners = axes / scale[:, None] / np.sqrt(variances[:, None])
        palette = Palette(centres, whiteners, np.log(variances).sum(axis=1) - 2 * np.log(sizes))
        surprises = palette.surprises(colours)
        shares = np.exp((surprises.min(axis=0) - surprises) / 2)
        shares /= shares.sum(axis=0)
    return palette
