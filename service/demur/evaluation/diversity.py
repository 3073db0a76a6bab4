"""Whether the members differ, and what each further member buys."""

import math
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from demur.arrays import Array
from demur.heads.task import Estimate
from demur.offline.tasks.scoring import Facts, Scoring

_SUBSETS = 10
_SIZES = (*range(1, 11), 15, 20, 30, 50, 100)


def sizes(members: int) -> list[int]:
    return [*(size for size in _SIZES if size < members), members]


def mean_scores(
    scoring: Scoring, estimate: Estimate, truth: Array, subsets: Iterable[Iterable[int]]
) -> Facts:
    """Of the ensembles that these subsets of the members would make."""
    facts = [scoring.scores(scoring.of_members(estimate, [*it]), truth) for it in subsets]
    return {name: np.mean([it[name] for it in facts], axis=0).tolist() for name in facts[0]}


def by_size(scoring: Scoring, estimate: Estimate, truth: Array) -> list[Facts]:
    members, random, found = len(estimate.members), np.random.default_rng(0), []
    for size in sizes(members):
        if size == 1 or math.comb(members, size) <= _SUBSETS:
            subsets = list(combinations(range(members), size))
        else:
            subsets = [tuple(random.permutation(members)[:size]) for _ in range(_SUBSETS)]
        found.append({"members": size} | mean_scores(scoring, estimate, truth, subsets))
    return found


def diversity(
    scoring: Scoring, estimate: Estimate, truth: Array, fair_rows: bool
) -> tuple[Facts, list[str]]:
    """The measures, and any warnings. On rows that aren't fair, errors dwarf any spread."""
    # In units of the ensemble's own error, so that targets of any scale count alike.
    answers, unit = estimate.members, np.maximum(scoring.typical_error(estimate, truth), 1e-150)
    pairs = list(combinations(range(len(answers)), 2))
    apart = np.sqrt([np.mean(((answers[a] - answers[b]) / unit) ** 2) for a, b in pairs])
    spread = float(np.sqrt(np.mean(answers.var(axis=0) / unit**2)))
    movement = float(np.sqrt(np.mean(estimate.mean.var(axis=0) / unit**2)))
    share = float(np.mean(estimate.epistemic / np.maximum(estimate.total, 1e-300)))
    facts = {"spread_over_error": spread, "epistemic_share": share} | scoring.diversity(estimate)
    # Small beside the error alone would accuse every model of a noisy target.
    small = spread < 0.001 or (spread < 0.03 and spread < 0.03 * movement)
    facts["collapsed"] = small if fair_rows else spread < 1e-6 * movement
    if facts["collapsed"]:
        return facts, [
            "The members have collapsed onto each other: they give almost the same answers, so "
            "their agreement is no evidence. Train each from its own seed."
        ]
    if apart.min() < 0.02 * np.median(apart):
        first, second = pairs[int(apart.argmin())]
        return facts, [
            f"Members {first} and {second} have collapsed onto each other, and count twice."
        ]
    return facts, []
