"""Makes more rows from a few: varied ones, that might well come, and spoilt ones, that shouldn't.

A compressed version's student learns from both, and is tested on whether it lets spoilt ones pass.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from demur.arrays import Array, Bools, Floats

_SLIPS = (-1, 0, 0.001, 0.01, 0.1, 0.3, 3, 10, 100, 1000)  # factors, as of a wrong unit
_JITTER = 0.3  # of a column's standard deviation, at most
_SWAPPED = 0.3  # of the columns, at most
_MOST_FAULTS = 0.1  # of the columns of a wide row


# Flat rows. Only the columns that are `continuous` may get values that no row had.


def varied_rows(rows: Floats, continuous: Bools, random: Generator) -> Floats:
    """Gives each row some of another's values, and a little noise."""
    others = random.permutation(rows)
    is_swapped = random.random(rows.shape) < random.uniform(0, _SWAPPED, (len(rows), 1))
    varied = np.where(is_swapped, others, rows)
    noise = random.normal(size=rows.shape) * random.uniform(0, _JITTER, (len(rows), 1))
    return np.asarray(varied + noise * spreads_of(rows) * continuous)


def spoilt_rows(rows: Floats, continuous: Bools, random: Generator) -> Floats:
    """Scales or shifts a few values of each row, or takes each value from a row of its own."""
    count, width = rows.shape
    is_faulty = random.random(rows.shape) < random.uniform(0, _MOST_FAULTS, (count, 1))
    is_faulty[np.arange(count), random.integers(width, size=count)] = True
    is_faulty &= continuous
    scaled = rows * random.choice(_SLIPS, (count, 1))
    shifted = rows + random.normal(0, 3, (count, 1)) * spreads_of(rows)
    ways = [
        np.where(is_faulty, scaled, rows),
        np.where(is_faulty, shifted, rows),
        random.permuted(rows, axis=0),
    ]
    return np.asarray(np.choose(random.integers(len(ways), size=(count, 1)), ways))


def spreads_of(rows: Floats) -> Floats:
    """Gives each column's standard deviation, without its gaps."""
    return np.asarray(np.ma.masked_invalid(rows).std(axis=0).filled(0))


# A picture, as (channels, height, width) from 0 to 1


def varied_picture(picture: Array, other: Array, random: Generator) -> Array:
    """Mirrors and moves a picture, changes its light, and lets another show through."""
    flipped = tuple(axis for axis in (1, 2) if random.random() < 0.5)
    moves = np.rint(random.normal(0, 0.04, 2) * picture.shape[1:]).astype(int)
    moved = np.roll(np.flip(picture, flipped), moves, axis=(1, 2))
    share = random.beta(0.3, 2)
    lit = ((1 - share) * moved + share * other) * random.normal(1, 0.04)
    return np.asarray(lit.clip(0, 1), np.float32)


def spoilt_picture(picture: Array, random: Generator) -> Array:
    """Spoils the light, the colours or the detail of a picture, or covers a part of it."""
    rows, columns = np.indices(picture.shape[1:])
    block = int(random.integers(2, 9))
    is_covered = (rows < random.integers(picture.shape[1])) == (random.random() < 0.5)
    ways: list[Callable[[], Array]] = [
        lambda: 1 - picture,
        lambda: picture * random.uniform(0.2, 1.8),
        lambda: picture ** random.lognormal(0, 0.7),
        lambda: picture * random.normal(1, 0.2, (len(picture), 1, 1)),
        lambda: picture[random.integers(len(picture), size=len(picture))],
        lambda: picture + random.normal(0, random.uniform(0.01, 0.2), picture.shape),
        lambda: picture[:, rows // block * block, columns // block * block],
        lambda: np.where(is_covered, random.random(), picture),
    ]
    return np.asarray(ways[random.integers(len(ways))]().clip(0, 1), np.float32)


# A sequence, as (steps, channels) with NaN for a gap


def varied_steps(steps: Array, spreads: Floats, fewest: int, random: Generator) -> Array:
    """Cuts a stretch out of a sequence, and moves each channel by a little of its spread."""
    length = random.integers(max(fewest, len(steps) // 2), len(steps) + 1)
    start = random.integers(len(steps) - length + 1)
    moves = random.normal(size=len(spreads)) * random.uniform(0, _JITTER) * spreads
    return np.asarray(steps[start : start + length] + moves)


def spoilt_steps(steps: Array, random: Generator) -> Array:
    """Scales one channel, throughout or at one step."""
    spoilt = steps.astype(np.float64)
    where = random.integers(len(steps)) if random.random() < 0.5 else slice(None)
    spoilt[where, random.integers(steps.shape[1])] *= random.choice(_SLIPS)
    return spoilt


# A text


def varied_text(text: str, other: str, random: Generator) -> str:
    """Joins the start of a text to the end of another."""
    first, second = text.split(), other.split()
    share = random.random()
    return " ".join([*first[: round(share * len(first))], *second[round(share * len(second)) :]])


def spoilt_text(text: str, random: Generator) -> str:
    """Jumbles some of a text's words in themselves, or all of them among each other."""
    words = text.split()
    if random.random() < 0.25:
        return " ".join(_jumbled(words, random))
    share = random.random()
    return " ".join(
        "".join(_jumbled(word, random)) if random.random() < share else word for word in words
    )


def _jumbled(parts: Sequence[str], random: Generator) -> list[str]:
    return [parts[place] for place in random.permutation(len(parts))]
