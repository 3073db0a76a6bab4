"""The cursors of a list of cases.

An answer's key counts the answers before it, which a confined key may not learn. So such a key's
cursor names its last case instead.
"""

import base64
import re

import msgspec
import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.errors import NotFoundError, RequestError, quoted
from demur.journal.confined import rows as site_rows
from demur.journal.storage.lookups import Place
from demur.journal.storage.sql_tables import answers

_BY_KEY = re.compile(r"(?P<answer>[0-9]{1,15})-(?P<row>[0-9]{1,9})")
_GONE = "The last case of a page was erased or pruned. Begin again at the first page."


def write(connection: sa.Connection, place: Place, confinement: Confinement) -> str:
    """Returns the `next` of a page that ends at this place."""
    key, row = place
    if not confinement.is_confined:
        return f"{key}-{row}"
    answer = connection.execute(sa.select(*answers.c["model", "id"]).filter_by(key=key)).first()
    if answer is None:
        raise RequestError(_GONE)
    named = msgspec.json.encode([answer.model, answer.id.decode(), row])
    return base64.urlsafe_b64encode(named).decode()


def read(connection: sa.Connection, cursor: str, confinement: Confinement) -> Place:
    """Returns the place at which the page ended that gave this as its `next`."""
    if confinement.is_confined:
        return _named_place(connection, cursor, confinement)
    parts = _BY_KEY.fullmatch(cursor)
    if parts is None:
        raise _no_cursor(cursor)
    return int(parts["answer"]), int(parts["row"])


def _named_place(connection: sa.Connection, cursor: str, confinement: Confinement) -> Place:
    try:
        named = base64.urlsafe_b64decode(cursor)
        model, id, row = msgspec.json.decode(named, type=tuple[str, str, int])
    except ValueError:
        raise _no_cursor(cursor) from None
    if not (model.isprintable() and confinement.admits_model(model)):
        raise _no_cursor(cursor)
    try:
        key, _ = site_rows.of_answer(connection, model, id, row, confinement)
    except NotFoundError:
        raise RequestError(_GONE) from None
    return key, row


def _no_cursor(cursor: str) -> RequestError:
    return RequestError(
        f"The parameter 'after' is {quoted(cursor)}. Give the last page's `next`, "
        "or leave it out for the first page."
    )
