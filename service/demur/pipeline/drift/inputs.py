"""Tests each input by itself, to name those that moved, and to find one that no signal shows."""

import io
from dataclasses import dataclass, fields

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.answer_view import number
from demur.core.maths import urn
from demur.core.maths.wealth import wealth_path
from demur.errors import quoted
from demur.inputs.kind import InputKind
from demur.pipeline.drift.sites import SiteTally
from demur.pipeline.drift.usual_inputs import Comparison, Conditions

_SURE = 4  # standard errors
_DIRECTIONS = {
    Comparison.ABOVE: "higher",
    Comparison.AT_LEAST: "higher",
    Comparison.BELOW: "lower",
    Comparison.AT_MOST: "lower",
    Comparison.IS: "more often in one category",
    Comparison.MISSING: "more often missing",
    Comparison.PRESENT: "less often missing",
}


class InputMove(msgspec.Struct):
    """An input that is shown to meet a condition more often than the calibration rows did."""

    input: str
    direction: str
    after_rows: int
    condition: int  # its place among the subgroup's
    in_words: str  # the condition, as in "above 61"
    usual_share: float
    is_bound: bool  # whether the usual share may be lower
    rows: int  # that were tested since it seems to have moved
    met: int
    sites: SiteTally | None = None

    def how_far(self) -> str:
        usual = f"{'at most ' if self.is_bound else ''}{self.usual_share:.0%}"
        return (
            f"{self.met / self.rows:.0%} of {self.rows:,} recent rows have it {self.in_words}, "
            f"against {usual} as usual"
        )


@dataclass
class InputBets:
    """The bets on one subgroup's conditions. The arrays have a line for each condition."""

    seen: Ints  # one number: the live rows so far
    rows: Ints  # that could have met it
    met: Ints
    wealth: Floats  # by odds, as are the rest
    # The latest rows, back to where a bet has gained most since. They say how far an input moved.
    run_gain: Floats
    run_rows: Ints
    run_met: Ints

    @classmethod
    def read(cls, stored: bytes | None, conditions: Conditions) -> "InputBets":
        """Reads what `encoded` gave, or with None, starts afresh."""
        if stored is not None:
            buffer = io.BytesIO(stored)
            return cls(*(np.load(buffer, allow_pickle=False) for _ in fields(cls)))
        count = len(conditions.cuts)
        by_odds = count, len(urn.ODDS)
        return cls(
            seen=np.array(0),
            rows=np.zeros(count, int),
            met=np.zeros(count, int),
            wealth=np.zeros(by_odds),
            run_gain=np.zeros(by_odds),
            run_rows=np.zeros(by_odds, int),
            run_met=np.zeros(by_odds, int),
        )

    def encoded(self) -> bytes:
        buffer = io.BytesIO()
        for part in fields(self):
            np.save(buffer, getattr(self, part.name), allow_pickle=False)
        return buffer.getvalue()


class InputTest:
    """The test of one subgroup's inputs, with this chance of ever naming one that hasn't moved."""

    def __init__(self, kind: InputKind, conditions: Conditions, doubt: float) -> None:
        self.conditions = conditions
        self._kind = kind
        # The conditions of one claim, such as "age is higher", are neighbours and pool their bets.
        claims = [self._claim(place) for place in range(len(conditions.cuts))]
        self._starts = np.flatnonzero([True, *map(tuple.__ne__, claims, claims[1:])])
        self._sizes = np.diff([*self._starts, len(claims)])
        self._threshold = len(self._starts) / doubt

    def observe(
        self, bets: InputBets, moves: list[InputMove], flat_rows: Floats, rows_so_far: Ints
    ) -> Bools:
        """Adds rows to the bets and to the `moves`, and returns the conditions that each meets.

        `rows_so_far` counts the live rows up to each of these, which may be a sample.
        """
        met, counts = self.conditions.test(flat_rows)
        gains, wealth = self._bet(bets, met, counts)
        for move in moves:
            move.rows += int(counts[:, move.condition].sum())
            move.met += int(met[:, move.condition].sum())

        runs = _Runs(bets, gains, met, counts)
        by_condition = wealth.mean(axis=2)
        shown = np.add.reduceat(by_condition, self._starts, axis=1) / self._sizes >= self._threshold
        known = {self._claim(move.condition) for move in moves}
        first_rows = {claim: shown[:, claim].argmax() for claim in shown.any(axis=0).nonzero()[0]}
        for claim in sorted(first_rows, key=first_rows.__getitem__):
            row, start = first_rows[claim], self._starts[claim]
            place = int(start + by_condition[row, start : start + self._sizes[claim]].argmax())
            if self._claim(place) not in known:
                run_rows, run_met = runs.from_best_start(row, place, wealth[row, place].argmax())
                move = self._move(place, int(rows_so_far[row]), run_rows, run_met)
                # The bets pool all the rows so far, against which a return to normal is a move too.
                has_moved_before = any(earlier.input == move.input for earlier in moves)
                if not has_moved_before or self._is_unlike_calibration(move):
                    moves.append(move)
        runs.carry_over()
        return met

    def _is_unlike_calibration(self, move: InputMove) -> bool:
        share, usual_rows = move.usual_share, self.conditions.rows[move.condition]
        error = np.sqrt(share * (1 - share) * (1 / move.rows + 1 / usual_rows))
        return bool(move.met / move.rows > share + _SURE * error)

    def _bet(self, bets: InputBets, met: Bools, counts: Bools) -> tuple[Floats, Floats]:
        """Returns the gain and the wealth, as (rows, conditions, odds), and updates the bets."""
        usual = self.conditions
        met_so_far, rows_so_far = bets.met + met.cumsum(axis=0), bets.rows + counts.cumsum(axis=0)
        gains = urn.log_gains(met, usual.met + met_so_far - met, usual.rows + rows_so_far - counts)
        gains *= (counts * usual.weights)[..., None]
        stakes = urn.stakes(int(bets.seen), len(met), usual.weights)
        wealth = wealth_path(bets.wealth, stakes[..., None], gains)
        bets.seen = bets.seen + len(met)
        bets.met, bets.rows, bets.wealth = met_so_far[-1], rows_so_far[-1], wealth[-1]
        return gains, wealth

    def _claim(self, place: int) -> tuple[int, str, float]:
        comparison = Comparison(self.conditions.comparisons[place])
        category = self.conditions.cuts[place] if comparison is Comparison.IS else 0
        return self.conditions.columns[place], _DIRECTIONS[comparison], category

    def _move(self, place: int, after_rows: int, rows: int, met: int) -> InputMove:
        conditions = self.conditions
        column, direction, _ = self._claim(place)
        name = self._kind.feature_name(int(column))
        comparison, cut = Comparison(conditions.comparisons[place]), conditions.cuts[place]
        in_words = comparison.name.lower().replace("_", " ")
        if comparison is Comparison.IS:
            names = [*map(quoted, self._kind.schema.categories[name]), "an unknown category"]
            category = names[int(cut)]
            direction, in_words = f"more often {category}", f"as {category}"
        elif comparison < Comparison.IS:
            in_words += f" {number(cut, 12)}"
        return InputMove(
            input=name,
            direction=direction,
            after_rows=after_rows,
            condition=place,
            in_words=in_words,
            usual_share=float(conditions.met[place] / conditions.rows[place]),
            is_bound=bool(conditions.is_bound[place]),
            rows=rows,
            met=met,
        )


class _Runs:
    """Finds the row from which each bet has gained most, which is where a move seems to start."""

    def __init__(self, bets: InputBets, gains: Floats, met: Bools, counts: Bools) -> None:
        def from_the_last_start(before: Array, steps: Array) -> Array:
            return np.concatenate([[np.zeros_like(before)], before + steps.cumsum(axis=0)])

        self._bets = bets
        self._gain = from_the_last_start(bets.run_gain, gains)
        self._rows = from_the_last_start(bets.run_rows, counts[..., None])
        self._met = from_the_last_start(bets.run_met, met[..., None])

    def from_best_start(self, row: int, place: int, odds: np.intp) -> tuple[int, int]:
        """Counts the rows since the best start before `row`, and those that met the condition."""
        start = self._gain[: row + 1, place, odds].argmin()
        rows, met = self._rows[:, place, odds], self._met[:, place, odds]
        return int(rows[-1] - rows[start]), int(met[-1] - met[start])

    def carry_over(self) -> None:
        start = (self._gain.argmin(axis=0), *np.indices(self._gain.shape[1:]))
        self._bets.run_gain = self._gain[-1] - self._gain[start]
        self._bets.run_rows = self._rows[-1] - self._rows[start]
        self._bets.run_met = self._met[-1] - self._met[start]
