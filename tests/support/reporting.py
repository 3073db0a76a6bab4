"""Simulated journals, and the ways in which their outcomes come or fail to."""

from typing import NamedTuple

import numpy as np

from demur.core.replies import ABSTAIN, REVIEW, TRADE
from demur.holdout.missing_outcomes import AnsweredRows, due_span, find_bias

DAYS = 100


class Traffic(NamedTuple):
    """A hundred days of drifting rows. A patient's three visits are alike, as are a day's."""

    random: np.random.Generator
    time: np.ndarray
    day: np.ndarray
    patient: np.ndarray
    score: np.ndarray
    decision: np.ndarray

    @classmethod
    def of(cls, count, seed):
        random = np.random.default_rng(seed)
        time = np.sort(random.uniform(0, DAYS, count))
        day, patient = time.astype(int), random.permutation(count) // 3
        shared = 0.4 * random.normal(size=DAYS)[day] + 0.7 * random.normal(size=count)[patient]
        score = shared + 0.6 * random.normal(size=count) + 0.5 * (time / DAYS - 0.5)
        decision = np.where((score > 0.6) & (score < 1.6), REVIEW, TRADE)
        decision[random.random(count) < 0.02] = ABSTAIN
        return cls(random, time, day, patient, score, decision)

    @property
    def traded(self):
        return self.decision == TRADE

    @property
    def flagged(self):
        """About 6% of the rows."""
        return self.score >= 1.6

    def chance(self, share):
        return self.random.random(len(self.time)) < share

    def whole(self, groups, share):
        return (self.random.random(groups.max() + 1) < share)[groups]

    def waits(self, median):
        return median * self.random.lognormal(0, 0.5, len(self.time))


# Each gives which rows ever get an outcome, and after how many days.
SOUND = {
    "half are missing at random": lambda rows: (rows.chance(0.5), 1),
    "nine tenths are missing at random": lambda rows: (rows.chance(0.1), 1),
    "a third of the days are missing": lambda rows: (rows.whole(rows.day, 2 / 3), 1),
    "half of the patients are missing": lambda rows: (rows.whole(rows.patient, 0.5), 1),
    "all come, after about ten days": lambda rows: (rows.chance(1), rows.waits(10)),
    "all come, and those of flagged rows far sooner": lambda rows: (
        rows.chance(1),
        rows.waits(np.where(rows.flagged, 2, 20)),
    ),
    "a fifth are missing, and those of trades come far sooner": lambda rows: (
        rows.chance(0.8),
        rows.waits(np.where(rows.traded, 1, 15)),
    ),
}
BIASED = {
    "only trades get one": lambda rows: (rows.traded, rows.waits(3)),
    "only held rows get one": lambda rows: (~rows.traded, rows.waits(3)),
    "only flagged rows get one": lambda rows: (rows.flagged, rows.waits(3)),
    "flagged rows get one, and a third of the others": lambda rows: (
        rows.flagged | rows.chance(1 / 3),
        rows.waits(3),
    ),
    "trades get one, and four fifths of the others": lambda rows: (
        rows.traded | rows.chance(0.8),
        rows.waits(3),
    ),
    "the chance rises with the model's score": lambda rows: (
        rows.chance(1 / (1 + np.exp(-rows.score / 2))),
        rows.waits(3),
    ),
}


def journal_of(way, count, seed):
    """The rows as they stand at the end of the last day."""
    rows = Traffic.of(count, seed)
    ever, waits = way(rows)
    arrives = rows.time + waits
    return AnsweredRows(
        answered_at=rows.time,
        outcome_at=np.where(ever & (arrives <= DAYS), arrives, np.nan),
        versions=np.zeros(count, int),
        decisions=rows.decision,
        answers=np.where(rows.flagged, "yes", "no"),
        forecasts=rows.score,
        variances=np.exp(-abs(rows.score - 1)),
        groupings=[rows.day, rows.patient],
    )


def is_refused(rows):
    return find_bias(rows.take(due_span(rows))) is not None
