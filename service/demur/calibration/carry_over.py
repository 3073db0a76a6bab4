"""A new calibration keeps the options of the one before it, until the user drops them."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.bundle import promises, repository, rollout
from demur.bundle.manifest import Manifest
from demur.bundle.manifest_file import read_manifest
from demur.calibration.sample import Sample
from demur.core.calibration_request import CalibrationRequest
from demur.core.context import meaning_of
from demur.core.names import loose
from demur.core.records import Subgroup
from demur.errors import BundleError, CalibrationError, listed, quoted
from demur.files.sources import Source
from demur.heads.head import Head
from demur.pipeline.ensemble import Ensemble
from demur.rules.rule import Rule

_PROMISE = ("max_error", "tolerance", "max_miss", "confidence", "sensitivity", "specificity")
# All that can be kept, in the order in which messages list them.
_OPTIONS = (
    *("positive", "fit_noise", *_PROMISE, "threshold", "gate", "per_class", "coverage"),
    *("by", "gap", "time_column", "group_column", "edge", "rule", "rule_setting"),
)
_MAPPINGS = ("max_miss", "rule_setting")  # whose new entries join the kept ones
_SUBGROUPS, _ALL = "subgroups", "all"
# What else goes when one of these is dropped, since it means nothing alone.
_DEPENDENTS = {
    "promise": _PROMISE,
    "max_error": ("tolerance", "max_miss"),
    "positive": ("sensitivity", "specificity", "threshold"),
    "by": (_SUBGROUPS,),
    "rule": ("rule_setting",),
}


@dataclass(frozen=True)
class CarriedOptions:
    """The options of a calibration by their keywords: those that were given, and those kept."""

    given: Mapping[str, Any]
    kept: Mapping[str, Any]  # from the old version
    dropped: Collection[str]

    @classmethod
    def of(
        cls, given: Mapping[str, Any], drop: Sequence[str], old: Manifest, source: Source
    ) -> "CarriedOptions":
        """Adds the old version's options to the `given` ones, where None stands for none."""
        task = old.make_task()
        given = {name: value for name, value in given.items() if value is not None}
        dropped = _with_dependents(drop)
        replaced = given.keys() - {*_MAPPINGS, "group_column"}
        if given.get("rule", task.rule.name) != task.rule.name:
            replaced |= {*task.rule.options, "rule_setting"}
        had = _options_of(old, task.head, task.rule, source.find)
        kept = {
            name: had[name]
            for name in _OPTIONS
            if name in had and name not in dropped and name not in replaced
        }
        kept = task.rule.still_kept(kept, given)
        if old.subgroups and "gate" in kept and old.change:
            raise CalibrationError(
                "The subgroups' thresholds were changed by hand, and a calibration would replace "
                'them. Give `gate=`, or `drop="gate"`.'
            )
        return cls(given, kept, dropped)

    @property
    def time_column(self) -> str | None:
        column: str | None = {**self.kept, **self.given}.get("time_column")
        return column

    @property
    def group_columns(self) -> list[str]:
        columns = [*self.kept.get("group_column", ()), *self.given.get("group_column", ())]
        return list({loose(column): column for column in columns}.values())

    def request(self) -> CalibrationRequest:
        """Checks all the options but those that name columns of times and groups."""
        options = {**self.kept, **self.given}
        for name in _MAPPINGS:
            options[name] = {**self.kept.get(name, {}), **self.given.get(name, {})}
        options.pop("time_column", None)
        options.pop("group_column", None)
        return CalibrationRequest(**options)

    def note(self) -> str | None:
        """Tells the user what was kept, leaving out any value that is the default anyway."""
        keywords = [f"`{name}=`" for name in _unusual(self.kept)]
        if not keywords:
            return None
        return (
            f"These are kept from the version before: {', '.join(keywords)}. To go without one, "
            f'name it in `drop=`, or give `drop="{_ALL}"`.'
        )

    def require_subgroups(self, old: Sequence[Subgroup], new: Sequence[Sample]) -> None:
        """Refuses rows that lack a subgroup that trades.

        Its thresholds can't be kept as they are, since the members are scaled anew.
        """
        request = self.request()
        present = {meaning_of(sample.name) for sample in new if not sample.too_small(request)}
        trading = [subgroup.name for subgroup in old if subgroup.gate]
        lost = [name for name in trading if meaning_of(name) not in present]
        if lost and _SUBGROUPS not in self.dropped:
            raise CalibrationError(
                f"The subgroups {listed(lost)} trade now, and these rows have too few of them or "
                f'none. Add their rows, or give `drop="{_SUBGROUPS}"` to hold them back.'
            )


def version_before(old: Ensemble) -> Manifest:
    """Finds the version whose options are kept. A new student hands on those of its members."""
    manifest = old.manifest
    if manifest.student and manifest.student.of_version and not manifest.calibration:
        with contextlib.suppress(BundleError):
            compressed = read_manifest(
                old.directory.absolute().parent / manifest.student.of_version
            )
            if compressed.calibration and compressed.member_marks == manifest.member_marks:
                return compressed
    return manifest


def _with_dependents(drop: Sequence[str]) -> set[str]:
    known = [*_OPTIONS, "promise", _SUBGROUPS]
    dropped = {loose(name).strip().replace(" ", "_") for name in drop}
    if _ALL in dropped:
        return set(known)
    if unknown := sorted(dropped.difference(known)):
        names = ", ".join(name.replace("_", "-") for name in (*known, _ALL))
        raise CalibrationError(f"`drop=` has {quoted(unknown[0])}. Give any of: {names}.")
    return dropped.union(*(_DEPENDENTS.get(name, ()) for name in dropped))


def options_so_far(model: Path) -> dict[str, Any]:
    """Gives the options with which new members would make the promise that their model has made.

    They include its words. Thresholds that were given are left out, since they belong to the old
    members.
    """
    promoted = rollout.read_if_sound(model)
    relied_on = {*promoted.promises, *promoted.owed} if promoted else set()
    live = promoted.version if promoted else int(repository.unpromoted_choice(model).name)
    for number in [live, *reversed(repository.versions(model))]:
        with contextlib.suppress(BundleError):
            manifest = read_manifest(model / str(number))
            if manifest.calibration and promises.kinds(manifest) >= relied_on:
                task = manifest.make_task()
                had = _options_of(manifest, task.head, task.rule, has_column=bool)
                had = task.rule.still_kept(had, {})
                options = {name: had[name] for name in _unusual(had) if name != "gate"}
                wording = {"word": manifest.words, "intended_use": manifest.intended_use}
                return options | {name: given for name, given in wording.items() if given}
    return {}


def _unusual(options: Mapping[str, Any]) -> list[str]:
    """Names the options whose value isn't the default anyway."""
    usual = CalibrationRequest()
    return [
        name for name in _OPTIONS if name in options and options[name] != getattr(usual, name, None)
    ]


def _options_of(
    manifest: Manifest, head: Head[Any], rule: Rule, has_column: Callable[[str], object]
) -> dict[str, Any]:
    """Gives the options that would make a version again."""
    promise, calibration = manifest.promise, manifest.calibration
    options: dict[str, Any] = {}
    if promise:
        options["max_error"] = promise.max_error
        options["max_miss"] = promise.max_miss
        options["confidence"] = promise.confidence
    if manifest.gate_source == "given":
        options["gate"] = manifest.gate
    if calibration:
        options.setdefault("gate", calibration.given_gate)
        options["coverage"] = calibration.coverage
        options["by"] = calibration.by
        options["gap"] = calibration.gap_as_stated
        # A column in which no rows counted together guarded nothing, so a file may lack it.
        needed = calibration.independent_rows < calibration.data.rows
        if calibration.time_column and (needed or has_column(calibration.time_column)):
            options["time_column"] = calibration.time_column
        options["group_column"] = [
            column for column in calibration.group_columns if needed or has_column(column)
        ]
    in_use = {name: value for name, value in options.items() if value}
    return in_use | head.options(calibration) | rule.kept_options(promise)
