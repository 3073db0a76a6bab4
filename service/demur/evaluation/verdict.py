"""Whether labelled rows bear a promise out, break it, or can't tell: in all, and part by part."""

from collections.abc import Mapping, Sequence

import numpy as np

from demur.arrays import Ints
from demur.bundle.words import Words
from demur.core.names import loose
from demur.core.replies import TRADE
from demur.errors import listed, quoted
from demur.evaluation.claims import Claim, Judged
from demur.evaluation.parts import groups_of
from demur.files.labelled import Labelled
from demur.heads.task import Tolerance
from demur.offline.intervals import Intervals
from demur.offline.tasks.scoring import Facts
from demur.pipeline.predictor import Assessment, Predictor

_MOST_NAMED = 3
_NEVER_TRADES = {"trades": 0, "error": None, "low": 0.0, "high": 1.0, "state": "none"}

Claims = Mapping[str, Sequence[Claim]]  # by period or subgroup


def verdict(
    predictor: Predictor,
    found: Assessment,
    data: Labelled,
    intervals: Intervals,
    periods: Mapping[str, Ints],
    tolerance: Tolerance,
    unfair: str | None,
) -> Facts:
    """Its `state` is none, kept, unclear or broken. `unfair` says why the rows prove nothing."""
    promise = predictor.manifest.promise
    if not promise:
        return _said("none", "This version makes no promise about its errors.")
    if tuple(tolerance or ()) != (promise.tolerance or ()):
        return _said("unclear", "Can't tell: the promise is about another tolerance.")
    judged = _judged(predictor, found, data, intervals)
    whole = judged.claims(np.arange(len(data)))
    by_period = {name: judged.claims(rows, f" in {name}") for name, rows in periods.items()}
    by_subgroup = _by_subgroup(predictor, judged, data)
    if not (unfair or (found.verdict.decisions == TRADE).any()):
        unfair = f"none of these rows is {Words(predictor.manifest.words).traded}"
    said = _overall(whole, by_period, by_subgroup, unfair, _counting(intervals))
    parts = {"periods": by_period, "subgroups": by_subgroup}
    said |= {kind: _listed(own, bool(unfair)) for kind, own in parts.items() if own}
    for it in predictor.manifest.subgroups:
        said["subgroups"].setdefault(it.name, _NEVER_TRADES | {"limits": []})
    if idle := [it.name for it in predictor.manifest.subgroups if not it.gate]:
        said["text"] += f" There is no promise for {listed(idle, _MOST_NAMED)}: all are held back."
    return said


def groups_over_limit(
    predictor: Predictor, found: Assessment, data: Labelled, intervals: Intervals
) -> Facts | None:
    """A finding on the subgroups and the groups of --by that are over a promised limit, if any."""
    manifest = predictor.manifest
    if not manifest.promise:
        return None
    judged = _judged(predictor, found, data, intervals)
    claims = [claim for own in _by_subgroup(predictor, judged, data).values() for claim in own]
    others = [column for column in data.groups if loose(column) != loose(manifest.by or "")]
    for column in others:
        for name, rows in groups_of(column, data.groups[column]).items():
            claims += judged.claims(rows, f" where {column} is {quoted(name) if name else 'empty'}")
    if not (over := _worst_first([claim for claim in claims if claim.is_over])):
        return None
    if broken := [claim for claim in over if claim.broken(len(claims))]:
        state, named, luck = "bad", broken, "Chance is unlikely to explain it."
    else:
        state, named, luck = "unclear", over, "These rows can't tell that from chance."
    text = f"A group is over the limit: {_some(list(map(str, named)))}. {luck}"
    if others:
        text += f" To promise for each value of {listed(others)}, calibrate with --by."
    return _said(state, text)


def _judged(
    predictor: Predictor, found: Assessment, data: Labelled, intervals: Intervals
) -> Judged:
    promise = predictor.manifest.promise
    assert promise
    wrong = predictor.task.errors(found.estimate, data.truth, promise.tolerance)
    assert wrong is not None
    return Judged(predictor.manifest, found.verdict.decisions, wrong, data.truth, intervals)


def _by_subgroup(predictor: Predictor, judged: Judged, data: Labelled) -> Claims:
    """Of those that have a promise."""
    numbers = predictor.subgroups.of(data.contexts, len(data))
    return {
        subgroup.name: judged.claims(
            np.flatnonzero(numbers == number), f" of {quoted(subgroup.name)}"
        )
        for number, subgroup in enumerate(predictor.manifest.subgroups, 1)
        if subgroup.gate
    }


def _overall(
    whole: Sequence[Claim], periods: Claims, subgroups: Claims, unfair: str | None, counting: str
) -> Facts:
    parts = [it for own in (*periods.values(), *subgroups.values()) for it in own]
    over = sum(any(claim.is_over for claim in own) for own in periods.values())
    tally = f" {over} of {len(periods)} periods are over the limit." * bool(periods)
    broken = [it for it in whole if it.broken()]
    if broken := broken + _worst_first([it for it in parts if it.broken(len(parts))]):
        why = f"{_some(list(map(str, broken)))}. Chance is unlikely to explain it.{tally}"
        return _said("broken", f"These rows break the promise: {why}")
    promised = [*whole, *(it for own in subgroups.values() for it in own)]
    open_ = [it for it in promised if it.upper > it.limit]
    open_ += _worst_first([it for own in periods.values() for it in own if it.broken()])
    figures = f"{_some([it.bounded for it in open_ or whole])}.{counting}{tally}"
    if unfair:
        return _said("unclear", f"Can't tell, since {unfair}: {figures}")
    if open_:
        return _said("unclear", f"Can't tell from these rows whether the promise holds: {figures}")
    luck = " Chance can explain that." * bool(over)
    return _said("kept", f"These rows bear the promise out: {figures}{luck}")


def _counting(it: Intervals) -> str:
    if it.worth < 1:
        return f" As in calibration, {1 / it.worth:.1f} rows count as one."
    if it.dependence.groupings:
        return f" Together, all the rows count as {it.dependence.independent:,} independent ones."
    return ""


def _listed(parts: Claims, unfair: bool) -> dict[str, Facts]:
    """Each is judged as if it were the only one."""

    def state(claims: Sequence[Claim]) -> str:
        if any(it.broken() for it in claims):
            return "broken"
        return "unclear" if unfair or any(it.upper > it.limit for it in claims) else "kept"

    def facts(claims: Sequence[Claim]) -> Facts:
        limits = [it.facts() | {"state": state([it])} for it in claims]
        first = {name: limits[0][name] for name in ("error", "low", "high")}
        return {"trades": claims[0].rows, **first, "state": state(claims), "limits": limits}

    return {name: facts(own) for name, own in parts.items()}


def _worst_first(claims: Sequence[Claim]) -> list[Claim]:
    return sorted(claims, key=lambda it: it.limit - it.lower)


def _some(texts: Sequence[str]) -> str:
    more = len(texts) - _MOST_NAMED
    return "; ".join(texts[:_MOST_NAMED]) + f"; and likewise for {more} more" * (more > 0)


def _said(state: str, text: str) -> Facts:
    return {"state": state, "text": text}
