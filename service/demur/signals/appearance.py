"""How far a picture's plain statistics lie from those of the training pictures.

Each finding scores 0 for the median training picture, and 1 where one in a hundred lies beyond.
Distances between pixels would not do: an empty picture lies nearer to their mean than a real one.
"""

from dataclasses import dataclass, fields

import numpy as np

from demur.arrays import Array, Floats

_FINDINGS = (
    *("blank", "too dark", "too bright", "low contrast", "high contrast"),
    *("lacks colour", "too colourful", "blurred", "noisy or sharpened", "unusual colours"),
)

_LEVEL = 1 / 255
# Brightness, red against blue, and green against both.
_OPPONENTS = np.array([[4, 4, 4], [6, 0, -6], [-3, 6, -3]], np.float32) / 12
_FINE, _COARSE = 3, 8  # pixels. Any nearer, the blocks of a JPEG would pass for detail.


def statistics(pictures: Array) -> tuple[Floats, Floats]:
    """Brightness, contrast, saturation and sharpness; and then those of the colours.

    These are their mean, and how they vary together over the whole picture and across its edges.
    """
    count, _, height, width = pictures.shape
    pixels = np.broadcast_to(pictures, (count, 3, height, width)).reshape(count, 3, -1)
    opposed = _OPPONENTS @ pixels
    means, planes = opposed.mean(axis=2, keepdims=True), opposed.reshape(count, 3, height, width)
    steps = [it[:, :, _FINE:] - it[:, :, :-_FINE] for it in (planes, planes.swapaxes(2, 3))]
    overall = _covariation([opposed - means])
    saturation = _log(np.ptp(pixels, axis=1).mean(axis=1, dtype=np.float64))
    sharpness = _log(_bends(planes[:, 0], _FINE)) - _log(_bends(planes[:, 0], _COARSE))
    plain = np.column_stack([means[:, 0], overall[:, 0], saturation, sharpness])
    return plain, np.hstack([means[..., 0], overall, _covariation(steps)])


def _covariation(offsets: list[Array]) -> Floats:
    """Three spreads, how each tint follows the brightness, and how the tints follow each other."""
    flat = [it.reshape(len(it), 3, it[0, 0].size) for it in offsets]
    total = np.sum([it @ it.swapaxes(1, 2) for it in flat], axis=0, dtype=np.float64)
    products = total / max(sum(it.shape[2] for it in flat), 1) + np.eye(3) * (_LEVEL / 4) ** 2
    variances = products[:, [0, 1, 2], [0, 1, 2]]
    correlation = products[:, 1, 2] / np.sqrt(variances[:, 1] * variances[:, 2])
    return np.column_stack(
        [np.log(variances) / 2, products[:, 0, 1:] / variances[:, :1], correlation]
    )


def finding(scores: Floats, enough: float) -> str | None:
    """The plainest that scores `enough`: a blank one is faint too, and a dark one off colour."""
    for at in (0, int(scores[:-1].argmax()), -1):
        if scores[at] >= enough:
            return _FINDINGS[at]
    return None


def _bends(light: Array, step: int) -> Floats:
    """The typical second difference of brightness, between pixels so far apart."""
    total = np.zeros(len(light))
    for lines in (light, light.swapaxes(1, 2)):
        if own := min(step, (lines.shape[1] - 1) // 2):
            bends = lines[:, 2 * own :] - 2 * lines[:, own:-own] + lines[:, : -2 * own]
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
        """(parts, rows): twice the negative log-density."""
        whitened = (colours - self.centres[:, None]) @ self.whiteners
        found: Floats = np.vecdot(whitened, whitened) + self.costs[:, None]
        return found


def departures(plain: Floats, colours: Floats, palette: Palette) -> Floats:
    """(rows, findings), each rising with its finding, in its own units."""
    flatness = np.maximum(np.log(_LEVEL) - plain[:, 1], 0)
    both_ways = (plain[..., None] * [-1, 1]).reshape(len(plain), -1)
    strangeness = np.sqrt(palette.surprises(colours).min(axis=0) - palette.costs.min())
    return np.column_stack([flatness, both_ways, strangeness])


@dataclass
class Appearance(Palette):
    usual: Floats  # by finding, the departure that scores 0
    units: Floats

    def arrays(self) -> dict[str, Array]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def scores(self, pictures: Array) -> Floats:
        """(rows, findings)"""
        return (departures(*statistics(pictures), self) - self.usual) / self.units
