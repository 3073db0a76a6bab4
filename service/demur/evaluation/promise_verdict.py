"""Whether labelled rows bear a promise out, break it, or can't tell: in all, and part by part."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from demur.arrays import Ints
from demur.bundle import repository
from demur.core.maths.intervals import Intervals
from demur.core.names import loose
from demur.core.replies import TRADE
from demur.core.words import Words
from demur.errors import PromiseError, listed, quoted
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.breakdown import rows_by_group
from demur.evaluation.findings import Finding
from demur.evaluation.formatting import JsonObject, TextTable, format_range, format_value
from demur.evaluation.promised_rates import PromiseCounter, PromisedRate

PromiseState = Literal["none", "kept", "unclear", "broken"]
_RatesByPart = Mapping[str, Sequence[PromisedRate]]  # by period or by subgroup

_MOST_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class LimitVerdict:
    """One promised limit, in one period or subgroup. Its fields are its JSON."""

    of: str  # the rows that the limit is about, such as "trades"
    rows: int
    error: float | None  # None where there are no such rows
    low: float  # with `high`, a 90% interval: each end is a 95% bound
    high: float
    limit: float
    state: PromiseState


@dataclass(frozen=True)
class PartVerdict:
    """The promise in one period or subgroup, judged as if it were the only one."""

    state: PromiseState
    limits: Sequence[LimitVerdict] = ()  # empty for a subgroup that never trades

    def as_json(self) -> JsonObject:
        headline: JsonObject = {"trades": 0, "error": None, "low": 0.0, "high": 1.0}
        if self.limits:
            first = self.limits[0]
            headline.update(trades=first.rows, error=first.error, low=first.low, high=first.high)
        return {**headline, "state": self.state, "limits": self.limits}


@dataclass(frozen=True)
class PromiseVerdict:
    """What the rows say of the version's promise."""

    state: PromiseState
    text: str
    periods: Mapping[str, PartVerdict] = field(default_factory=dict)
    subgroups: Mapping[str, PartVerdict] = field(default_factory=dict)
    says_little: bool = False  # a constant answer would keep the promise too

    def as_json(self) -> JsonObject:
        content: JsonObject = {"state": self.state, "text": self.text}
        for key, parts in (("periods", self.periods), ("subgroups", self.subgroups)):
            if parts:
                content[key] = {name: part.as_json() for name, part in parts.items()}
        content["says_little"] = self.says_little
        return content

    def tables(self, words: Words) -> list[TextTable]:
        """Lists each promised limit in each subgroup, and then in each period."""
        titled = (("subgroup", self.subgroups), ("period", self.periods))
        return [_parts_table(title, parts, words) for title, parts in titled if parts]

    def require_kept(self) -> None:
        """Stops a release pipeline, unless the rows are evidence that the promise is kept."""
        if self.state == "none":
            raise PromiseError(
                "`check=True` failed: this version makes no promise to check. Calibrate it with "
                "`max_error=`, `sensitivity=` or `specificity=`."
            )
        if self.state != "kept":
            raise PromiseError(f"`check=True` failed. {self.text}")


def require_unambiguous_version(path: Path) -> None:
    """Refuses to check a model whose current version is not its highest.

    A pipeline would otherwise pass the current version, and then promote the highest untested.
    """
    highest = repository.highest(path)
    if highest == path:
        return
    current = repository.current_of_model(path)
    if current != highest:
        raise PromiseError(
            f"`check=True` needs to be told which version: {current} is the current one, and "
            f"{highest} the highest."
        )


def judge_promise(
    rows: AssessedRows, periods: Mapping[str, Ints], why_unfair: str | None
) -> PromiseVerdict:
    """Judges the promise on all rows, and in each period and subgroup.

    `why_unfair` says why the rows can't prove it kept. Such rows can still break it.
    """
    manifest = rows.manifest
    if not manifest.promise:
        return PromiseVerdict("none", "This version makes no promise about its errors.")
    if not rows.predictor.rule.counts_errors_as(manifest.promise):
        return PromiseVerdict("unclear", "Can't tell: the promise is about another tolerance.")
    if not why_unfair and not (rows.decisions == TRADE).any():
        why_unfair = f"none of these rows is {rows.words.traded}"

    counter = PromiseCounter(rows)
    overall = counter.rates(np.arange(len(rows.data)))
    by_period = {name: counter.rates(part, f" in {name}") for name, part in periods.items()}
    by_subgroup = counter.rates_by_subgroup()
    state, text = _conclude(overall, by_period, by_subgroup, why_unfair, rows.intervals)

    fair = not why_unfair
    subgroups = {name: _judge_part(rates, fair) for name, rates in by_subgroup.items()}
    held_back = [subgroup.name for subgroup in manifest.subgroups if not subgroup.gate]
    if held_back:
        subgroups |= dict.fromkeys(held_back, PartVerdict("none"))
        text += f" There is no promise for {listed(held_back, _MOST_NAMED)}: all are held back."
    return PromiseVerdict(
        state=state,
        text=text,
        periods={name: _judge_part(rates, fair) for name, rates in by_period.items()},
        subgroups=subgroups,
    )


def groups_over_limit(rows: AssessedRows) -> Finding | None:
    """Names any subgroups, and groups of the columns in `by=`, that are over a promised limit."""
    if not rows.manifest.promise:
        return None
    counter = PromiseCounter(rows)
    rates = _all_rates(counter.rates_by_subgroup())
    promised_column = loose(rows.manifest.by or "")
    other_columns = [column for column in rows.data.groups if loose(column) != promised_column]
    for column in other_columns:
        for name, group in rows_by_group(column, rows.data.groups[column]).items():
            value = quoted(name) if name else "empty"
            rates += counter.rates(group, f" where {column} is {value}")

    over = _worst_first(rate for rate in rates if rate.is_over)
    if not over:
        return None
    broken = [rate for rate in over if rate.is_broken(among=len(rates))]
    if broken:
        text = f"{_first_few([rate.text() for rate in broken])}. Chance is unlikely to explain it."
    else:
        text = (
            f"{_first_few([rate.text() for rate in over])}. These rows can't tell that from chance."
        )
    if other_columns:
        text += f" To promise for each value of {listed(other_columns)}, calibrate with `by=`."
    return Finding("bad" if broken else "unclear", f"A group is over the limit: {text}")


def _conclude(
    overall: Sequence[PromisedRate],
    by_period: _RatesByPart,
    by_subgroup: _RatesByPart,
    why_unfair: str | None,
    intervals: Intervals,
) -> tuple[PromiseState, str]:
    periods_over = sum(any(rate.is_over for rate in rates) for rates in by_period.values())
    tally = ""
    if by_period:
        tally = f" {periods_over} of {len(by_period)} periods are over the limit."

    of_parts = _all_rates(by_period) + _all_rates(by_subgroup)
    broken = [rate for rate in overall if rate.is_broken()]
    broken += _worst_first(rate for rate in of_parts if rate.is_broken(among=len(of_parts)))
    if broken:
        figures = _first_few([rate.text() for rate in broken])
        return "broken", (
            f"These rows break the promise: {figures}. Chance is unlikely to explain it.{tally}"
        )

    # Nothing is promised of each period, so one raises doubt only if it looks broken by itself.
    in_doubt = [rate for rate in (*overall, *_all_rates(by_subgroup)) if not rate.is_proven]
    in_doubt += _worst_first(rate for rate in _all_rates(by_period) if rate.is_broken())
    quoted_rates = in_doubt if in_doubt else overall
    bounds = _first_few([rate.text_with_bound() for rate in quoted_rates])
    figures = f"{bounds}.{_how_rows_count(intervals)}{tally}"
    if why_unfair:
        return "unclear", f"Can't tell, since {why_unfair}: {figures}"
    if in_doubt:
        return "unclear", f"Can't tell from these rows whether the promise holds: {figures}"
    if periods_over:
        figures += " Chance can explain that."
    return "kept", f"These rows bear the promise out: {figures}"


def _how_rows_count(intervals: Intervals) -> str:
    if intervals.worth < 1:
        return f" As in calibration, {1 / intervals.worth:.1f} rows count as one."
    if intervals.dependence.groupings:
        independent = intervals.dependence.independent
        return f" Together, all the rows count as {independent:,} independent ones."
    return ""


def _judge_part(rates: Sequence[PromisedRate], fair: bool) -> PartVerdict:
    limits = [
        LimitVerdict(
            of=rate.subject,
            rows=rate.rows,
            error=rate.errors / rate.rows if rate.rows else None,
            low=rate.lower,
            high=rate.upper,
            limit=rate.limit,
            state=_state_of([rate], fair),
        )
        for rate in rates
    ]
    return PartVerdict(_state_of(rates, fair), limits)


def _state_of(rates: Sequence[PromisedRate], fair: bool) -> PromiseState:
    if any(rate.is_broken() for rate in rates):
        return "broken"
    return "kept" if fair and all(rate.is_proven for rate in rates) else "unclear"


def _parts_table(title: str, parts: Mapping[str, PartVerdict], words: Words) -> TextTable:
    rows = []
    for name, part in parts.items():
        if not part.limits:
            rows.append([name, "-", "-", "-", "-", f"never {words.traded}"])
        for limit in part.limits:
            rows.append(
                [
                    name,
                    f"{limit.rows:,} {limit.of}",
                    format_value("error", limit.error),
                    format_range("error", limit.low, limit.high) if limit.rows else "-",
                    format_value("error", limit.limit),
                    limit.state,
                ]
            )
    return TextTable([title, "judged on", "error", "90% interval", "limit", "promise"], rows)


def _all_rates(by_part: _RatesByPart) -> list[PromisedRate]:
    return [rate for rates in by_part.values() for rate in rates]


def _worst_first(rates: Iterable[PromisedRate]) -> list[PromisedRate]:
    return sorted(rates, key=lambda rate: rate.limit - rate.lower)


def _first_few(texts: Sequence[str]) -> str:
    named = list(texts[:_MOST_NAMED])
    if len(texts) > _MOST_NAMED:
        named.append(f"and likewise for {len(texts) - _MOST_NAMED} more")
    return "; ".join(named)
