"""Writes a person's change of thresholds as the next version. Without rows it proves nothing."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from demur.bundle import repository, store
from demur.bundle.manifest import FORMAT_VERSION, ThresholdChange, now
from demur.bundle.promises import promise_text
from demur.calibration.steps import write_next
from demur.core.records import Calibration, Fit, Promise, Tails, Thresholds
from demur.core.words import Words
from demur.engine.choices import ON_CPU
from demur.errors import GateError, listed, quoted
from demur.people import Person, checked_why
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.thresholds import as_limits
from demur.rules import RULES
from demur.rules.rule import RuleSettings

# The fields of a promise that claim something, each with its value when it claims nothing.
_CLAIMS: dict[str, Any] = {
    "max_error": None,
    "max_miss": {},
    "sensitivity": None,
    "specificity": None,
}

_GateColumns: TypeAlias = Sequence[tuple[str, str | None]]


@dataclass(frozen=True)
class NewThresholds:
    """What a person asks for, in one subgroup or in all."""

    gate: Mapping[str, Any] | None = None  # in place of every threshold
    values: Mapping[str, float | None] = field(default_factory=dict)  # by name, as risk.reduce
    subgroup: str | None = None


class _Policy(NamedTuple):
    """What decides the rows of one subgroup, or all rows."""

    gate: Thresholds
    rule: RuleSettings

    def by_name(self) -> dict[str, Any]:
        limits = {
            f"{signal}.{decision}": limit
            for signal, by_decision in self.gate.items()
            for decision, limit in by_decision.items()
        }
        return limits | self.rule.named_thresholds()


def write(path: Path, wanted: NewThresholds, person: Person, why: str) -> Path:
    """Writes the next version, without those claims of the promise that the change could break."""
    why = checked_why(why)
    ensemble = Ensemble(repository.highest(path), ON_CPU)
    manifest, columns = ensemble.manifest, ensemble.gate.columns
    old = _policies(ensemble, wanted.subgroup)
    new = {number: _changed(policy, wanted, columns) for number, policy in old.items()}
    moves: list[str] = []
    broken: set[str] = set()
    for number in old:
        moves += _moves(old[number], new[number], ensemble.subgroups.names[number])
        broken |= _claims_at_risk(old[number], new[number], columns)
    if not moves:
        raise GateError(f"Version {ensemble.version} has these thresholds, so nothing was written.")
    if ensemble.router:  # the promise was proved with the student, which must now rest
        broken |= _CLAIMS.keys()
    lost = _without(manifest.promise, _CLAIMS.keys() - broken)
    change = ThresholdChange(
        who=person.name,
        why=why,
        of_version=ensemble.version,
        moves=tuple(moves),
        lost_promise=promise_text(lost, ensemble.rule, Words(manifest.words)) if lost else None,
    )
    for_all_rows = new.get(0, _Policy(manifest.gate, manifest.rule_settings))
    changed = manifest.changed(
        format_version=FORMAT_VERSION,
        gate=for_all_rows.gate,
        rule_settings=for_all_rows.rule,
        gate_source="given",
        student=manifest.resting_student,
        promise=_without(manifest.promise, broken),
        provenance=manifest.provenance.model_copy(update={"created": now()}),
        change=_with_earlier(change, manifest.change),
        calibration=_still_true(manifest.calibration, old, new) if manifest.calibration else None,
    )
    return write_next(ensemble, store.Bundle(changed, store.read(ensemble.directory).files))


def _policies(ensemble: Ensemble, subgroup: str | None) -> dict[int, _Policy]:
    """Gives the policies that are to change, by subgroup number. One that is held stays so."""
    manifest, known = ensemble.manifest, ensemble.subgroups
    policies = {
        number: _Policy(trading.gate, ensemble.rule.settings_of(trading))
        for number, trading in enumerate(manifest.subgroups, 1)
        if trading.gate
    }
    if subgroup is None:
        return policies or {0: _Policy(manifest.gate, manifest.rule_settings)}
    chosen = known.number(subgroup)
    if chosen not in policies:
        raise GateError(
            f"{quoted(subgroup)} is no subgroup with thresholds of its own. "
            f"Those are {listed([known.names[number] for number in policies]) or 'none'}."
        )
    return {chosen: policies[chosen]}


def _changed(policy: _Policy, wanted: NewThresholds, columns: _GateColumns) -> _Policy:
    as_limits(wanted.gate or {}, columns)  # which checks it
    gate: Thresholds = copy.deepcopy(dict(policy.gate if wanted.gate is None else wanted.gate))
    of_rule = {}
    for name, value in wanted.values.items():
        section, _, decision = name.partition(".")
        if section in RULES[policy.rule.name].threshold_sections:
            of_rule[name] = value
            continue
        _require_no_other_rule(section)
        if value is None:
            as_limits({section: {decision: 0}}, columns)  # which checks the name
            gate.get(section, {}).pop(decision, None)
        else:
            gate.setdefault(section, {})[decision] = value
    rule = policy.rule.adjusted(of_rule)
    as_limits(gate, columns)
    gate = {signal: limits for signal, limits in gate.items() if limits}
    if not gate:
        raise GateError("That leaves no threshold. To stop a model, use `demur halt`.")
    return _Policy(gate, rule)


def _require_no_other_rule(section: str) -> None:
    for rule in RULES.values():
        if section in rule.threshold_sections:
            raise GateError(rule.threshold_sections[section])


def _moves(old: _Policy, new: _Policy, subgroup: str | None) -> Iterator[str]:
    """Puts each threshold's change in words."""

    def shown(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, int | float) else str(value or "none")

    before, after = old.by_name(), new.by_name()
    within = f" in {subgroup}" if subgroup else ""
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name}{within} from {shown(before.get(name))} to {shown(after.get(name))}"


def _claims_at_risk(old: _Policy, new: _Policy, columns: _GateColumns) -> set[str]:
    claims = new.rule.claims_at_risk(old.rule)
    # A row trades below each signal's lowest threshold. Even fewer trades can err more often.
    before, after = (as_limits(policy.gate, columns).min(axis=0) for policy in (old, new))
    if old.rule != new.rule or not np.array_equal(before, after):
        claims |= {"max_error", "max_miss"}
    return claims


def _without(promise: Promise | None, claims: Collection[str]) -> Promise | None:
    """Returns what is left of a promise without these claims, if anything is."""
    if promise is None:
        return None
    left = promise.model_copy(update={claim: _CLAIMS[claim] for claim in claims})
    return left if any(getattr(left, claim) for claim in _CLAIMS) else None


def _with_earlier(change: ThresholdChange, earlier: ThresholdChange | None) -> ThresholdChange:
    """Joins all changes since the last calibration, or a second would hide what the first lost."""
    if earlier is None:
        return change
    *older, last = earlier.moves
    moves = (*older, f"{last} (up to here by {earlier.who}: {earlier.why})", *change.moves)
    lost = " ".join(filter(None, [earlier.lost_promise, change.lost_promise]))
    return change.model_copy(update={"moves": moves, "lost_promise": lost or None})


def _still_true(
    calibration: Calibration, old: Mapping[int, _Policy], new: Mapping[int, _Policy]
) -> Calibration:
    """Gives each subgroup its new policy, and removes what was measured under the old ones."""

    def usual(fit: Fit, number: int) -> dict[str, Tails]:
        if number in new and new[number].rule.changes_answers(old[number].rule):
            # Risk is the chance that the answer is wrong, so new answers would pass for drift.
            return {signal: tails for signal, tails in fit.usual.items() if signal != "risk"}
        return fit.usual

    subgroups = list(calibration.subgroups)
    for number in new.keys() - {0}:
        subgroup, policy = subgroups[number - 1], new[number]
        changes = {"gate": policy.gate, "usual": usual(subgroup, number), "trade_share": None}
        subgroups[number - 1] = subgroup.model_copy(update=changes | policy.rule.subgroup_fields())
    return calibration.model_copy(
        update={"usual": usual(calibration, 0), "decisions": {}, "subgroups": tuple(subgroups)}
    )
