"""What a confined key may reach. Every route, count and search asks here.

A key's *site* is the rows whose context has all the values of its `where`. They needn't be a
hospital's: a desk's book or a study's arm is a site too.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from demur.core.context import Context, Contexts, Value, key_of, meaning_of, value_in
from demur.core.names import loose, other_spelling
from demur.errors import ForbiddenError, NotFoundError, listed, quoted

if TYPE_CHECKING:  # NumPy is slow to import
    from demur.core.subgroups import Subgroups


@dataclass(frozen=True)
class Confinement:
    """The models and the site that a key is kept to. Whichever is empty confines nothing."""

    models: tuple[str, ...] = ()
    where: Context = field(default_factory=dict)

    @property
    def is_confined(self) -> bool:
        return bool(self.models or self.where)

    def __str__(self) -> str:
        parts = []
        if self.models:
            parts.append(f"the model{'s' if self.models[1:] else ''} {', '.join(self.models)}")
        if self.where:
            pairs = " and ".join(f"{name}={value}" for name, value in self.where.items())
            parts.append(f"rows with {pairs}")
        return ", and to ".join(parts)

    def refusal(self, problem: str) -> ForbiddenError:
        return ForbiddenError(f"{problem} This key is confined to {self}.")

    # Models

    def admits_model(self, name: str) -> bool:
        return not self.models or name in self.models

    def own_models(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.admits_model, names))

    def no_model(self, name: str) -> NotFoundError:
        """Returns the one error for a model that is another's, or that doesn't exist."""
        return NotFoundError(
            f"There is no model {quoted(name)} for this key, which is confined to "
            f"{listed(self.models)}."
        )

    # Rows

    def admits(self, context: Context) -> bool:
        """Says whether a context is the site's. One that lacks a key of `where` is not."""
        return _has(context, self.where)

    def lies_within(self, where: Context) -> bool:
        """Says whether all of the site's rows have these values, as they do if there are none."""
        return _has(self.where, where)

    def is_subgroup(self, column: str | None, name: str) -> bool:
        """Says whether the site is exactly this subgroup, whose figures are then its own."""
        if column is None or not self.where:
            return False
        return self.admits({column: name}) and self.lies_within({column: name})

    def own_subgroup(self, subgroups: "Subgroups") -> int | None:
        """Returns the number of the subgroup that the site is, if it is one."""
        numbers = (
            number
            for number, name in enumerate(subgroups.names)
            if name is not None and self.is_subgroup(subgroups.column, name)
        )
        return next(numbers, None)

    def subgroup_to_act_on(self, subgroups: "Subgroups", named: str | None) -> str:
        """Returns the site's subgroup for an act such as a reset, and refuses any other."""
        own = self.own_subgroup(subgroups)
        if own is None or (named is not None and subgroups.number(named) != own):
            raise self.refusal("Nothing was done, since it would hold for other rows too.")
        return str(subgroups.names[own])

    def require_rows(self, contexts: Contexts, count: int) -> None:
        """Refuses a request's rows unless every one of them is the site's."""
        for row, context in enumerate(contexts or [{}] * count):
            if not self.admits(context):
                error = self.refusal(f"Row {row} lacks its site's context, so no row was answered.")
                error.row = row
                raise error

    def no_row(self, model: str, id: str, row: int | None) -> NotFoundError:
        """Returns the one error for a row that is another site's, or that doesn't exist."""
        which = "answer" if row is None else f"row {row} of an answer"
        return NotFoundError(
            f"The journal has no {which} from {quoted(model)} with the id {quoted(id)} for this "
            f"key, which is confined to {self}."
        )

    def narrowed(self, where: Context) -> Context:
        """Adds the site to the `where` of an act, such as a halt. It refuses another site's."""
        ways = self.searches(where)
        if not ways:
            raise self.refusal("Nothing was done, since `where` names other rows.")
        return ways[0]

    def searches(self, where: Context) -> list[Context]:
        """Returns the searches that together find the site's rows with `where`.

        There are none if `where` names another site, and otherwise one for each spelling.
        """
        missing = {}
        for name, spellings in self.spellings().items():
            given = value_in(where, name)
            if given is None:
                missing[name] = spellings
            elif meaning_of(given) != meaning_of(self.where[name]):
                return []
        return [
            {**dict(zip(missing, values, strict=True)), **where}
            for values in itertools.product(*missing.values())
        ]

    def spellings(self) -> dict[str, list[Value]]:
        """Lists the spellings of each of the site's values that are stored apart, as 1 and true."""
        others = {name: other_spelling(key_of(value)) for name, value in self.where.items()}
        return {
            name: [self.where[name]] if other is None else [self.where[name], other]
            for name, other in others.items()
        }


UNCONFINED = Confinement()


def _has(context: Context, where: Context) -> bool:
    meanings = {loose(name): meaning_of(value) for name, value in context.items()}
    return all(meanings.get(loose(name)) == meaning_of(value) for name, value in where.items())
