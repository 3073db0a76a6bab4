"""The claims that the breaker tests: each promised rate of errors, and that positions don't lose.

A claim says which rows it is about, enters their outcomes in its kind of bet, and puts its figures
in words. Its opposite is tested while a model is stopped, to show that the claim holds again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar, Generic, NamedTuple, Self

import msgspec

from demur.core.maths.betting import Bet, Lag, Piece, Terms
from demur.core.maths.money_bet import MoneyBet, MoneyPiece, MoneyTerms
from demur.core.maths.pieces_of_evidence import Course
from demur.core.records import Bound, GroupWeight
from demur.core.words import Words
from demur.journal.feedback import row_days
from demur.journal.feedback.changes import Judgement
from demur.journal.feedback.evidence import (
    ALL_TRADES,
    PROFIT,
    Bets,
    BetT,
    ClaimEvidence,
    Tally,
)
from demur.journal.stretches import About, Stretch
from demur.journal.versions import Version

# A stopped model is watched for weeks, and not for years, so its tests place their stakes sooner.
HASTE_WHILE_STOPPED = 5.0
# A mistyped outcome must not swamp the sum of its day, from which its correction takes it again.
_MOST_SPREADS = 1e6
_LEAST_VARIANCE = 1e-100


class Weight(NamedTuple):
    """What one bet shows."""

    greatest: float  # the evidence by which it trips
    latest: float
    course: Course


@dataclass(frozen=True)
class Claim(ABC, Generic[BetT]):
    """One thing that a version's outcomes should show."""

    about: ClassVar[About]

    version: Version
    while_stopped: bool = False
    opposite: bool = False  # its bets win if the claim holds

    @property
    @abstractmethod
    def name(self) -> str:
        """Its key in the evidence, which is the same in every version."""

    @property
    def of_class(self) -> str | None:
        return None

    def for_a_stop(self, *, opposite: bool) -> Self:
        return replace(self, while_stopped=True, opposite=opposite)

    @abstractmethod
    def tally(self, judged: Judgement | None) -> Tally:
        """Returns what a row adds to the claim's counts. It has no rows if it isn't about it."""

    @abstractmethod
    def excess(self, tally: Tally) -> float:
        """Returns by how much these counts are worse than the claim allows."""

    @abstractmethod
    def evidence_in(self, bets: Bets) -> ClaimEvidence[BetT]:
        """Returns its own part of the bets, which it adds if there is none."""

    @abstractmethod
    def new_bet(self) -> BetT: ...

    @abstractmethod
    def begin(self, bet: BetT, key: str, grouping: GroupWeight | None, share: float) -> Any:
        """Adds an empty piece to a bet, and returns it."""

    @abstractmethod
    def add(self, bet: BetT, piece: Any, old: Judgement | None, new: Judgement) -> None:
        """Counts a row in a piece, in place of what was counted of it before."""

    def fall_behind(self, bets: Bets, growth: Lag) -> None:
        """Notes that its right rows' outcomes lag further. Only a claim about a class has a lag."""
        raise NotImplementedError

    def weigh(self, bet: BetT, now: float) -> Weight:
        course = bet.course(now)
        return Weight(greatest=float(course.evidence.max()), latest=course.latest, course=course)

    @abstractmethod
    def stretch_of(self, bet: BetT, pieces: Sequence[Any]) -> Stretch:
        """Sums some of a bet's pieces."""

    @abstractmethod
    def stretch(self, tally: Tally, days: Collection[int]) -> Stretch: ...

    @abstractmethod
    def title(self) -> str:
        """Names what it counts, for a chart."""

    @abstractmethod
    def broken_in_words(self) -> str:
        """Returns a clause that says that the claim is false."""

    @abstractmethod
    def kept_in_words(self) -> str:
        """Returns a clause that states the claim."""

    @abstractmethod
    def figures_in_words(self, stretch: Stretch) -> str:
        """Returns a clause that gives a stretch's figures."""


@dataclass(frozen=True, kw_only=True)
class ErrorClaim(Claim[Bet]):
    """That errors come at no more than a promised rate."""

    about = "errors"

    bound: Bound

    @property
    def name(self) -> str:
        return self.bound.of_class or ALL_TRADES

    @property
    def of_class(self) -> str | None:
        return self.bound.of_class

    @property
    def _rate(self) -> float:
        """The rate that is bet against. In the opposite test, that is one of right rows."""
        return 1 - self.bound.limit if self.opposite else self.bound.limit

    def tally(self, judged: Judgement | None) -> Tally:
        if judged is None:
            return Tally()
        is_trial = judged.truth == self.of_class if self.of_class else judged.traded
        acted = judged.acted_on if self.bound.counts_reduce else judged.traded
        return Tally(rows=1, errors=int(judged.wrong and acted)) if is_trial else Tally()

    def excess(self, tally: Tally) -> float:
        return tally.errors - self.bound.limit * tally.rows

    def evidence_in(self, bets: Bets) -> ClaimEvidence[Bet]:
        return bets.claims.setdefault(self.name, ClaimEvidence())

    def new_bet(self) -> Bet:
        return Bet()

    def begin(self, bet: Bet, key: str, grouping: GroupWeight | None, share: float) -> Piece:
        terms = Terms(
            self._rate,
            grouped=grouping is not None,
            largest=grouping.largest if grouping else 1,
            weight=grouping.weight if grouping else 1.0,
            thin=self.version.rule.thin_margin,
            share=share,
            haste=HASTE_WHILE_STOPPED if self.while_stopped else 1.0,
        )
        if terms.largest > 1:
            # On groups, such timid bets would need more pieces to win than are kept.
            terms = msgspec.structs.replace(terms, thin=False)
        elif self.opposite:
            # A model that is sound again errs only a little less than it promised.
            terms = msgspec.structs.replace(terms, thin=True)
        lag = tuple(round(rows, 2) for rows in bet.lag) if any(bet.lag) else ()
        return bet.begin(key, Piece(lag=lag), terms)

    def add(self, bet: Bet, piece: Piece, old: Judgement | None, new: Judgement) -> None:
        more = self.tally(new) - self.tally(old)
        bet_on = more.rows - more.errors if self.opposite else more.errors
        bet.count(piece, more.rows, bet_on, promised=self._rate)

    def fall_behind(self, bets: Bets, growth: Lag) -> None:
        times = 1.0
        if self.opposite:
            # It gains from right rows that are ahead, and so pays the errors that offset them.
            times = -self.bound.limit / (1 - self.bound.limit)
        for bet in self.evidence_in(bets).bets:
            bet.lag = bet.lag.plus(growth, times)

    def weigh(self, bet: Bet, now: float) -> Weight:
        weight = super().weigh(bet, now)
        if not self.of_class:
            return weight
        left = float(weight.course.evidence[-1])  # an earlier peak may be due to a lag
        return weight._replace(greatest=left, latest=left)

    def stretch_of(self, bet: Bet, pieces: Sequence[Piece]) -> Stretch:
        rows = sum(piece.trials for piece in pieces)
        errors = sum(piece.errors for piece in pieces)
        # The versions that answered may have promised other rates.
        allowed = sum(
            piece.trials * bet.terms[piece.terms].promised + piece.leeway for piece in pieces
        )
        promised = round(allowed / rows, 6) if rows else self.bound.limit
        under_all = replace(self, bound=self.bound._replace(limit=promised))
        return under_all.stretch(Tally(rows=rows, errors=errors), _days_of(pieces))

    def stretch(self, tally: Tally, days: Collection[int]) -> Stretch:
        return Stretch(
            about=self.about,
            of_class=self.of_class,
            **_span(days),
            rows=tally.rows,
            errors=tally.errors,
            error=tally.errors / tally.rows if tally.rows else None,
            promised=self.bound.limit,
        )

    def errors_in_words(self) -> str:
        """Says what an error is, as in "trades are wrong"."""
        words = Words(self.version.manifest.words)
        if not self.of_class:
            return f"{words.trades} {self.version.rule.errors_verb}"
        how = "acted on" if self.bound.counts_reduce else words.traded
        return f"'{self.of_class}' rows are {how} as another class"

    def title(self) -> str:
        return f"How often {self.errors_in_words()}"

    def broken_in_words(self) -> str:
        return f"more than {self.bound.limit * 100:g}% of {self.errors_in_words()}"

    def kept_in_words(self) -> str:
        return f"at most {self.bound.limit * 100:g}% of {self.errors_in_words()}"

    def figures_in_words(self, stretch: Stretch) -> str:
        return (
            f"{stretch.errors:,} of {stretch.rows:,} {self.errors_in_words()} "
            f"({stretch.error or 0:.1%}, against a promise of {100 * (stretch.promised or 0):.3g}%)"
        )


@dataclass(frozen=True)
class ProfitClaim(Claim[MoneyBet]):
    """That the gate's positions make no loss after costs, as its test of skill showed."""

    about = "profit"

    @property
    def name(self) -> str:
        return PROFIT

    def tally(self, judged: Judgement | None) -> Tally:
        if judged is None or not judged.gate_position:
            return Tally()
        most = _MOST_SPREADS * math.sqrt(judged.gate_variance)
        return Tally(rows=1, profit=min(max(judged.gate_profit, -most), most))

    def excess(self, tally: Tally) -> float:
        return -tally.profit

    def evidence_in(self, bets: Bets) -> ClaimEvidence[MoneyBet]:
        return bets.money

    def new_bet(self) -> MoneyBet:
        return MoneyBet()

    def begin(
        self, bet: MoneyBet, key: str, grouping: GroupWeight | None, share: float
    ) -> MoneyPiece:
        terms = MoneyTerms(
            self.version.key,
            grouped=grouping is not None,
            largest=grouping.largest if grouping else 1,
            weight=grouping.weight if grouping else 1.0,
            share=share,
        )
        return bet.begin(key, MoneyPiece(), terms)

    def add(self, bet: MoneyBet, piece: MoneyPiece, old: Judgement | None, new: Judgement) -> None:
        more = self.tally(new) - self.tally(old)
        piece.profit += -more.profit if self.opposite else more.profit
        if more.rows:
            piece.positions += 1
            piece.trades += new.traded
            piece.variance += max(new.gate_variance, _LEAST_VARIANCE)

    def stretch_of(self, bet: MoneyBet, pieces: Sequence[MoneyPiece]) -> Stretch:
        positions = sum(piece.positions for piece in pieces)
        profit = sum(piece.profit for piece in pieces)
        return self.stretch(Tally(rows=positions, profit=profit), _days_of(pieces))

    def stretch(self, tally: Tally, days: Collection[int]) -> Stretch:
        return Stretch(about=self.about, **_span(days), rows=tally.rows, profit=tally.profit)

    def title(self) -> str:
        return "What the gate's positions make after costs"

    def broken_in_words(self) -> str:
        return "the positions lose money after costs"

    def kept_in_words(self) -> str:
        return "the positions make a profit after costs"

    def figures_in_words(self, stretch: Stretch) -> str:
        profit = stretch.profit or 0.0
        amount = f"{abs(profit):,.0f}" if abs(profit) >= 1000 else f"{abs(profit):.4g}"
        return (
            f"{stretch.rows:,} positions {'lose' if profit < 0 else 'make'} {amount} after costs, "
            "as the gate chose them before any stop or limit"
        )


def claims_of(version: Version, number: int) -> list[Claim[Any]]:
    """Lists what is tested in one subgroup of a version, or with 0 in one that has none."""
    claims: list[Claim[Any]] = []
    # First, so that evidence from before there was such a test gives up its share at once.
    if version.has_skill(number):
        claims.append(ProfitClaim(version))
    if version.promises(number):
        claims += [ErrorClaim(version, bound=bound) for bound in version.manifest.bounds]
    return claims


def days_in_words(stretch: Stretch) -> str:
    """Says when a stretch was, as in "On 3 days from 2024-01-02 to 2024-01-04"."""
    if stretch.days == 1:
        return f"On {stretch.first_day}"
    return f"On {stretch.days:,} days from {stretch.first_day} to {stretch.last_day}"


def _days_of(pieces: Sequence[Piece | MoneyPiece]) -> set[int]:
    return {piece.day or row_days.day_at(piece.heard) for piece in pieces}


def _span(days: Collection[int]) -> dict[str, Any]:
    """Returns the fields of a stretch that say when it was."""
    dates = [date.fromordinal(day).isoformat() for day in days]
    return {
        "first_day": min(dates, default=None),
        "last_day": max(dates, default=None),
        "days": len(dates),
    }
