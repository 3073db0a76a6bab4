"""Says whether a shadow or the live version is better, on the outcomes so far."""

import itertools
import time
from typing import Literal, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Bools
from demur.core.maths import paired
from demur.core.maths.paired import DOUBT, FEWEST_GROUPS, Ratio
from demur.errors import listed
from demur.holdout.missing_outcomes import find_bias
from demur.journal import limits, versions
from demur.journal.shadows import paired_rows
from demur.journal.shadows.challenges import Challenge
from demur.journal.shadows.measures import Measure, measure_for
from demur.journal.shadows.paired_rows import MOST_ROWS, ScoredRows, Scorer, VersionScores
from demur.journal.storage.database import Database
from demur.journal.times import timestamp
from demur.journal.versions import Version

Better: TypeAlias = Literal["live", "shadow", "unclear"]

# Any version can err less by holding more back. So a winner must act rightly on at least this
# share of the number of rows that the other does.
_LEAST_OF_THE_OTHERS_WORK = 0.8


class Contender(msgspec.Struct):
    """One version's figures, on the rows that have an outcome."""

    version: str
    value: float | None  # of the measure
    total: float  # of its amounts, such as all the profit, or the number of errors
    trials: int
    acted_on: float | None  # the share of the rows with `trade` or `reduce`
    acted_rightly: float | None
    limit: float | None  # that its promise sets on the measure


class Standing(msgspec.Struct):
    """How the two versions stand, on all of the rows or in one subgroup."""

    better: Better
    why: str
    difference: float | None  # the shadow's value less the live version's
    interval: tuple[float, float] | None
    live: Contender
    shadow: Contender
    rows_compared: int
    rows_differing: int
    groups: int  # independent ones, among the rows compared


class SubgroupStanding(Standing):
    name: str


class Comparison(Standing):
    """What `demur compare` prints."""

    model: str
    measure: str
    title: str
    is_share: bool
    grouped_by: list[str]
    subgroups: list[SubgroupStanding]
    notes: list[str]
    as_of: str | None


def compare(database: Database, challenge: Challenge) -> Comparison:
    """Works the comparison out from the stored answers and outcomes, so corrections count."""
    as_of = time.time()
    with database.transaction() as connection:
        live = versions.version_at(connection, challenge.live_key)
        shadow = versions.version_at(connection, challenge.shadow_key)
        largest_position = limits.standing(connection, live.model).position
    measure = measure_for(live, shadow, largest_position)
    scorer = Scorer(live, shadow, measure)
    for row in itertools.islice(paired_rows.read(database, challenge), MOST_ROWS):
        scorer.add(row)
    rows = scorer.scored()
    referee = Referee(live, shadow, measure)
    subgroups = referee.by_subgroup(rows)
    return Comparison(
        **msgspec.structs.asdict(referee.standing(rows)),
        model=live.model,
        measure=measure.name,
        title=measure.title,
        is_share=measure.is_share,
        grouped_by=[way.column or "request" for way in rows.links.known.groupings],
        subgroups=subgroups,
        notes=_notes(live, shadow, rows, subgroups),
        as_of=timestamp(as_of),
    )


class Referee:
    """Names the better of two versions, or says why it can't."""

    def __init__(self, live: Version, shadow: Version, measure: Measure) -> None:
        self._live = live
        self._shadow = shadow
        self._measure = measure

    def standing(self, rows: ScoredRows, doubt: float = DOUBT) -> Standing:
        measure, has_outcome = self._measure, rows.answered.has_outcome
        figure, groups = paired.difference(
            rows.live.measured,
            rows.shadow.measured,
            rows.links,
            are_counts=measure.is_share,
            doubt=doubt,
        )
        standing = Standing(
            better="unclear",
            why="",
            difference=figure.value,
            interval=None,
            live=self._contender(self._live, rows.live, has_outcome),
            shadow=self._contender(self._shadow, rows.shadow, has_outcome),
            rows_compared=int(has_outcome.sum()),
            rows_differing=int((rows.differs & has_outcome).sum()),
            groups=groups,
        )
        if not standing.rows_compared:
            standing.why = "No row that both versions answered has an outcome yet."
        elif bias := find_bias(rows.answered):
            # Then its own mistakes, or the shadow's, are the ones that stay unknown.
            standing.why = (
                f"Having an outcome depends on what the live version said: {bias}. So they can't "
                "judge the two versions fairly. Report the outcome of every row, or of a random "
                "sample."
            )
        elif figure.low is None or figure.high is None:
            standing.why = _too_early(rows, groups)
        else:
            standing.interval = figure.low, figure.high
            standing.why = "Neither version is shown to be better so far."
            if not standing.rows_differing:
                standing.why += " They have decided every row alike."
            if figure.above(0) or figure.below(0):
                self._name_winner(
                    standing, shadow_leads=figure.above(0) == measure.higher_is_better
                )
        return standing

    def by_subgroup(self, rows: ScoredRows) -> list[SubgroupStanding]:
        """Compares them in each subgroup. All the subgroups together have one chance of error."""
        names = self._live.subgroups.names
        order = np.argsort(rows.subgroups, kind="stable")
        members = np.split(order, np.searchsorted(rows.subgroups[order], range(1, len(names))))
        standings = []
        for name, chosen in zip(names, members, strict=True):
            if name is not None and len(chosen):
                standing = self.standing(rows.take(chosen), doubt=DOUBT / (len(names) - 1))
                standings.append(SubgroupStanding(**msgspec.structs.asdict(standing), name=name))
        return standings

    def _contender(self, version: Version, scores: VersionScores, judged: Bools) -> Contender:
        return Contender(
            version=version.version,
            value=scores.measured.value,
            total=float(scores.measured.amounts.sum()),
            trials=int(scores.measured.trials.sum()),
            acted_on=Ratio((scores.acts & judged).astype(float), judged).value,
            acted_rightly=Ratio(scores.acts_rightly.astype(float), judged).value,
            limit=self._measure.limit(version),
        )

    def _name_winner(self, standing: Standing, shadow_leads: bool) -> None:
        leader, other = standing.live, standing.shadow
        if shadow_leads:
            leader, other = other, leader
        if self._leads_by_holding_back(leader, other):
            standing.why = (
                f"Version {leader.version} errs less, but acts rightly on only "
                f"{leader.acted_rightly:.1%} of the rows, where version {other.version} does on "
                f"{other.acted_rightly:.1%}. Which of those matters more is for you to decide."
            )
            return
        standing.better = "shadow" if shadow_leads else "live"
        standing.why = f"Version {leader.version} is better, by more than chance explains."

    def _leads_by_holding_back(self, leader: Contender, other: Contender) -> bool:
        if self._measure.higher_is_better:  # a profit already counts what was passed up
            return False
        if other.limit is not None and other.value is not None and other.value > other.limit:
            return False  # the other does more only by breaking its promise
        least = _LEAST_OF_THE_OTHERS_WORK * (other.acted_rightly or 0.0)
        return (leader.acted_rightly or 0.0) < least


def _too_early(rows: ScoredRows, groups: int) -> str:
    columns = [way.column for way in rows.links.known.groupings if way.column]
    if not columns:
        return (
            f"It is too early to tell: it takes {FEWEST_GROUPS} independent rows that count for "
            f"each version, and there are {groups}."
        )
    return (
        f"It is too early to tell: it takes {FEWEST_GROUPS} independent groups of rows, and there "
        f"are {groups}. Rows count together by the context {listed(columns)}, or by their request "
        "if they lack it."
    )


def _notes(
    live: Version, shadow: Version, rows: ScoredRows, subgroups: list[SubgroupStanding]
) -> list[str]:
    notes = []
    if worse := [subgroup.name for subgroup in subgroups if subgroup.better == "live"]:
        notes.append(f"Version {shadow.version} is shown to be worse in {listed(worse)}.")
    for version in (live, shadow):
        if version.manifest.on_paper:
            notes.append(
                f"Version {version.version} runs on paper, so its figures count what it would "
                "have done had it shown skill."
            )
    if len(rows) == MOST_ROWS:
        notes.append(f"Only the first {MOST_ROWS:,} rows are compared.")
    return notes
