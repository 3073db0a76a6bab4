"""The next version, while it is being fitted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from demur.bundle import store
from demur.bundle.manifest import FORMAT_VERSION, Manifest, now
from demur.core.calibration_request import CalibrationRequest
from demur.errors import CalibrationError, listed, quoted
from demur.heads.head import Head
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Predictor
from demur.rules import RULES, implied_rule
from demur.rules.rule import Rule


@dataclass(frozen=True)
class VersionDraft:
    """The old version's members and files, under a manifest that each step of calibration fills."""

    old: Ensemble
    source: store.Bundle
    manifest: Manifest

    @classmethod
    def of(cls, old: Ensemble, request: CalibrationRequest) -> "VersionDraft":
        """Starts with nothing fitted. Raises if the request doesn't suit the model."""
        rule = _rule_asked_for(request, old.head)
        use = old.manifest.intended_use
        if request.intended_use is not None:
            use = request.intended_use.strip() or None
        manifest = old.manifest.changed(
            format_version=FORMAT_VERSION,
            provenance=old.manifest.provenance.model_copy(update={"created": now()}),
            head_settings=old.head.unfitted(),
            rule_settings=rule.settings_for(request, old.head),
            words=request.all_words(old.manifest.words),
            intended_use=use,
            gate={},
            calibration=None,
            promise=None,
            change=None,
            student=old.manifest.resting_student,
        )
        draft = cls(old, store.read(old.directory), manifest)
        _require_only_own_options(request, draft.predictor.rule)
        Gate(request.gate or {}, draft.predictor.signals, manifest.targets)  # which checks it
        return draft

    def changed(self, **fields: Any) -> "VersionDraft":
        """Returns the draft with these fields of its manifest."""
        return replace(self, manifest=self.manifest.changed(**fields))

    @cached_property
    def predictor(self) -> Predictor:
        bundle = store.Bundle(self.manifest, self.source.files)
        return Predictor(bundle, self.old.engine, self.old.student)


def _rule_asked_for(request: CalibrationRequest, head: Head[Any]) -> type[Rule]:
    """Finds the rule that the request names, or else the one that its options imply."""
    for rule in RULES.values():
        rule.check_options(request)
    head.check_request(request)
    name = implied_rule(vars(request), type(head)) if request.rule is None else request.rule
    suitable = [rule.name for rule in RULES.values() if isinstance(head, rule.head_type)]
    if name not in suitable:
        raise CalibrationError(
            f"`rule=` is {quoted(name)}. For the head {head.name}, give one of {listed(suitable)}."
        )
    rule = RULES[name]
    if rule.chosen_by and not request.gives_any(rule.chosen_by):
        raise CalibrationError(f"The rule {name} needs `{rule.chosen_by}=`.")
    if request.rule_setting and (rule.chosen_by or name == head.default_rule):
        raise CalibrationError(f"The rule {name} takes no `rule_setting=`. Check `rule=`.")
    return rule


def _require_only_own_options(request: CalibrationRequest, rule: Rule) -> None:
    rule.checked_tolerance(request.tolerance)  # whose refusal says what an error is instead
    for other in RULES.values():
        for option in other.options:
            if option not in rule.options and request.gives_any(option):
                raise CalibrationError(f"The rule {rule.name} takes no `{option}=`.")
