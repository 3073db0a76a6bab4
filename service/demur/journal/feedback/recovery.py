"""Tests whether a stopped version's would-be trades keep its claims again.

Each claim has two tests, which may be read every day: the breaker's own, begun afresh, and its
opposite. Either may start to win on any day, since the cause may be mended long after the stop.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from demur.core.maths.betting import Lag
from demur.core.maths.wealth import THRESHOLD
from demur.journal import stops
from demur.journal.feedback import evidence, pieces, row_days
from demur.journal.feedback.changes import OutcomeChange
from demur.journal.feedback.claims import Claim, claims_of, days_in_words
from demur.journal.feedback.evidence import PROFIT, RecoveryEvidence, Tally
from demur.journal.feedback.pieces import ClaimTest, PieceKeeper
from demur.journal.feedback.readings import (
    BreakerReading,
    ClaimRecovery,
    RecoveryReading,
    Showing,
)
from demur.journal.versions import Version

# Evidence that has fallen to this part of its peak is about a time that has passed.
STILL_STANDS = 0.01
# The rest is a margin for returns that are skewed.
SHARE_FOR_PROFIT = 1 / 3

_HEADLINES: dict[Showing, str] = {
    "kept": "Its would-be {trades} keep the promise again.",
    "broken": "Its would-be {trades} still break the promise.",
    "too-early": "It is too early to tell whether its would-be {trades} keep the promise again.",
}


class RecoveryTests:
    """The tests of one stopped version in one scope, for one transaction."""

    def __init__(self, so_far: RecoveryEvidence, scope: int, claims: Sequence[Claim[Any]]) -> None:
        self._so_far = so_far
        self._pairs = [
            (
                ClaimTest(claim.for_a_stop(opposite=False), so_far.broken, scope, so_far.since),
                ClaimTest(claim.for_a_stop(opposite=True), so_far.kept, scope, so_far.since),
            )
            for claim in claims
        ]

    @property
    def tests(self) -> list[ClaimTest]:
        return [test for pair in self._pairs for test in pair]

    def observe(self, keeper: PieceKeeper, change: OutcomeChange, lags: Mapping[str, Lag]) -> None:
        if change.match.answered_at < self._so_far.since:
            return
        for broken, kept in self._pairs:
            claim = broken.claim
            old, new = claim.tally(change.judged_before), claim.tally(change.judged_after)
            tally = self._so_far.tallies.get(claim.name, Tally())
            self._so_far.tallies[claim.name] = tally.mended(new - old)
            if new.rows:
                self._so_far.days.setdefault(claim.name, set()).add(row_days.day_of(change.match))
            # One broken claim is enough, so those tests divide their stake. To be kept, all must
            # be, so each of the others has a whole one.
            share = SHARE_FOR_PROFIT if claim.name == PROFIT else 1.0
            keeper.enter(broken, change, share / len(self._pairs), lags)
            keeper.enter(kept, change, share, lags)

    def conclude(self, keeper: PieceKeeper, *, unfinished: bool) -> RecoveryReading:
        """Weighs and settles the tests."""
        claims = []
        for broken, kept in self._pairs:
            is_broken, is_kept = _stands(keeper, broken), _stands(keeper, kept)
            shows: Showing = "too-early"
            if is_kept != is_broken:
                shows = "kept" if is_kept else "broken"
            claims.append(_described(broken.claim, self._so_far, shows))
        for test in self.tests:
            pieces.settle(test, unfinished=unfinished)
        return RecoveryReading(since=self._so_far.since, claims=claims)


def _stands(keeper: PieceKeeper, test: ClaimTest) -> bool:
    """Says whether a test has won, and the latest outcomes haven't gone far against it."""
    weighed = keeper.weigh(test)
    if weighed is None:
        return False
    peak = float(weighed.weight.course.evidence.max())
    return weighed.weight.latest >= max(THRESHOLD, STILL_STANDS * peak)


def _described(claim: Claim[Any], so_far: RecoveryEvidence, shows: Showing) -> ClaimRecovery:
    stretch = claim.stretch(
        so_far.tallies.get(claim.name, Tally()), so_far.days.get(claim.name, ())
    )
    conclusion = {
        "kept": f"The latest outcomes show that {claim.kept_in_words()}",
        "broken": f"The latest outcomes show that {claim.broken_in_words()}",
        "too-early": f"The outcomes don't yet show whether {claim.kept_in_words()}",
    }[shows]
    text = f"No outcome since the stop shows whether {claim.kept_in_words()}."
    if stretch.rows:
        figures = claim.figures_in_words(stretch)
        text = f"{days_in_words(stretch)}, {figures}. {conclusion}."
    return ClaimRecovery(**msgspec.structs.asdict(stretch), shows=shows, text=text)


def stop_of(stopped: Mapping[int, stops.Stop], number: int) -> stops.Stop | None:
    """Returns the latest of a version's stops that holds for this subgroup."""
    holding = [stopped[each] for each in {stops.WHOLE, number} if each in stopped]
    return max(holding, key=lambda stop: stop.time, default=None)


def described(
    version: Version,
    number: int,
    stopped: Mapping[int, stops.Stop],
    by_scope: Mapping[int, BreakerReading],
) -> dict[str, Any] | None:
    """Says what the would-be trades of a subgroup show, or with WHOLE those of all that is stopped.

    It returns None where nothing that has a claim is stopped.
    """
    numbers = range(len(version.subgroups.names)) if number == stops.WHOLE else [number]
    claims = []
    for each in numbers:
        if stop := stop_of(stopped, each):
            reading = by_scope.get(evidence.scope_of(version, each), BreakerReading())
            subgroup = {"subgroup": version.subgroups.names[each]}
            claims += [
                msgspec.structs.asdict(claim) | subgroup
                for claim in _claims_since(stop, version, each, reading)
            ]
    if not claims:
        return None
    shown = {claim["shows"] for claim in claims}
    shows: Showing = "too-early"
    if "broken" in shown:
        shows = "broken"
    elif shown == {"kept"}:
        shows = "kept"
    trades = "answers" if "trade" in version.manifest.words else "trades"
    return {"shows": shows, "text": _HEADLINES[shows].format(trades=trades), "claims": claims}


def _claims_since(
    stop: stops.Stop, version: Version, number: int, reading: BreakerReading
) -> list[ClaimRecovery]:
    known = reading.recoveries.get(version.key)
    if known and known.since == stop.time:
        return known.claims
    nothing = RecoveryEvidence(since=stop.time)
    return [_described(claim, nothing, "too-early") for claim in claims_of(version, number)]
