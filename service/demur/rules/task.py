"""A head and a rule together, which is what decides the fields of a model's predictions."""

from itertools import chain
from typing import Any

from demur.arrays import Array
from demur.core.replies import Prediction
from demur.heads.estimate import Estimate, RowFacts
from demur.heads.fields import Values, in_order, joined
from demur.heads.head import Head
from demur.rules.rule import Rule


class Task:
    """The steps and the layout that take both a head and a rule. All else is asked of either."""

    def __init__(self, head: Head[Any], rule: Rule) -> None:
        self.head = head
        self.rule = rule
        self.fields = {**head.fields, **rule.fields}
        self.tabled = (*head.tabled, *rule.fields)  # the fields, in the order of a table
        self.columns = [*head.columns, *rule.fields]  # one for each number of each field

    def estimate(self, outputs: Array, rows: RowFacts) -> Estimate:
        """Turns (members, rows, values) into the head's estimate, as the rule reads it."""
        estimate: Estimate = self.head.estimate(outputs, rows)
        estimate.subgroups = rows.subgroups
        self.rule.prepare(estimate, rows.contexts)
        return estimate

    def values(self, estimate: Estimate) -> Values:
        """Gives every field but those that the rule fills once the gate has decided."""
        return self.head.values(estimate) | self.rule.values(estimate)

    def blanked(self, prediction: Prediction) -> Prediction:
        """Empties the fields of a prediction whose row has no answer."""
        for name in self.fields:
            setattr(prediction, name, self.rule.blanks.get(name))
        return prediction

    def cells(self, prediction: Prediction) -> list[Any]:
        """Gives a valid prediction's values for `columns`."""
        row: list[Any] = []
        for name in self.tabled:
            value, (kind, shape) = in_order(getattr(prediction, name)), self.fields[name]
            if kind is list:
                row.append(joined(value))
            elif len(shape) > 1:
                row += chain(*zip(*value, strict=True))
            else:
                row += value if shape else [value]
        return [int(cell) if type(cell) is bool else cell for cell in row]

    # INTERIM from here on: ask the head or the rule.

    def __getattr__(self, name: str) -> Any:
        if name in ("head", "rule") or name.startswith("__"):
            raise AttributeError(name)
        if name == "temperature":
            return getattr(self.head.settings, name, None)
        if name == "name":
            return self.head.task
        return getattr(self.head if hasattr(self.head, name) else self.rule, name)

    def wrong(self, answers: Any, truth: Any, tolerance: Any) -> Any:
        return self.rule.wrong(answers, truth)

    def sent_error(self, said: Any, truth: Any, tolerance: Any, context: Any) -> Any:
        return self.rule.sent_error(said, truth, context)

    def __class_getitem__(cls, _: Any) -> Any:
        return cls
