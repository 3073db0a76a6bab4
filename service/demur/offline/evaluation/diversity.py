"""Whether the members differ, and what each further member buys."""

import math
from itertools import combinations

import numpy as np

from demur.arrays import Array
from demur.offline.evaluation.quality import Estimate, Facts, averaged, of_members, overall
from demur.pipeline.maths.decompose import Regression
from demur.pipeline.predictor import Assessor

_SUBSETS = 10
_SIZES = (*range(1, 11), 15, 20, 30, 50, 100)


def sizes(members: int) -> list[int]:
    return [*(size for size in _SIZES if size < members), members]


def by_size(estimate: Estimate, truth: Array, assessor: Assessor) -> list[Facts]:
    members, random, found = assessor.engine.members, np.random.default_rng(0), []
    for size in sizes(members):
        if size == 1 or math.comb(members, size) <= _SUBSETS:
            subsets = list(combinations(range(members), size))
        else:
            subsets = [tuple(random.permutation(members)[:size]) for _ in range(_SUBSETS)]
        facts = [overall(of_members(estimate, subset), truth, assessor) for subset in subsets]
        found.append({"members": size} | averaged(facts))
    return found


def diversity(estimate: Estimate, truth: Array, fair_rows: bool) -> tuple[Facts, list[str]]:
    """The measures, and any warnings. On rows that aren't fair, errors dwarf any spread."""
    facts: Facts = {}
    if isinstance(estimate, Regression):
        answers, errors = estimate.member_means, truth - estimate.mean
    else:
        answers = estimate.members
        errors = (truth[:, None] == np.arange(answers.shape[2])) - estimate.mean
    # In units of the ensemble's own error, so that targets of any scale count alike.
    unit = np.maximum(np.sqrt((errors**2).mean(axis=0)), 1e-150)
    if not isinstance(estimate, Regression):
        unit = np.full_like(unit, np.sqrt(np.mean(unit**2)))
    pairs = list(combinations(range(len(answers)), 2))
    apart = np.sqrt([np.mean(((answers[a] - answers[b]) / unit) ** 2) for a, b in pairs])
    spread = float(np.sqrt(np.mean(answers.var(axis=0) / unit**2)))
    movement = float(np.sqrt(np.mean(estimate.mean.var(axis=0) / unit**2)))
    facts["spread_over_error"] = spread
    facts["epistemic_share"] = float(
        np.mean(estimate.epistemic / np.maximum(estimate.total, 1e-300))
    )
    if not isinstance(estimate, Regression):
        labels = answers.argmax(axis=2)
        facts["label_disagreement"] = float(
            np.mean([np.mean(labels[a] != labels[b]) for a, b in pairs])
        )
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
