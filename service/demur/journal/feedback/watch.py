"""What outcomes have shown about one version: its live figures, and the case against it."""

import time
from dataclasses import dataclass
from typing import Any

import msgspec

from demur.bundle.manifest import Promise
from demur.pipeline.maths.betting import Bet
from demur.pipeline.tasks.task import Truth

_MEMORY = 1000
# The key of the promise about all trades. No class has an empty name.
_ALL_TRADES = ""


class Rate(msgspec.Struct):
    """A plain mean of the first thousand values. After that, old ones fade."""

    count: int = 0
    value: float | None = None

    def observe(self, value: float) -> None:
        self.count += 1
        known = self.value or 0.0
        self.value = known + (value - known) / min(self.count, _MEMORY)


@dataclass
class Counts:
    """A version's rows and outcomes so far."""

    rows: int
    trades: int
    outcomes: int
    trades_judged: int

    @classmethod
    def of(cls, state: Any) -> "Counts":
        return cls(state.rows, state.trades, state.outcomes, state.trades_judged)

    @property
    def missing(self) -> float:
        """The outcomes that rows held back lack, to be as well known as trades. Below 0: ahead."""
        share = self.trades_judged / max(self.trades, 1)
        return share * (self.rows - self.trades) - (self.outcomes - self.trades_judged)


class Watch(msgspec.Struct):
    coverage: Rate = msgspec.field(default_factory=Rate)
    error: Rate = msgspec.field(default_factory=Rate)
    bets: dict[str, Bet] = msgspec.field(default_factory=dict)
    # Answers from before the last reset are no evidence against the version as it is now.
    reset_at: float = 0.0
    why_tripped: str | None = None
    inherited: bool = False  # its stop is another version's, and its own outcomes show nothing
    # Counts up each time that a server makes a version of the model its live one. 0 for never.
    live_turn: int = 0

    def afresh(self) -> "Watch":
        return Watch(self.coverage, self.error, reset_at=time.time(), live_turn=self.live_turn)

    def inherit(self, model: str, version: str) -> None:
        self.why_tripped = f"{model}/{version} was stopped, and nobody has promoted this version."
        self.inherited = True

    def observe(
        self,
        promise: Promise | None,
        traded: bool,
        wrong: bool,
        truth: Truth,
        answered_at: float,
        counts: Counts,
    ) -> None:
        """Adds a row to `counts`, and to the case against each promise."""
        counts.outcomes += 1
        counts.trades_judged += traded
        if traded:
            self.error.observe(wrong)
        if not promise or answered_at < self.reset_at:
            return
        if traded:
            self.bets.setdefault(_ALL_TRADES, Bet()).observe(wrong, promise.max_error)
        # A share of a class counts its rows held back too, whose outcomes may come apart from
        # those of trades, or never. Each that is out of step is taken to speak for the model.
        if limit := promise.max_miss.get(str(truth)):
            bet = self.bets.setdefault(str(truth), Bet())
            bet.observe(traded and wrong, limit, early=max(-counts.missing, 0))
        limits = {_ALL_TRADES: promise.max_error, **promise.max_miss}
        for key, bet in self.bets.items():
            known = bet.after_right(max(counts.missing, 0), limits[key]) if key else bet
            if (self.inherited or not self.why_tripped) and known.won(len(limits)):
                self._trip(key, limits[key])

    def _trip(self, key: str, promised: float) -> None:
        what = f"of '{key}' rows are traded as another class" if key else "of trades are wrong"
        self.why_tripped = f"Outcomes show that more than {promised * 100:g}% {what}."
        self.inherited = False
