"""The models that a journal knows. It reads no manifest, so that `demur halt` starts quickly."""

import sqlalchemy as sa

from demur.errors import NotFoundError, listed, quoted
from demur.journal.storage.sql_tables import versions


def names(connection: sa.Connection, only: str | None = None) -> list[str]:
    """Lists the models' names, or checks that the journal knows the `only` one and lists that."""
    known = sorted(connection.scalars(sa.select(versions.c.model).distinct()))
    if only is not None and only not in known:
        raise NotFoundError(
            f"The journal has nothing from the model {quoted(only)}. "
            f"Its models are {listed(known) or 'none so far'}."
        )
    return known if only is None else [only]


def open_cases(connection: sa.Connection, model: str | None) -> int:
    """Counts the open cases of one model or all, over all versions: a promotion resolves none."""
    query = sa.select(sa.func.sum(versions.c.reviews_open))
    if model is not None:
        query = query.where(versions.c.model == model)
    return int(connection.scalar(query) or 0)


def rows_without_outcome(connection: sa.Connection, model: str) -> int:
    query = sa.select(sa.func.sum(versions.c.rows - versions.c.outcomes)).filter_by(model=model)
    return int(connection.scalar(query) or 0)


def version_keys(connection: sa.Connection, model: str) -> list[int]:
    return list(connection.scalars(sa.select(versions.c.key).filter_by(model=model)))
