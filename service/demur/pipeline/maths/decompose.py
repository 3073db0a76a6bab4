"""Splits the members' answers into a mean, noise in the data, and disagreement."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Floats

_TINY = np.finfo(np.float64).tiny


@dataclass(slots=True)
class Regression:
    """Members' fields are (members, rows, targets), and the others (rows, targets)."""

    member_means: Floats
    member_variances: Floats
    mean: Floats
    aleatoric: Floats
    epistemic: Floats
    total: Floats
    strays: Floats  # by member, the squared distance from the mean

    @property
    def disagreement(self) -> Floats:
        return np.sqrt(self.epistemic)

    @property
    def risk(self) -> Floats:
        return np.sqrt(self.total)

    def covariance(self, row: int) -> Floats:
        """(targets, targets)"""
        deviations = self.member_means[:, row] - self.mean[row]
        between = deviations.T @ deviations / len(deviations)
        covariance: Floats = between + np.diag(self.aleatoric[row])
        return covariance


@dataclass(slots=True)
class Classification:
    """`members` is (members, rows, classes), `mean` (rows, classes), and the others (rows,)."""

    members: Floats
    mean: Floats
    aleatoric: Floats
    epistemic: Floats
    total: Floats
    entropy: Floats
    mutual_information: Floats
    strays: Floats  # shaped like `members`: the squared distance from the mean

    @property
    def disagreement(self) -> Floats:
        return self.mutual_information[:, None]

    @property
    def risk(self) -> Floats:
        risk: Floats = 1 - self.mean.max(axis=1, keepdims=True)
        return risk

    def kl_disagreement(self, row: int) -> float:
        return len(self.members) * float(self.mutual_information[row])

    def variation_ratio(self, row: int) -> float:
        votes = np.bincount(self.members[:, row].argmax(axis=1))
        return 1 - int(votes.max()) / len(self.members)


def regression(means: Floats, variances: Floats) -> Regression:
    mean = _average(means)
    # Subtracting first keeps a small spread beside a large mean.
    strays = np.square(means - mean)
    aleatoric, epistemic = _average(variances), _average(strays)
    return Regression(means, variances, mean, aleatoric, epistemic, aleatoric + epistemic, strays)


def classification(members: Floats) -> Classification:
    mean = _average(members)
    strays = np.square(members - mean)
    aleatoric = _average(members * (1 - members)).sum(axis=1)
    epistemic = _average(strays).sum(axis=1)
    total_entropy = entropy(mean)
    # Rounding can push this below zero when members agree.
    information = np.maximum(total_entropy - _average(entropy(members)), 0.0)
    return Classification(
        members,
        mean,
        aleatoric,
        epistemic,
        aleatoric + epistemic,
        total_entropy,
        information,
        strays,
    )


def entropy(probabilities: Floats) -> Floats:
    """In nats, over the last axis, with 0 log 0 = 0."""
    nats: Floats = 0.0 - (probabilities * np.log(np.maximum(probabilities, _TINY))).sum(axis=-1)
    return nats


def _average(values: Floats) -> Floats:
    # np.mean costs several times as much on a single row.
    total: Floats = np.add.reduce(values)
    return total / float(len(values))
