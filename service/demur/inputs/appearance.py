"""How far a picture's plain statistics lie from those of the training pictures.

Each finding scores 0 for the median training picture, and 1 where one in a hundred lies beyond.
Distances between pixels would not do: an empty picture lies nearer to their mean than a real one.
"""

from dataclasses import dataclass, fields

import numpy as np

from demur.arrays import Array, Floats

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
    total = np.sum([part @ part.swapaxes(1, 2) for part in flat], axis=0, dtype=np.float64)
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
