"""The breaker's own bets, on days whose outcomes come whole. With no journal, it is quick."""

import math
from dataclasses import dataclass, replace

import numpy as np

from demur.core.maths.betting import Bet, Piece, Terms
from demur.core.maths.money_bet import MoneyBet, MoneyPiece, MoneyTerms
from demur.core.maths.wealth import THRESHOLD
from demur.journal.feedback.claims import HASTE_WHILE_STOPPED
from demur.journal.feedback.recovery import SHARE_FOR_PROFIT, STILL_STANDS

# Of the stake of a model with an edge.
_FOR_PROFIT = 1 / 3
_FOR_ERRORS = 2 / 3


@dataclass(frozen=True)
class Days:
    """Each day's profit after costs, its forecast variance, its trades and those that lost."""

    profits: np.ndarray
    variances: np.ndarray
    trades: np.ndarray
    errors: np.ndarray
    largest: int
    gap: int = 0
    versions: np.ndarray | None = None

    def after(self, day: int) -> "Days":
        arrays = ("profits", "variances", "trades", "errors")
        return replace(self, **{name: getattr(self, name)[day:] for name in arrays})

    def against_profit(self, share: float = _FOR_PROFIT, sign: int = 1) -> np.ndarray:
        """The evidence after each day. Every day must have a position."""
        versions = [0] * len(self.profits) if self.versions is None else self.versions.tolist()
        weight = 1 / (self.gap + 1)
        keys = range(max(versions) + 1)
        terms = [MoneyTerms(key, True, self.largest, weight, share) for key in keys]
        days = zip((sign * self.profits).tolist(), self.variances.tolist(), versions, strict=True)
        pieces = {
            str(day): MoneyPiece(positions=1, profit=profit, variance=variance, terms=version)
            for day, (profit, variance, version) in enumerate(days)
        }
        return MoneyBet(terms, pieces).course(now=0.0).evidence

    def against_promise(
        self, limit: float, share: float = _FOR_ERRORS, **more: float
    ) -> np.ndarray:
        terms = Terms(limit, True, self.largest, 1 / (self.gap + 1), share=share, **more)
        days = zip(self.trades.tolist(), self.errors.tolist(), strict=True)
        pieces = {str(day): Piece(trades, errors) for day, (trades, errors) in enumerate(days)}
        return Bet([terms], pieces).course(now=0.0).evidence

    def trips(self, limit: float) -> np.ndarray:
        """Whether the breaker of a model with an edge and a promise has tripped by each day."""
        return np.maximum(self.against_profit(), self.against_promise(limit)) >= THRESHOLD

    def profit_shows(self, claims: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether a stopped model's profit shows as kept on each day, and whether as broken."""
        kept = self.against_profit(SHARE_FOR_PROFIT, sign=-1)
        return _shown(kept, self.against_profit(SHARE_FOR_PROFIT / claims))

    def promise_shows(self, limit: float, claims: int) -> tuple[np.ndarray, np.ndarray]:
        right = replace(self, errors=self.trades - self.errors)
        haste = HASTE_WHILE_STOPPED
        kept = right.against_promise(1 - limit, 1.0, haste=haste, thin=self.largest == 1)
        return _shown(kept, self.against_promise(limit, 1 / claims, haste=haste))


def _shown(kept: np.ndarray, broken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_kept, is_broken = (
        evidence >= np.maximum(THRESHOLD, STILL_STANDS * np.maximum.accumulate(evidence))
        for evidence in (kept, broken)
    )
    return is_kept & ~is_broken, is_broken & ~is_kept


def first_day(flags: np.ndarray) -> float:
    """Counts the days up to the first that is flagged."""
    return int(flags.argmax()) + 1 if flags.any() else math.inf


def span(days: np.ndarray) -> str:
    """The median and the 90th percentile."""
    both = np.percentile(days, [50, 90], method="higher")
    return "{} ({})".format(*(f"{day:.0f}" if day < math.inf else "never" for day in both))
