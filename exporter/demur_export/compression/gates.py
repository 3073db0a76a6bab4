"""The gate that a compressed version starts with, and the one under which students are compared."""

from demur.arrays import Floats
from demur.bundle import store
from demur.bundle.manifest import FORMAT_VERSION, Manifest, now
from demur.core.batch import Batch
from demur.core.records import Thresholds
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor
from demur.pipeline.thresholds import fitted
from demur.rules import RULES
from demur.signals.novelty import tied_to_training


def as_after_export(old: Ensemble, files: dict[str, bytes], rows: Batch) -> Manifest:
    """Leaves out the calibration and the promise, which don't hold for a student's answers."""
    before = old.manifest
    manifest = before.changed(
        format_version=FORMAT_VERSION,
        provenance=before.provenance.model_copy(update={"created": now()}),
        student=None,
        calibration=None,
        promise=None,
        change=None,
    )
    if before.calibration is None and before.gate:
        return manifest
    usual_rule = RULES[old.head.default_rule]
    manifest = manifest.changed(
        rule_settings=usual_rule.settings_type(name=usual_rule.name), gate={}
    )
    ungated = Predictor(store.Bundle(manifest, files), old.engine)
    given = _given_thresholds(before)
    if given and given.keys() <= ungated.signals.keys() and not before.subgroups:
        return manifest.changed(gate=given, gate_source="given")
    signals = _valid_signals(ungated, rows)
    gate = tied_to_training(fitted(signals, manifest.targets), ungated.signals, signals["novelty"])
    return manifest.changed(gate=gate, gate_source="provisional")


def _given_thresholds(manifest: Manifest) -> Thresholds | None:
    if manifest.gate_source == "given":
        return manifest.gate
    return manifest.calibration.given_gate if manifest.calibration else None


def under_likely_gate(
    old: Ensemble, provisional: Manifest, files: dict[str, bytes], rows: Batch
) -> Predictor:
    """Returns the members under the best guess at the gate that calibration will give them.

    That is the one that they have, if it was given, or if a promise or the rule draws its line.
    Otherwise it is shaped as under a promise, where risk draws the line and the other signals catch
    only the strangest rows.
    """
    before = old.manifest
    if (before.promise or old.rule.reasons) and not before.subgroups:
        return Predictor(store.Bundle(before.changed(student=None), files), old.engine)
    members = Predictor(store.Bundle(provisional, files), old.engine)
    if provisional.gate_source == "given":
        return members
    signals, targets = _valid_signals(members, rows), before.targets
    gate = fitted(signals, targets, under_promise=True) | fitted({"risk": signals["risk"]}, targets)
    gate["novelty"] = provisional.gate["novelty"]
    return Predictor(store.Bundle(provisional.changed(gate=gate), files), old.engine)


def _valid_signals(members: Predictor, rows: Batch) -> dict[str, Floats]:
    assessed = members.assess(rows)
    valid = assessed.estimate.valid
    return {name: values[valid] for name, values in assessed.signals.items()}
