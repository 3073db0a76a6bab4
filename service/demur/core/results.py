"""The form in which answers travel: named columns, from the gate to the journal and the reply.

Stops are masks on these columns. Each format has one renderer, which knows no head and no rule:
`Results.predictions` for JSON, `Results.tensors` for the Open Inference Protocol, and
`files/predictions.py` for tables.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Bools, Floats
from demur.core.batch import Faults
from demur.core.reasons import Reasons
from demur.core.replies import (
    ABSTAIN,
    BREAKER,
    DECISIONS,
    DETAIL_FIELDS,
    HALTED,
    INVALID_ROW,
    POSITION_LIMIT,
    REVIEW,
    SILENT,
    STALE,
    Decision,
    Prediction,
)

# By field, an array with the rows on its first axis. A set of labels is a flag for each label,
# or None for a model that makes no sets.
Values: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, Array]

_DECISION_NAMES = np.array(DECISIONS, object)
_ENCODER = msgspec.json.Encoder()
_PREDICTION_FIELDS: tuple[str, ...] = Prediction.__struct_fields__


class Field(NamedTuple):
    """One field of a prediction, as a head or a rule declares it.

    Attributes:
        kind: float, int, bool or str, or else list for a set of labels.
        shape: That of one row's value.
        names: The labels of a set. For another kind, the keys under which JSON has the values.
        headings: Its columns in a table, if it has more than one or isn't called by its name.
        stake: Marks a number that says how much to act on. It is 0 for a row that is held back.
            One that is only on paper stays as it is under a halt or a tripped breaker.
    """

    kind: type
    shape: tuple[int, ...] = ()
    names: Sequence[str] = ()
    headings: Sequence[str] = ()
    stake: Literal["real", "paper"] | None = None


@dataclass(frozen=True, slots=True)
class Stopped:
    """The places of a request's rows that must abstain whatever the gate said, by the reason."""

    stale: Collection[int] = ()
    breaker: Collection[int] = ()
    halted: Collection[int] = ()
    # These hold for all of the rows.
    by_limits: Sequence[str] = ()  # the codes of their reasons
    silent: bool = False
    largest_position: float | None = None

    def __bool__(self) -> bool:
        return self.any_abstain or self.largest_position is not None

    @property
    def any_abstain(self) -> bool:
        return bool(self.stale or self.breaker or self.halted or self.by_limits or self.silent)


@dataclass(slots=True)
class Results:
    """A batch's answers as columns. Every method that changes them returns new results."""

    fields: Mapping[str, Field]
    values: Values  # only the stakes mean anything in a row that isn't valid
    valid: Bools
    decisions: Array  # indexes into DECISIONS
    sizes: Floats
    reasons: Reasons
    gate_decisions: Array | None = None  # before any stop, where replies show them
    details: dict[int, dict[str, Any]] = field(default_factory=dict)  # by row, further fields
    _tensors: Tensors | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.valid)

    # Changing them

    def held_back(self, stopped: Stopped) -> "Results":
        """Makes the stopped rows abstain, and cuts the positions of the others to their limit."""
        results = self
        if stopped.stale:
            # The fault is the feed's, so the row is no trade by which to judge the model.
            results = results._abstaining(self._mask(stopped.stale), STALE, off_paper=True)
        if stopped.breaker:
            # The model is in doubt, so a row that was going to a person still does.
            acted_on = results.decisions < REVIEW
            results = results._abstaining(self._mask(stopped.breaker) & acted_on, BREAKER)
        if stopped.halted:
            results = results._abstaining(self._mask(stopped.halted), HALTED)
        for code in stopped.by_limits:
            results = results._abstaining(np.ones(len(self), bool), code)
        if stopped.largest_position is not None and "position" in self.values:
            results = results._capped(stopped.largest_position)
        if stopped.silent:
            # Last, so that the other reasons tell what the row would have got.
            results = results._abstaining(np.ones(len(self), bool), SILENT)
        return results

    def blanked(self) -> "Results":
        """Returns what a silent trial sends, which tells only which rows are bad.

        It is made afresh, so that no field can come through by being forgotten here.
        """
        given = zip(self.reasons.rows, self.reasons.codes, strict=True)
        bad_rows = [row if code == INVALID_ROW else None for row, code in given]
        reasons = Reasons.alike(np.ones(len(self), bool), SILENT, "abstain")
        reasons.add(self.reasons.moved(bad_rows))
        return self._without_answers(self.fields, len(self), reasons, with_gate_decisions=False)

    def _mask(self, rows: Collection[int]) -> Bools:
        mask = np.zeros(len(self), bool)
        mask[list(rows)] = True
        return mask

    def _abstaining(self, mask: Bools, code: str, *, off_paper: bool = False) -> "Results":
        """Puts the reason first. A row that has it already, as a stored one may, stays as it is."""
        given = zip(self.reasons.rows, self.reasons.codes, strict=True)
        lacking = mask & ~self._mask([row for row, other in given if other == code])
        reasons = Reasons.alike(lacking, code, "abstain")
        reasons.add(self.reasons)
        withdrawn = ("real", "paper") if off_paper else ("real",)
        values = {
            name: np.where(mask, 0, column) if self.fields[name].stake in withdrawn else column
            for name, column in self.values.items()
        }
        gate_decisions = self.gate_decisions
        if off_paper and gate_decisions is not None:
            gate_decisions = np.where(mask, ABSTAIN, gate_decisions)
        return replace(
            self,
            values=values,
            decisions=np.where(mask, ABSTAIN, self.decisions),
            sizes=np.where(mask, 0.0, self.sizes),
            reasons=reasons,
            gate_decisions=gate_decisions,
        )

    def _capped(self, largest: float) -> "Results":
        """Cuts positions, with a last reason whose `value` is the amount that the gate chose."""
        positions = self.values["position"]
        chosen = np.abs(positions)
        over = chosen > largest
        if not over.any():
            return self
        # A stored row may have been cut before, to a wider limit.
        kept: list[int | None] = []
        for row, reason in self.reasons.each():
            is_replaced = reason.code == POSITION_LIMIT and over[row]
            if is_replaced:
                chosen[row] = reason.value
            kept.append(None if is_replaced else row)
        reasons = self.reasons.moved(kept)
        reasons.add(
            Reasons.alike(over, POSITION_LIMIT, "trade", chosen, np.full(len(self), largest))
        )
        capped = np.clip(positions, -largest, largest)
        return replace(self, values=self.values | {"position": capped}, reasons=reasons)

    @np.errstate(all="ignore")  # an interval may be endless
    def widened(self, factor: float) -> "Results":
        """Stretches each interval, and any quantiles, about the median, or else the mean."""
        if "interval" not in self.values:
            return self
        centre = self.values["median" if "median" in self.values else "mean"]
        centres = {"interval": centre[..., None], "quantiles": centre[:, None]}
        stretched = {
            name: about + (self.values[name] - about) * factor
            for name, about in centres.items()
            if name in self.values
        }
        return replace(self, values=self.values | stretched)

    def take(self, rows: Sequence[int]) -> "Results":
        """Returns these rows, in this order. None may come twice."""
        new_place = {row: place for place, row in enumerate(rows)}
        chosen = np.asarray(rows, int)
        return replace(
            self,
            values={
                name: None if column is None else column[chosen]
                for name, column in self.values.items()
            },
            valid=self.valid[chosen],
            decisions=self.decisions[chosen],
            sizes=self.sizes[chosen],
            reasons=self.reasons.moved(map(new_place.get, self.reasons.rows)),
            gate_decisions=None if self.gate_decisions is None else self.gate_decisions[chosen],
            details={new_place[row]: self.details[row] for row in rows if row in self.details},
        )

    @staticmethod
    def join(parts: Sequence["Results"]) -> "Results":
        """Puts results one after another. They have the fields that the first has."""
        first = parts[0]
        reasons = Reasons()
        details: dict[int, dict[str, Any]] = {}
        start = 0
        for part in parts:
            reasons.add(part.reasons.moved(start + row for row in part.reasons.rows))
            details |= {start + row: detail for row, detail in part.details.items()}
            start += len(part)
        gate_decisions = None
        if first.gate_decisions is not None:
            gate_decisions = np.concatenate([part.before_stops for part in parts])

        def joined(name: str) -> Array:
            return np.concatenate([part.values[name] for part in parts])

        return Results(
            fields=first.fields,
            values={
                name: None if column is None else joined(name)
                for name, column in first.values.items()
            },
            valid=np.concatenate([part.valid for part in parts]),
            decisions=np.concatenate([part.decisions for part in parts]),
            sizes=np.concatenate([part.sizes for part in parts]),
            reasons=reasons,
            gate_decisions=gate_decisions,
            details=details,
        )

    @property
    def before_stops(self) -> Array:
        """The gate's own decisions."""
        return self.decisions if self.gate_decisions is None else self.gate_decisions

    @classmethod
    def of_bad_rows(
        cls, fields: Mapping[str, Field], faults: Faults, *, with_gate_decisions: bool
    ) -> "Results":
        """Returns an abstention for each bad row, which names the feature at fault."""
        count = len(faults)
        reasons = Reasons.alike(np.ones(count, bool), INVALID_ROW, "abstain")
        reasons.features = [UNSET if feature is None else feature for feature in faults.values()]
        return cls._without_answers(fields, count, reasons, with_gate_decisions=with_gate_decisions)

    @classmethod
    def _without_answers(
        cls, fields: Mapping[str, Field], count: int, reasons: Reasons, *, with_gate_decisions: bool
    ) -> "Results":
        abstentions = np.full(count, ABSTAIN)
        return cls(
            fields=fields,
            values={name: _blank_column(spec, count) for name, spec in fields.items()},
            valid=np.zeros(count, bool),
            decisions=abstentions,
            sizes=np.zeros(count),
            reasons=reasons,
            gate_decisions=abstentions if with_gate_decisions else None,
        )

    # JSON, both ways

    def predictions(self) -> list[Prediction]:
        """Renders a Prediction for each row."""
        columns: dict[str, Iterable[Any]] = {
            name: _as_json_values(self.fields[name], column) for name, column in self.values.items()
        }
        columns["decision"] = named_decisions(self.decisions)
        columns["size"] = self.sizes.tolist()
        columns["reasons"] = [[] for _ in range(len(self))]
        if self.gate_decisions is not None:
            columns["gate_decision"] = named_decisions(self.gate_decisions)
        # By position, which is three times as fast as by keyword.
        needed = _PREDICTION_FIELDS[: 1 + max(map(_PREDICTION_FIELDS.index, columns))]
        arguments = [columns.get(name) or repeat(UNSET) for name in needed]
        predictions = list(map(Prediction, *arguments))
        for row, reason in self.reasons.each():
            predictions[row].reasons.append(reason)
        for row in (~self.valid).nonzero()[0].tolist():
            for name in self.values:
                if not self.fields[name].stake:
                    setattr(predictions[row], name, None)
        for row, detail in self.details.items():
            for name, value in detail.items():
                setattr(predictions[row], name, value)
        return predictions

    @classmethod
    def of_predictions(
        cls, fields: Mapping[str, Field], predictions: Sequence[Prediction]
    ) -> "Results":
        """Reads columns back from predictions: stored ones, or one that took the quick path."""
        values = {}
        for name, spec in fields.items():
            given = list(map(attrgetter(name), predictions))
            # An earlier release may have stored them without a field.
            if given.count(UNSET) < len(given):
                values[name] = _from_json_values(spec, given)
        gate_decisions = None
        if any(prediction.gate_decision for prediction in predictions):
            gate_decisions = _indexes(one.before_stops for one in predictions)
        return cls(
            fields=fields,
            values=values,
            valid=np.array([prediction.mean is not None for prediction in predictions]),
            decisions=_indexes(prediction.decision for prediction in predictions),
            sizes=np.array([prediction.size for prediction in predictions], float),
            reasons=Reasons.of_rows(prediction.reasons for prediction in predictions),
            gate_decisions=gate_decisions,
            details={
                row: {name: getattr(prediction, name) for name in DETAIL_FIELDS}
                for row, prediction in enumerate(predictions)
                if prediction.signals is not UNSET
            },
        )

    # Tensors

    def tensors(self) -> Tensors:
        """Renders every field as float64 or as text, and a list as JSON text."""
        if self._tensors is None:  # the requests of one batch share them
            decisions = gate_decisions = _DECISION_NAMES.take(self.decisions)
            if self.gate_decisions is not None:
                gate_decisions = _DECISION_NAMES.take(self.gate_decisions)
            self._tensors = self.plain_columns(spell_labels=as_text) | {
                "decision": decisions,
                "size": self.sizes,
                "reasons": self._reasons_as_text(),
                "gate_decision": gate_decisions,
            }
        return self._tensors

    def plain_columns(self, spell_labels: Callable[[list[str] | None], str]) -> Tensors:
        """Returns the fields as float64 or as text. A row that isn't valid has NaN, or no text.

        Treat the columns as read-only, since they may be the results' own.
        """
        any_invalid = bool(np.count_nonzero(self.valid) < len(self.valid))
        columns = {}
        blank: float | str
        for name, spec in self.fields.items():
            values = self.values[name] if name in self.values else _blank_column(spec, len(self))
            if spec.kind is list:
                column, blank = self._spelled_sets(spec, values, spell_labels), spell_labels(None)
            elif spec.kind is str:
                column, blank = values.astype(object, copy=any_invalid), ""
            else:
                column, blank = values.astype(np.float64, copy=any_invalid), np.nan
            if any_invalid and not spec.stake:
                column[~self.valid] = blank
            columns[name] = column
        return columns

    def _spelled_sets(
        self, spec: Field, flags: Bools | None, spell: Callable[[list[str] | None], str]
    ) -> Array:
        """Spells each distinct set once, since most rows repeat a few."""
        if flags is None:
            return self._same_text(spell(None))
        packed = np.ascontiguousarray(np.packbits(flags, axis=1))
        one_value_a_row = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, which = np.unique(one_value_a_row, return_index=True, return_inverse=True)
        texts = [spell(list(compress(spec.names, row))) for row in flags[first].tolist()]
        return np.array(texts, object)[which]

    def _reasons_as_text(self) -> Array:
        by_row = self.reasons.by_row()
        texts = self._same_text("[]")
        # One call encodes them all. JSON escapes any line break within a text.
        lines = _ENCODER.encode_lines(by_row.values()).decode().split("\n")[:-1]
        for row, line in zip(by_row, lines, strict=True):
            texts[row] = line
        return texts

    def _same_text(self, text: str) -> Array:
        texts = np.empty(len(self), object)
        texts.fill(text)
        return texts


def named_decisions(indexes: Array) -> list[Decision]:
    """Turns indexes into DECISIONS into their names."""
    names: list[Decision] = _DECISION_NAMES.take(indexes).tolist()
    return names


def as_text(value: object) -> str:
    """Spells a value as JSON text."""
    return _ENCODER.encode(value).decode()


def _as_json_values(spec: Field, column: Array | None) -> Iterable[Any]:
    if column is None:
        return repeat(None)
    rows: list[Any] = column.tolist()
    if spec.kind is list:
        return [list(compress(spec.names, flags)) for flags in rows]
    if spec.names:
        return [dict(zip(spec.names, values, strict=True)) for values in rows]
    return rows


def _from_json_values(spec: Field, given: Sequence[Any]) -> Array | None:
    if spec.kind is float and not spec.names and None not in given and UNSET not in given:
        return np.array(given, float)
    if spec.kind is list and not any(isinstance(value, list) for value in given):
        return None
    column = _blank_column(spec, len(given))
    for row, value in enumerate(given):
        if value is None or value is UNSET:
            continue
        if spec.kind is list:
            labels = set(value)
            column[row] = [name in labels for name in spec.names]
        else:
            column[row] = list(value.values()) if spec.names else value
    return column


def _blank_column(spec: Field, rows: int) -> Array:
    if spec.kind is list:
        return np.zeros((rows, len(spec.names)), bool)
    if spec.kind is float and not spec.stake:
        return np.full((rows, *spec.shape), np.nan)
    return np.zeros((rows, *spec.shape), object if spec.kind is str else spec.kind)


def _indexes(decisions: Iterable[str]) -> Array:
    return np.array([DECISIONS.index(decision) for decision in decisions], np.int8)
