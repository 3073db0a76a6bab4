"""A person's change of thresholds, as the next version. With no labelled rows it proves nothing."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demur.bundle import repository, store
from demur.bundle.manifest import (
    FORMAT_VERSION,
    Calibration,
    Change,
    Cuts,
    Fit,
    Manifest,
    Promise,
    Thresholds,
    now,
)
from demur.bundle.promise_text import promise_text
from demur.bundle.words import Words
from demur.calibration.steps import write_next
from demur.core.subgroups import Subgroups
from demur.engine.choices import ON_CPU
from demur.errors import GateError, listed, quoted
from demur.people import Person, checked_why
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.thresholds import as_limits

_CUTS = {"cuts.rule-out": "rule_out", "cuts.rule-in": "rule_in"}
_CLAIMS: dict[str, Any] = {
    "max_error": None,
    "max_miss": {},
    "sensitivity": None,
    "specificity": None,
}

Columns = Sequence[tuple[str, str | None]]


@dataclass(frozen=True)
class Wanted:
    gate: Mapping[str, Any] | None = None  # in place of every threshold
    values: Mapping[str, float | None] = field(default_factory=dict)  # by name, as risk.reduce
    subgroup: str | None = None


class _Rule(NamedTuple):
    """What decides the rows of one subgroup, or all rows."""

    gate: Thresholds
    cuts: Cuts | None

    @property
    def label_cut(self) -> float | None:
        return self.cuts.rule_out if self.cuts else None

    def by_name(self) -> dict[str, Any]:
        limits = {f"{a}.{b}": it for a, own in self.gate.items() for b, it in own.items()}
        return limits | {name: getattr(self.cuts, it) for name, it in _CUTS.items() if self.cuts}


def write(path: Path, wanted: Wanted, person: Person, why: str) -> Path:
    why, ensemble = checked_why(why), Ensemble(repository.highest(path), ON_CPU)
    source, columns = store.read(ensemble.directory), ensemble.gate.columns
    manifest, names = source.manifest, Subgroups(source.manifest).names
    old = _rules(manifest, wanted.subgroup)
    new = {number: _changed(it, wanted, columns) for number, it in old.items()}
    if not (moves := [it for at in old for it in _moves(old[at], new[at], names[at])]):
        raise GateError(f"Version {ensemble.version} has these thresholds, so nothing was written.")
    broken = {it for at in old for it in _at_risk(old[at], new[at], columns)}
    lost = _without(manifest.promise, _CLAIMS.keys() - broken)
    change = Change(
        who=person.name,
        why=why,
        of_version=ensemble.version,
        moves=tuple(moves),
        lost_promise=promise_text(lost.model_dump(), Words(manifest.words)) if lost else None,
    )
    fields: dict[str, Any] = dict(manifest) | {
        "format_version": FORMAT_VERSION,
        "gate_source": "given",
        "promise": _without(manifest.promise, broken),
        "provenance": manifest.provenance.model_copy(update={"created": now()}),
        "change": _with_earlier(change, manifest.change),
    }
    fields |= new[0]._asdict() if 0 in new else {}
    if manifest.calibration:
        fields["calibration"] = _still_true(manifest.calibration, old, new)
    return write_next(ensemble, store.Bundle(Manifest(**fields), source.files))


def _with_earlier(change: Change, earlier: Change | None) -> Change:
    """All since the last calibration, or a second change would hide what the first one lost."""
    if earlier is None:
        return change
    *older, last = earlier.moves
    moves = (*older, f"{last} (up to here by {earlier.who}: {earlier.why})", *change.moves)
    lost = " ".join(filter(None, [earlier.lost_promise, change.lost_promise])) or None
    return change.model_copy(update={"moves": moves, "lost_promise": lost})


def _still_true(it: Calibration, old: dict[int, _Rule], new: dict[int, _Rule]) -> Calibration:
    """With each subgroup's new rule, and without what was measured under the old ones."""

    def usual(fit: Fit, number: int) -> dict[str, Any]:
        # Risk is the chance that the label is wrong, so new labels would pass for drift.
        relabelled = number in new and old[number].label_cut != new[number].label_cut
        return {"usual": {a: b for a, b in fit.usual.items() if not (relabelled and a == "risk")}}

    subgroups = list(it.subgroups)
    for number in new.keys() - {0}:
        own = subgroups[number - 1]
        changed = new[number]._asdict() | usual(own, number) | {"trade_share": None}
        subgroups[number - 1] = own.model_copy(update=changed)
    return it.model_copy(update=usual(it, 0) | {"decisions": {}, "subgroups": tuple(subgroups)})


def _rules(manifest: Manifest, subgroup: str | None) -> dict[int, _Rule]:
    """By subgroup's number, those that are to change. One that is always held stays so."""
    parts = enumerate(manifest.subgroups, 1)
    rules = {number: _Rule(it.gate, it.cuts or manifest.cuts) for number, it in parts if it.gate}
    if subgroup is None:
        return rules or {0: _Rule(manifest.gate, manifest.cuts)}
    known = Subgroups(manifest)
    if (number := known.number(subgroup)) not in rules:
        raise GateError(
            f"{quoted(subgroup)} is no subgroup with thresholds of its own. "
            f"Those are {listed([known.names[it] for it in rules]) or 'none'}."
        )
    return {number: rules[number]}


def _changed(rule: _Rule, wanted: Wanted, columns: Columns) -> _Rule:
    as_limits(wanted.gate or {}, columns)
    gate: Thresholds = copy.deepcopy(dict(rule.gate if wanted.gate is None else wanted.gate))
    cuts = rule.cuts
    for name, value in wanted.values.items():
        signal, _, decision = name.partition(".")
        if signal == "cuts":
            if not cuts:
                raise GateError("This model has no cuts. `demur calibrate --positive` fits them.")
            if name not in _CUTS or value is None or not 0 <= value <= 1:
                raise GateError("Set cuts.rule-out or cuts.rule-in to a probability, from 0 to 1.")
            cuts = cuts.model_copy(update={_CUTS[name]: value})
        elif value is not None:
            gate.setdefault(signal, {})[decision] = value
        else:
            as_limits({signal: {decision: 0}}, columns)  # which checks the name
            gate.get(signal, {}).pop(decision, None)
    if cuts and cuts.rule_out > cuts.rule_in:
        raise GateError(
            f"cuts.rule-out ({cuts.rule_out:g}) would lie above cuts.rule-in ({cuts.rule_in:g}). "
            "Set both."
        )
    as_limits(gate, columns)
    if not (gate := {signal: it for signal, it in gate.items() if it}):
        raise GateError("That leaves no threshold. To stop a model, use `demur halt`.")
    return _Rule(gate, cuts)


def _moves(old: _Rule, new: _Rule, subgroup: str | None) -> Iterator[str]:
    def shown(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, int | float) else str(value or "none")

    before, after = old.by_name(), new.by_name()
    for name in before | after:
        if before.get(name) != after.get(name):
            within = f" in {subgroup}" if subgroup else ""
            yield f"{name}{within} from {shown(before.get(name))} to {shown(after.get(name))}"


def _at_risk(old: _Rule, new: _Rule, columns: Columns) -> Iterator[str]:
    """The claims that the change could break."""
    # Even fewer trades can hold a larger share of errors. A row trades below each lowest threshold.
    before, after = (as_limits(it.gate, columns).min(axis=0) for it in (old, new))
    if old.cuts != new.cuts or not np.array_equal(before, after):
        yield from ("max_error", "max_miss")
    # These two were proved for the cuts alone, as if every row beyond a cut were acted on.
    if old.cuts and new.cuts and new.cuts.rule_out > old.cuts.rule_out:
        yield "sensitivity"
    if old.cuts and new.cuts and new.cuts.rule_in < old.cuts.rule_in:
        yield "specificity"


def _without(promise: Promise | None, claims: set[str]) -> Promise | None:
    left = promise and promise.model_copy(update={it: _CLAIMS[it] for it in claims})
    return left if any(getattr(left, it, None) for it in _CLAIMS) else None


def read_value(text: str) -> tuple[str, float | None]:
    """Of SIGNAL.DECISION=VALUE."""
    name, _, value = (it.strip().lower() for it in text.partition("="))
    signal, _, decision = name.partition(".")
    try:
        number = None if value == "none" else float(value)
    except ValueError:
        number = math.nan
    if not decision or not math.isfinite(number or 0):
        raise GateError(
            f"--set is {quoted(text)}. Write SIGNAL.DECISION=X, as in novelty.abstain=8."
        )
    return f"{signal}.{decision.replace('_', '-')}", number
