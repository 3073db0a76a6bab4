"""What the evidence comes to, in the sentences that open a report. Each is good, unclear or bad."""

from collections.abc import Iterator

from demur.bundle.words import Words
from demur.errors import quoted
from demur.evaluation.miscalibration import Calibration
from demur.evaluation.wording import NAMES, bounded, sharpe_name, shown
from demur.offline.intervals import Figure
from demur.offline.tasks.scoring import Facts

_NEAR = 0.02  # a coverage this close to its target is as good as met
_FEWEST_TO_CLEAR = 300  # rows. With fewer, even a large fault in the probabilities can hide.
_MOST_TARGETS = 5

_ON_PAPER = (
    " These are positions on paper: the model showed no skill in calibration, so its rows abstain."
)


def findings(
    evidence: Facts, advantages: list[Figure], calibration: Calibration | None
) -> dict[str, Facts]:
    """`advantages` are over a constant answer, by target. Regression has no `calibration`."""
    model = evidence["model"]
    found = {"skill": _joined(_skill(evidence, advantages))}
    if "diagnosis" in evidence:
        found["diagnosis"] = _diagnosis(evidence["diagnosis"])
    if model["task"] == "multi-label":
        found["diagnosis"] = _joined(_sensitivities(evidence))
    if "trading" in evidence:
        found["trading"] = _trading(evidence["trading"])
    # With cuts, false alarms are the price of finding a class, so the error rate is no verdict.
    found["gate"] = _gate(evidence) if model["positive"] is None else _workload(evidence)
    if calibration:
        found["honesty"] = _probabilities(calibration, evidence["rows"])
    else:
        found["honesty"] = _joined(_coverage(evidence))
    return found


def _by_target(evidence: Facts, name: str) -> Iterator[tuple[str, Figure]]:
    targets = evidence["model"]["targets"]
    for target, it in zip(targets, evidence["figures"][name], strict=True):
        yield f" for {target}" * (len(targets) > 1), Figure(**it)


def _skill(evidence: Facts, advantages: list[Figure]) -> Iterator[Facts]:
    name = "brier" if "brier" in evidence["figures"] else "rmse"
    verbs = {"good": "beats", "unclear": "is not shown to beat", "bad": "does worse than"}
    for (where, it), advantage in zip(_by_target(evidence, name), advantages, strict=True):
        state = _state(advantage.above(0), advantage.below(0))
        yield _said(
            state,
            f"The model {verbs[state]} a constant answer{where}: its {NAMES[name]} is "
            f"{bounded(name, it)}, against {shown(name, it.baseline)}.",
        )


def _diagnosis(facts: Facts) -> Facts:
    figures = {name: Figure(**it) for name, it in facts["figures"].items()}
    name, found, cleared = quoted(facts["positive"]), figures["sensitivity"], figures["specificity"]
    if found.value is None or cleared.value is None:
        return _said("unclear", "These rows hold only one class, so they can't test the label.")
    text = (
        f"The label finds {bounded('share', found)} of the {facts['positives']:,} rows that are "
        f"{name}, and clears {bounded('share', cleared)} of the others: those are the label "
        "sensitivity and the label specificity. "
        f"{bounded('share', figures['missed'])} of the first are acted on as the other class."
    )
    if figures["ppv"].value is not None:
        text += (
            f" Of the rows that it flags, {bounded('share', figures['ppv'])} are {name}, against "
            f"{shown('share', figures['prevalence'].value)} of all rows."
        )
    misses_most = found.below(0.5)
    lead = f"The model misses most rows that are {name}. " * misses_most
    lead += f"The model flags most rows that are not {name}. " * cleared.below(0.5)
    good = found.above(0.5) and found.above(found.baseline)
    return _said(_state(good, misses_most or cleared.below(0.5)), lead + text)


def _sensitivities(evidence: Facts) -> Iterator[Facts]:
    for name, it in zip(
        evidence["model"]["targets"], evidence["figures"]["sensitivity"], strict=True
    ):
        found = Figure(**it)
        text = f"The label finds {bounded('share', found)} of the rows with {quoted(name)}."
        unseen = f"No row has {quoted(name)}."
        yield _said(
            _state(found.above(0.5), found.below(0.5)), unseen if found.value is None else text
        )


def _workload(evidence: Facts) -> Facts:
    reviewed, figures = evidence["decisions"]["human-review"], evidence["diagnosis"]["figures"]
    share = Figure(reviewed["share"], *reviewed["intervals"]["share"])
    sensitivity, specificity = (
        shown(name, figures[name]["value"])
        for name in ("sensitivity_with_review", "specificity_with_review")
    )
    abstaining = ""
    if abstained := evidence["decisions"]["abstain"]["share"]:
        abstaining = f", and the further {shown('share', abstained)} that get no answer"
    return _said(
        _state(share.below(0.5), share.above(0.5)),
        f"A person must decide {bounded('share', share)} of all rows{abstaining}. A promise counts "
        f"those as no error, so it is about the sensitivity with review, here {sensitivity}, "
        f"and the specificity with review, here {specificity}.",
    )


def _trading(facts: Facts) -> Facts:
    gated = {name: Figure(**it) for name, it in facts["books"]["gated"].items()}
    state = _state(gated["net_profit"].above(0), gated["net_profit"].below(0))
    verbs = {"good": "make a profit", "unclear": "are not shown to make a profit", "bad": "lose"}
    gain = Figure(**facts["sharpe_gain"]["volatility_scaled"])
    versus = {"good": "is better than", "unclear": "can't be told from", "bad": "is worse than"}
    compared = versus[_state(gain.above(0), gain.below(0))]
    costs = f"a cost of {facts['cost']:g}" + " or the row's own" * facts["own_costs"]
    paper = _ON_PAPER if facts["on_paper"] else ""
    plain = facts["books"]["volatility_scaled"]["sharpe"]["value"]
    return _said(
        state,
        f"After {costs}, the gated positions {verbs[state]}: their {sharpe_name(facts)} is "
        f"{bounded('sharpe', gated['sharpe'])}. That {compared} "
        f"plain volatility scaling, at {shown('sharpe', plain)}: the difference is "
        f"{bounded('sharpe', gain)}.{paper}",
    )


def _gate(evidence: Facts) -> Facts:
    trades, words = evidence["decisions"]["trade"], Words(evidence["model"]["words"])
    name = "error" if "error" in trades else "rmse"
    if not trades["rows"]:
        return _said("unclear", f"There are no {words.trades}.")
    own = Figure(trades[name], *trades["intervals"][name])
    everything, single = evidence["all_rows"][name], not isinstance(own.value, list)
    what = "Their error rate" if name == "error" else "Their RMSE"
    return _said(
        _state(single and own.below(everything), single and own.above(everything)),
        f"{shown('share', trades['share'])} of rows are {words.traded}. {what} is "
        f"{bounded(name, own)}, against {shown(name, everything)} with no gate.",
    )


def _coverage(evidence: Facts) -> Iterator[Facts]:
    claimed = evidence["model"]["coverage"]
    for where, coverage in _by_target(evidence, "coverage"):
        assert coverage.value is not None
        excess = coverage.value - claimed
        state = _state(coverage.above(claimed - _NEAR), coverage.below(claimed - _NEAR))
        if state == "bad":
            verb = "are too narrow"
        elif state == "unclear":
            verb = "may be too narrow" if excess < 0 else "are not shown to keep their claim"
        elif excess <= _NEAR:
            verb = "are close to their claim"
        else:
            verb = f"{'are' if coverage.above(claimed) else 'may be'} wider than they need be"
        yield _said(
            state,
            f"The {100 * claimed:g}% intervals{where} {verb}: {bounded('share', coverage)} of the "
            f"true values lie in them, which is {100 * abs(excess):.1f} points "
            f"{'under' if excess < 0 else 'over'}.",
        )


def _probabilities(calibration: Calibration, rows: int) -> Facts:
    state = _state(rows >= _FEWEST_TO_CLEAR, calibration.is_off)
    lead = {
        "good": "The stated probabilities fit what happened, within chance.",
        "unclear": "The rows are too few to tell whether the stated probabilities are honest.",
        "bad": "The model is miscalibrated: its stated probabilities don't fit what happened.",
    }
    return _said(
        state,
        f"{lead[state]} In total they predict {calibration.expected:,.0f} rows that "
        f"{calibration.event}, and there are {calibration.observed:,}. The fit is worst where the "
        f"model says {shown('share', calibration.stated_in_worst_bin)}, and "
        f"{bounded('share', calibration.share_in_worst_bin)} {calibration.event}.",
    )


def _joined(parts: Iterator[Facts]) -> Facts:
    """Of several targets, the worst come first."""
    ordered = sorted(parts, key=lambda it: ("bad", "unclear", "good").index(it["state"]))
    return _said(ordered[0]["state"], " ".join(it["text"] for it in ordered[:_MOST_TARGETS]))


def _state(good: bool, bad: bool) -> str:
    return "bad" if bad else "good" if good else "unclear"


def _said(state: str, text: str) -> Facts:
    return {"state": state, "text": text}
