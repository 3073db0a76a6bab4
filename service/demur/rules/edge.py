"""The rule for a return to trade on: the mean gives the direction, and an error is a net loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat

from demur.arrays import Array, Bools, Floats
from demur.core.answer_view import chance_and_limit, number
from demur.core.calibration_request import CalibrationRequest
from demur.core.context import Context, Contexts, value_in
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Intervals
from demur.core.maths.profit import net, require_cost
from demur.core.maths.quantiles import rounded_quantile
from demur.core.maths.time_series import start_of_harm
from demur.core.reasons import Hold
from demur.core.records import Calibration, Promise, Subgroup, Thresholds
from demur.core.replies import ABSTAIN, REDUCE, Prediction, Reason
from demur.core.results import Field, Values
from demur.core.subgroups import NONE, Numbers
from demur.errors import CalibrationError, DataError
from demur.heads.regression import Mixture, RegressionHead
from demur.heads.regression_scoring import error_unit
from demur.rules.rule import (
    ConstantAnswer,
    HeldOutRows,
    Rule,
    RuleCheck,
    RuleSettings,
    Tolerance,
)

COST = "cost"  # the key of context that replaces `edge` for its row
NO_EDGE, NO_SKILL, INVALID_COST = "no-edge", "no-skill", "invalid-cost"

_HOLDS_IN_WORDS = {
    NO_EDGE: "The forecast is no larger than the cost of trading on it.",
    NO_SKILL: "Calibration didn't show that the model makes a profit, so it runs only on paper.",
    INVALID_COST: "The row's cost is negative, or no number.",
}

_MOST_DOUBT = 0.05  # of the test for skill
_FAR_PAST = 2  # times the highest disagreement of any calibration row
_FULL_SIZE = 0.8  # the share of the rows with an edge that trade at full size, with no promise


class EdgeSettings(RuleSettings):
    edge: NonNegativeFloat  # the cost of opening and closing one unit


class EdgeRule(Rule):
    name = chosen_by = "edge"
    head_type = RegressionHead
    settings_type = EdgeSettings
    options = ("edge",)
    reasons = (NO_EDGE, NO_SKILL, INVALID_COST)
    amounts = (COST,)
    risk_signal = "loss_chance"
    loosest_promise = 0.5  # after costs, a coin loses more than half of its trades
    thin_margin = True  # an edge is a few points of the share that lose
    errors_promised = "losing trades"
    errors_verb = "lose"

    settings: EdgeSettings

    def __init__(
        self, settings: EdgeSettings, head: RegressionHead, calibration: Calibration | None
    ) -> None:
        super().__init__(settings, head, calibration)
        if len(head.targets) > 1:
            raise ValueError("edge belongs to a single number")
        self._cost = settings.edge
        unskilled = [bool(fit.why_no_skill) for fit in calibration.fits] if calibration else [False]
        self._is_calibrated = calibration is not None
        self._unskilled = np.array(unskilled)
        fields = {"direction": Field(int, stake="real"), "position": Field(float, stake="real")}
        if any(unskilled):
            self.paper_hold = NO_SKILL
            fields["paper_position"] = Field(float, stake="paper")
        self.fields = fields

    # Serving

    def cost(self, context: Context) -> float:
        """Reads a row's cost. One that is negative or no number is infinite, so it abstains."""
        given = value_in(context, COST)
        try:
            cost = self._cost if given is None else float(given)
        except ValueError:
            return math.inf
        return cost if cost >= 0 else math.inf

    def prepare(self, estimate: Mixture, contexts: Contexts) -> None:
        costs = list(map(self.cost, contexts)) if contexts else [self._cost] * len(estimate.mean)
        estimate.amounts[COST] = np.array(costs)[:, None]
        estimate.risk[estimate.total == 0] = np.nan  # its position would be endless

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Floats:
        return mean

    def risk(self, estimate: Mixture) -> Floats:
        """Gives the chance that a position loses after its cost."""
        chance = estimate.chance_of_gain_below(estimate.amounts[COST])
        return np.where(estimate.valid[:, None], chance, np.nan)

    def holds(self, estimate: Mixture) -> list[Hold]:
        gross, costs = abs(estimate.mean[:, 0]), estimate.amounts[COST][:, 0]
        known = np.isfinite(costs)
        unskilled = np.broadcast_to(self._unskilled[estimate.subgroups], gross.shape)
        no_number = np.full_like(gross, np.nan)
        return [
            Hold(NO_SKILL, ABSTAIN, rows=unskilled, values=no_number, thresholds=no_number),
            Hold(NO_EDGE, ABSTAIN, rows=known & (gross <= costs), values=gross, thresholds=costs),
            Hold(INVALID_COST, ABSTAIN, rows=~known, values=costs, thresholds=costs),
        ]

    def acted(self, estimate: Mixture, decisions: Array, sizes: Floats) -> Values:
        full, acts = full_positions(estimate), decisions <= REDUCE
        direction = np.where(full > 0, 1, -1) * acts
        return {"direction": direction, "position": np.where(acts, sizes * full, 0.0)}

    def side(self, prediction: Any) -> bool:
        return bool(prediction.mean > 0)

    def margins(self, estimate: Mixture) -> Floats:
        """Gives how far the forecast is past the cost of buying and of selling, over its risk."""
        return np.asarray((estimate.mean - estimate.amounts[COST] * [1, -1]) / estimate.risk)

    # Errors

    def wrong(self, answers: Any, truth: Any) -> None:
        """Gives nothing, since a number is neither right nor wrong without its row's cost."""

    def errors(self, estimate: Mixture, truth: Array) -> Bools:
        return _loses(estimate.mean, truth, estimate.amounts[COST])[:, 0]

    def sent_error(self, prediction: Prediction, truth: Any, context: Context) -> bool:
        return bool(_loses(prediction.mean, truth[0], self.cost(context)))

    def proved_profit(self, subgroup: int) -> bool:
        return self._is_calibrated and not self._unskilled[subgroup]

    def gate_position(self, prediction: Prediction, context: Context) -> float:
        size = prediction.gate_size
        if not size:
            return 0.0
        return size * float(_kelly(prediction.mean, prediction.total_variance, self.cost(context)))

    def profit(self, position: float, truth: Any, context: Context) -> float:
        if not position:  # its cost may be endless
            return 0.0
        return float(net(position, truth[0], self.cost(context)))

    def checked_tolerance(self, given: Sequence[float]) -> Tolerance:
        if given:
            raise DataError(
                "This version has an edge, so an error is a loss. Leave out `tolerance=`."
            )
        return None

    # Calibration

    @classmethod
    def check_options(cls, request: CalibrationRequest) -> None:
        require_cost(request.edge, CalibrationError)

    @classmethod
    def settings_for(cls, request: CalibrationRequest, head: RegressionHead) -> RuleSettings:
        if request.tolerance or len(head.targets) > 1:
            raise CalibrationError(
                "`edge=` is for a single return, where an error is a loss. It takes no "
                "`tolerance=`, and no model with several targets."
            )
        assert request.edge is not None
        return EdgeSettings(name=cls.name, edge=request.edge)

    def kept_options(self, promise: Promise | None) -> dict[str, Any]:
        return {"edge": self._cost}

    def check_rows(self, estimate: Mixture, name: str) -> None:
        """Refuses rows with no usable cost. Live they abstain, but here they'd have no profit."""
        if bad := np.count_nonzero(~np.isfinite(estimate.amounts[COST])):
            raise DataError(
                f"{bad:,} row(s) of {name} have a missing or negative cost. Correct them."
            )

    def error_series(self, estimate: Mixture, truth: Array) -> list[Floats]:
        """Gives each position's gain."""
        return [np.sign(estimate.mean) * truth / error_unit(estimate)]

    def takes_lines_for_times(self, dependence: Dependence) -> bool:
        """Takes the lines of a return for its days, unless they come in groups."""
        return not dependence.groupings

    def lack_of_skill(self, rows: HeldOutRows, request: CalibrationRequest) -> str | None:
        """Tests the mean profit. Most trades can win while the few that lose take it all."""
        tested = rows.testing
        positions = full_positions(rows.estimate)[tested]
        if not positions.any():
            return (
                "No forecast is larger than the cost, so every row would abstain. Check that "
                "`edge=`, and any column of costs, is in the target's units."
            )
        positions = positions / abs(positions[positions != 0]).mean()
        returns = rows.truth[tested, 0]
        profits = net(positions, returns, rows.estimate.amounts[COST][tested, 0])
        intervals = Intervals(rows.dependence.take(tested))
        if intervals.mean(profits, min(request.doubt, _MOST_DOUBT)).above(0):
            return None
        count = np.count_nonzero(positions)
        each = float(profits.sum() / count)
        how = "which luck could explain" if each > 0 else "which is a loss"
        why = (
            f"On {len(tested):,} rows, its {count:,} positions make {each:.3g} each after costs, "
            f"{how}."
        )
        if intervals.mean(positions * returns).below(0):
            why += " Its forecasts point the wrong way: check the target's sign."
        return why

    def lost_skill(self, rows: HeldOutRows, gap: int) -> str | None:
        if rows.times is None:
            return None
        costs = rows.estimate.amounts[COST][:, 0]
        profits = net(full_positions(rows.estimate), rows.truth[:, 0], costs)
        start = start_of_harm(rows.times, -profits, gap)
        if start is None:
            return None
        return (
            f"In the latest {(rows.times >= start).sum():,} rows, its positions lose after costs. "
            "That is worse than before, beyond chance. Train the model again, on rows that include "
            "the change."
        )

    def usual_thresholds(
        self, signals: Mapping[str, Floats], request: CalibrationRequest
    ) -> Thresholds:
        # Members disagree most where they forecast most, and those are the best rows.
        highest = rounded_quantile(signals["disagreement"], 1.0)
        thresholds: Thresholds = {"disagreement": {"abstain": _FAR_PAST * highest}}
        chances = signals[self.risk_signal]
        with_an_edge = chances[chances < 0.5]
        if request.max_error is None and len(with_an_edge):
            thresholds[self.risk_signal] = {"reduce": rounded_quantile(with_an_edge, _FULL_SIZE)}
        return thresholds

    def promise_fields(self, request: CalibrationRequest) -> dict[str, Any]:
        return {"edge": self._cost}

    def constant_answer(
        self, estimate: Mixture, truth: Array, traded: Bools, promise: Promise
    ) -> ConstantAnswer:
        returns, costs = truth[traded], estimate.amounts[COST][traded]
        losing = {
            "buying": float(np.mean(net(1, returns, costs) < 0)),
            "selling": float(np.mean(net(-1, returns, costs) < 0)),
        }
        side = min(losing, key=losing.__getitem__)
        return ConstantAnswer(
            what=side,
            error=losing[side],
            rows="the rows that the gate lets through",
            advice="The limit may be too loose, or the edge only a drift.",
        )

    # Words

    def error_in_words(self) -> str:
        return f"lose after a cost of {self._cost:g}, or the row's own"

    def in_words(self) -> str:
        return (
            "A position follows the forecast's sign, and grows with what is left of it after a "
            f"cost of {self._cost:g}. A row whose forecast is within that cost gets none."
        )

    def error_definition(self) -> str:
        return "An error is a position that loses after costs."

    def explain(self, reason: Reason, subgroup: Subgroup | None) -> str | None:
        if reason.code != self.risk_signal:
            return _HOLDS_IN_WORDS.get(reason.code)
        chance = chance_and_limit(reason.value, reason.threshold)
        return f"The model puts the chance that a position loses at {chance}"

    def checks(
        self, prediction: Any, context: Context, subgroup: Subgroup | None
    ) -> list[RuleCheck]:
        size, cost = abs(prediction.mean), self.cost(context)
        if cost == math.inf:
            return []
        side = "beyond" if size > cost else "within"
        text = f"The forecast's size is {number(size)}, which is {side} the cost of {number(cost)}."
        return [RuleCheck(code=NO_EDGE, value=size, thresholds={COST: cost}, text=text)]


def full_positions(estimate: Mixture) -> Floats:
    """Gives each row's position at a size of 1."""
    return _kelly(estimate.mean, estimate.total, estimate.amounts[COST])[:, 0]


def _kelly(mean: Any, variance: Any, costs: Any) -> Floats:
    """Gives Kelly's positions: the expected profit over the variance."""
    gain = np.maximum(abs(mean) - costs, 0)
    return np.asarray(np.sign(mean) * gain / variance)


def _loses(mean: Any, truth: Any, costs: Any) -> Bools:
    return net(np.where(mean < 0, -1, 1), truth, costs) < 0
