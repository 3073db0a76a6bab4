"""A new calibration keeps the options of the one before it, until the user drops them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from demur.bundle.manifest import Manifest, Subgroup
from demur.calibration.request import Request
from demur.calibration.sample import Sample
from demur.core.context import meaning_of
from demur.core.names import loose
from demur.errors import CalibrationError, listed, quoted
from demur.files.sources import Source

_PROMISE = ("max_error", "tolerance", "max_miss", "confidence", "sensitivity", "specificity")
_SUBGROUPS, _ALL = "subgroups", "all"
# What else goes when one of these is dropped, since it means nothing alone.
_DEPENDENTS = {
    "promise": _PROMISE,
    "max_error": ("tolerance", "max_miss"),
    "positive": ("sensitivity", "specificity", "threshold"),
    "by": (_SUBGROUPS,),
}
_OPTIONS = (
    *_PROMISE,
    *("positive", "threshold", "edge", "coverage", "per_class", "fit_noise", "gate"),
    *("by", "time_column", "gap", "group_column"),
)


@dataclass(frozen=True)
class Options:
    """Those of `demur calibrate`, by their keywords. None stands for one that wasn't given."""

    given: Mapping[str, Any]
    kept: Mapping[str, Any]  # from the old version
    dropped: Collection[str]

    @classmethod
    def of(
        cls, given: Mapping[str, Any], drop: Sequence[str], old: Manifest, source: Source
    ) -> "Options":
        given = {name: value for name, value in given.items() if value is not None}
        dropped = _with_dependents(drop)
        kept = {
            name: value
            for name, value in _options_of(old, source).items()
            if name not in dropped and (name not in given or name in ("max_miss", "group_column"))
        }
        if not {"sensitivity", "specificity", "threshold"} & {*given, *kept}:
            kept.pop("positive", None)
        if {"sensitivity", "specificity"} & given.keys():
            kept.pop("threshold", None)
        if old.subgroups and "gate" in kept and old.change:
            raise CalibrationError(
                "The subgroups' thresholds were changed by hand, and a calibration would replace "
                "them. Give --gate, or --drop gate."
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

    @property
    def request(self) -> Request:
        options = {**self.kept, **self.given}
        options["max_miss"] = {**self.kept.get("max_miss", {}), **self.given.get("max_miss", {})}
        options.pop("time_column", None)
        options.pop("group_column", None)
        return Request(**options)

    @property
    def note(self) -> str | None:
        """Leaves out a value that is the default anyway."""
        usual = Request()
        flags = [
            "--" + name.replace("_", "-")
            for name, value in self.kept.items()
            if value != getattr(usual, name, None)
        ]
        if not flags:
            return None
        return (
            f"These are kept from the version before: {', '.join(flags)}. To go without one, name "
            f"it in --drop, or give --drop {_ALL}."
        )

    def require_subgroups(self, old: Sequence[Subgroup], new: Sequence[Sample]) -> None:
        """Their thresholds can't be kept as they are, since the members are scaled anew."""
        request = self.request
        present = {meaning_of(sample.name) for sample in new if not sample.too_small(request)}
        lost = [own.name for own in old if own.gate and meaning_of(own.name) not in present]
        if lost and _SUBGROUPS not in self.dropped:
            raise CalibrationError(
                f"The subgroups {listed(lost)} trade now, and these rows have too few of them or "
                f"none. Add their rows, or give --drop {_SUBGROUPS} to hold them back."
            )


def _with_dependents(drop: Sequence[str]) -> set[str]:
    known = [*_OPTIONS, "promise", _SUBGROUPS]
    dropped = {loose(name).strip().replace(" ", "_") for name in drop}
    if _ALL in dropped:
        return set(known)
    if unknown := sorted(dropped.difference(known)):
        names = ", ".join(name.replace("_", "-") for name in (*known, _ALL))
        raise CalibrationError(f"--drop has {quoted(unknown[0])}. Give any of: {names}.")
    return dropped.union(*(_DEPENDENTS.get(name, ()) for name in dropped))


def _options_of(old: Manifest, source: Source) -> dict[str, Any]:
    """Those that would make this version again."""
    promise, fitted = old.promise, old.calibration
    options: dict[str, Any] = {"positive": old.positive, "fit_noise": bool(old.noise_curves)}
    if promise:
        options |= {name: getattr(promise, name) for name in _PROMISE}
        options["tolerance"] = promise.max_error and promise.tolerance
    if old.cuts and not (options.get("sensitivity") or options.get("specificity")):
        options["threshold"] = old.cuts.rule_out
    if old.gate_source == "given":
        options["gate"] = old.gate
    if fitted:
        options.setdefault("gate", fitted.given_gate)
        # Cuts and findings always cover each class.
        options["per_class"] = fitted.per_class and bool(old.classes) and not old.positive
        options["coverage"], options["by"] = fitted.coverage, fitted.by
        options["gap"] = fitted.gap_as_stated
        # A column in which no rows counted together guarded nothing, so a file may lack it.
        needed = fitted.independent_rows < fitted.data.rows
        if fitted.time_column and (needed or source.find(fitted.time_column)):
            options["time_column"] = fitted.time_column
        options["group_column"] = [
            column for column in fitted.group_columns if needed or source.find(column)
        ]
    had = {name: value for name, value in options.items() if value}
    return had if old.edge is None else had | {"edge": old.edge}
