"""Finds rows that are one case over again: exact copies, and copies with a little noise added.

With a few coarse features, different cases have the same row too. Those show themselves by their
different outcomes, or by how often such rows would meet by chance.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from demur.arrays import Array, Floats, Ints
from demur.core.maths.blocks import blocks
from demur.core.maths.dependence import usual_size
from demur.core.maths.fingerprints import whole_hashes

_HARMLESS = 1.05  # rows in the cluster of the average row
_OWN_OUTCOMES = 0.5  # the variance of outcomes within clusters, over that of all the errors
_CROWDED = 0.2  # of rows made from shuffled columns, that match a real row
_FEWEST_COUNTS = 8  # different rows, for a common factor of their counts to be no accident

# In units of the distance between two rows at random. A cluster must have room around it.
_RADII = (0.1, 0.03, 0.01)
_ROOM = 2  # times its radius
_STILL_APART = 0.8  # of the clusters, at that wider radius
_LARGEST_CLUSTER = 0.05  # of the rows. More is a dense region.
_DIMENSIONS = 12
_NEIGHBOURS = 12
_SLICE_ROWS = 20_000
_SURVEYED_ROWS = 5000
_SURVEYED_COLUMNS = 200


def find_copies(rows: Floats, outcomes: Floats, errors: Floats) -> Ints | None:
    """Gives each row a label that its copies share, or None if there are no copies.

    `outcomes` and `errors` are (rows, any), in one unit.
    """
    _, firsts, exact = np.unique(whole_hashes(rows), return_index=True, return_inverse=True)
    near = _near_clusters(rows, firsts)
    if near is not None and _share_outcomes(near[exact], outcomes, errors):
        return near[exact]
    are_cases = usual_size(exact) > _HARMLESS and _share_outcomes(exact, outcomes, errors)
    if are_cases and not _meet_by_chance(np.nan_to_num(rows[firsts], copy=False)):
        return exact
    return _repeated_whole(rows, outcomes)


def chance_of_equal_rows(rows: Floats) -> float:
    """Estimates the chance that two rows are equal, if each feature were drawn by itself."""
    random = np.random.default_rng(0)
    some = rows[random.permutation(len(rows))[:_SURVEYED_ROWS]]
    columns = random.permutation(rows.shape[1])[:_SURVEYED_COLUMNS]
    pairs = math.comb(len(some), 2)
    chance = 1.0
    for values in some[:, columns].astype(np.float32).T:
        counts = np.unique(values, return_counts=True)[1]
        equal_pairs = (counts * (counts - 1) // 2).sum()
        # Values that never met here may still meet among more rows.
        chance *= max(equal_pairs, 0.5) / pairs
    return max(chance, math.ulp(1))


def _share_outcomes(labels: Ints, outcomes: Floats, errors: Floats) -> bool:
    """Says whether the rows of a cluster have much the same outcome.

    Each cluster counts once, so that one large cluster can't hide the others.
    """
    sizes = np.bincount(labels)
    repeated = sizes > 1
    within = 0.0
    for values in outcomes.T:
        rest = values - (np.bincount(labels, values) / sizes)[labels]
        within += float(np.mean(np.bincount(labels, rest**2)[repeated] / (sizes[repeated] - 1)))
    return within <= _OWN_OUTCOMES * float((errors**2).sum(axis=1).mean())


def _meet_by_chance(distinct: Floats) -> bool:
    """Says whether the features are so coarse that most combinations of their values occur."""
    shuffled = np.random.default_rng(0).permuted(distinct, axis=0)
    has_few_values = all(2 * len(np.unique(column)) <= len(distinct) for column in distinct.T)
    met = np.isin(whole_hashes(shuffled), whole_hashes(distinct)).mean()
    return bool(met > _CROWDED and (has_few_values or len(distinct) < _FEWEST_COUNTS))


def _repeated_whole(rows: Floats, outcomes: Floats) -> Ints | None:
    """Labels the copies in a file that repeats a smaller one, however coarse its features."""
    tables = (np.hstack([rows[block], outcomes[block]]) for block in blocks(*rows.shape))
    hashes = np.concatenate(list(map(whole_hashes, tables)))
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    factor = int(np.gcd.reduce(counts))
    if factor == 1 or len(counts) < _FEWEST_COUNTS:
        return None
    labels: Ints = np.argsort(np.argsort(kinds, kind="stable")) // factor
    return labels


def _near_clusters(rows: Floats, distinct: Ints) -> Ints | None:
    """Labels the tight clusters among the rows at the places `distinct`, if most lie in one.

    Their points are made as needed, to save a copy of the rows.
    """
    parts = [distinct[block] for block in blocks(len(distinct), rows.shape[1])]
    spreads = np.sqrt(_variances(lambda places: np.nan_to_num(rows[places]), parts))
    varied = spreads > 0
    if varied.sum() < 2 or len(distinct) <= _NEIGHBOURS:
        return None
    # A random projection keeps distances, and a search in many dimensions is slow.
    projection = None
    if varied.sum() > _DIMENSIONS:
        projection = np.random.default_rng(0).normal(size=(varied.sum(), _DIMENSIONS))

    def points(places: Ints) -> Floats:
        standard: Floats = np.nan_to_num(rows[places])[:, varied] / spreads[varied]
        return standard if projection is None else standard @ projection

    unit = np.sqrt(2 * _variances(points, parts).sum())

    def neighbours(among: Ints, reach: float) -> _Neighbours:
        return _Neighbours(points(distinct[among]) / unit, reach)

    # Slices along one axis keep neighbours together, and the time in proportion to the rows.
    along = np.concatenate([(points(places) / unit).sum(axis=1) for places in parts])
    slices = np.array_split(np.argsort(along), -(-len(distinct) // _SLICE_ROWS))
    radius = _radius_of_copies(neighbours(slices[len(slices) // 2], _ROOM * max(_RADII)))
    if radius is None:
        return None
    labels = np.zeros(len(distinct), int)
    for among in slices:
        labels[among] = labels.max() + 1 + neighbours(among, radius).clusters(radius)
    return np.unique(labels, return_inverse=True)[1]


def _variances(values_at: Callable[[Ints], Floats], parts: list[Ints]) -> Floats:
    """Gives each column's variance over all the parts."""
    count = sum(map(len, parts))
    mean = sum(values_at(places).sum(axis=0) for places in parts) / count
    squares = sum(np.square(values_at(places) - mean).sum(axis=0) for places in parts)
    return np.asarray(squares / count)


class _Neighbours:
    """Each point's nearest neighbours, up to a distance of `reach`."""

    def __init__(self, points: Floats, reach: float) -> None:
        distances, places = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=reach)
        self._distances: Floats = distances
        self._places: Ints = places

    def clusters(self, radius: float) -> Ints:
        """Labels the clusters that steps of at most `radius` connect."""
        close = self._distances <= radius
        count = len(self._places)
        ends: tuple[Array, Array] = close.nonzero()[0], self._places[close]
        links = coo_array((np.ones(close.sum()), ends), shape=(count, count))
        labels: Ints = connected_components(links, directed=False)[1]
        return labels


def _radius_of_copies(neighbours: _Neighbours) -> float | None:
    """Finds the widest radius at which most rows lie in small clusters that keep apart."""
    for radius in _RADII:
        labels = neighbours.clusters(radius)
        sizes = np.bincount(labels)
        wider = neighbours.clusters(_ROOM * radius).max() + 1
        small = sizes.max() <= _LARGEST_CLUSTER * len(labels)
        if small and np.mean(sizes[labels] > 1) > 0.5 and wider >= _STILL_APART * len(sizes):
            return radius
    return None
