"""A head and a rule together, which is what decides the fields of a model's predictions."""

from typing import Any

from demur.arrays import Array
from demur.core.answers import Layout
from demur.core.reasons import Hold
from demur.core.results import Values
from demur.heads.estimate import Estimate, RowFacts
from demur.heads.head import Head
from demur.rules.rule import Rule


class Task:
    """The steps and the layout that take both a head and a rule. All else is asked of either."""

    def __init__(self, head: Head[Any], rule: Rule) -> None:
        self.head = head
        self.rule = rule

    def estimate(self, outputs: Array, rows: RowFacts) -> Estimate:
        """Turns (members, rows, values) into the head's estimate, as the rule reads it."""
        estimate: Estimate = self.head.estimate(outputs, rows)
        estimate.subgroups = rows.subgroups
        self.rule.prepare(estimate, rows.contexts)
        return estimate

    def holds(self, estimate: Estimate) -> list[Hold]:
        """Gives the rows that either holds back, whatever the signals say."""
        return [*self.head.holds(estimate), *self.rule.holds(estimate)]

    def values(self, estimate: Estimate) -> Values:
        """Gives every field but those that the rule fills once the gate has decided."""
        return self.head.values(estimate) | self.rule.values(estimate)

    def layout(self, model: str, version: str) -> Layout:
        """Describes the replies of the version that has this head and this rule."""
        return Layout(
            model=model,
            version=version,
            coverage=self.head.coverage,
            interval_method=self.head.interval_method,
            fields={**self.head.fields, **self.rule.fields},
            table_order=(*self.head.table_order, *self.rule.fields),
            name_lists=self.head.name_lists(),
        )
