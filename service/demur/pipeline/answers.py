"""A batch's answers. They stay in columns until an edge asks for the form that it sends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.context import Contexts
from demur.core.reasons import Reasons
from demur.core.replies import DECISIONS, Prediction, Reason
from demur.heads.task import Task, Values

Signals: TypeAlias = Floats | list[list[float]]  # (rows, the gate's columns)
Tensors: TypeAlias = dict[str, Array]  # by field, with the rows on the first axis

_DECISIONS = np.array(DECISIONS, object)


@dataclass(slots=True)
class Columns:
    task: Task[Any]
    values: Values  # which mean nothing in a row that isn't `valid`
    acted: Values
    valid: Bools
    decisions: Array
    sizes: Floats
    reasons: Reasons
    gate_decisions: Array | None = None  # for a model that runs on paper

    def predictions(self) -> list[Prediction]:
        made, (held,) = self.task.predictions(self.values), self.decisions.nonzero()
        if len(held):
            self._hold(made, held)
        for name, column in self.acted.items():
            for it, value in zip(made, column.tolist(), strict=True):
                setattr(it, name, value)
        if self.gate_decisions is not None:
            for prediction, decision in zip(made, _DECISIONS[self.gate_decisions], strict=True):
                prediction.gate_decision = decision
        return made

    def _hold(self, made: list[Prediction], held: Ints) -> None:
        verdicts = held, _DECISIONS[self.decisions[held]], self.sizes[held]
        for row, decision, size in zip(*[it.tolist() for it in verdicts], strict=True):
            made[row].decision, made[row].size = decision, size
        for row, reason in self.reasons.each():
            made[row].reasons.append(reason)
        for row in (~self.valid).nonzero()[0].tolist():
            self.task.blanked(made[row])

    def tensors(self) -> Tensors:
        """In which a list is JSON text."""
        by_row: dict[int, list[Reason]] = {}
        for row, reason in self.reasons.each():
            by_row.setdefault(row, []).append(reason)
        reasons = self._filled(as_text([]))
        reasons[list(by_row)] = list(map(as_text, by_row.values()))
        verdicts = {"decision": _DECISIONS[self.decisions], "size": self.sizes, "reasons": reasons}
        gated = self.decisions if self.gate_decisions is None else self.gate_decisions
        return self.arrays(as_text) | verdicts | {"gate_decision": _DECISIONS[gated]}

    def arrays(self, of_labels: Callable[[Any], str]) -> Tensors:
        """The task's fields. `of_labels` words a label set. An invalid row has NaN, or ""."""
        found, invalid = {}, (~self.valid).nonzero()[0]
        blank: object
        for name, values in self.values.items():
            if (kind := self.task.fields[name].kind) is list:
                own, blank = self._label_sets(values, of_labels), of_labels(None)
            else:
                own = values.astype(object if kind is str else np.float64)
                blank = "" if kind is str else np.nan
            if len(invalid):
                own[invalid] = blank
            found[name] = own
        return found | {name: it.astype(np.float64) for name, it in self.acted.items()}

    def _label_sets(self, flags: Bools | None, worded: Callable[[Any], str]) -> Array:
        if flags is None:
            return self._filled(worded(None))
        packed = np.ascontiguousarray(np.packbits(flags, axis=1))
        _, first, which = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
        labels = self.task.classes or self.task.targets
        texts = [worded([*compress(labels, it)]) for it in flags[first].tolist()]
        return np.array(texts, object)[which]

    def _filled(self, text: str) -> Array:
        return np.array([text], object).repeat(len(self.valid))


class Answers(msgspec.Struct, gc=False):
    """With what the metrics count. A row that took the quick path has no `columns`."""

    rows: Floats
    contexts: Contexts
    signals: Signals
    decisions: bytes  # for each row, an index into DECISIONS
    codes: Sequence[str]  # of all the rows' reasons
    furthest: dict[int, int]  # by member, the valid rows on which it is furthest from the mean
    epistemic_share: float  # of the variance, summed over those rows
    columns: Columns | None
    made: list[Prediction] | None = None

    @property
    def predictions(self) -> list[Prediction]:
        if self.made is None:
            assert self.columns
            self.made = self.columns.predictions()
        return self.made

    def tensors(self) -> Tensors | None:
        return self.columns.tensors() if self.columns else None


def as_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
