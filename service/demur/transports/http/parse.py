"""Parses JSON. A repeated key is refused, since one of its values would be lost in silence."""

import json
import re
from collections import Counter
from typing import Any, TypeVar

import msgspec

from demur.errors import RequestError, UnreadableError, cause, quoted
from demur.transports.http.large_json import LargeJson, require_shallow

T = TypeVar("T")

# The first key of each example in /docs that would change a journal. No body may have it.
EXAMPLE_GUARD = "DELETE THIS LINE to send the request for real"

_CONTAINERS = (dict, list)
_AT_AN_ITEM = re.compile(r"`\$\.(?P<key>\w+)\[(?P<row>\d+)\][^`]*`$")  # as msgspec says where


class RepeatedKeyError(RequestError):
    """The object `holder`, somewhere in the parsed body `content`, has `key` twice."""

    key: str
    holder: dict[str, Any]
    content: Any

    def place_in(self, items: Any) -> int | None:
        """Returns the index of the item that repeats the key, itself or in one of its values."""
        if type(items) is not list:
            return None
        for index, item in enumerate(items):
            if type(item) is dict and any(value is self.holder for value in (item, *item.values())):
                return index
        return None


def parse(body: bytes, form: str, lenient: bool = False) -> Any:
    """Parses a body into plain values.

    `form` is a sentence for errors, which says what to send. `lenient` lets NaN and 1e999 by, for a
    later check that can name their row.
    """
    try:
        try:
            content = msgspec.json.decode(body)
            if body.count(b":") == _count_keys(content):  # a repeat leaves a colon over
                return content
        except ValueError:
            if not lenient:
                raise
        return _parse_slowly(body, form)
    except (ValueError, RecursionError) as error:
        require_shallow(body)
        kind = RequestError if isinstance(error, msgspec.ValidationError) else UnreadableError
        raise kind(f"The body isn't JSON: {cause(error, 200)}. {form}") from None


def parse_as(
    body: bytes, kind: type[T], form: str, lenient: bool = False, rows_key: str | None = None
) -> T:
    """Parses a body as `parse` does, and converts it to the type `kind`.

    An error about an item of the array under `rows_key` has that item's index as its `row`.
    """
    return _converted(parse(body, form, lenient), body, kind, form, rows_key)


def parse_in_parts(large_json: LargeJson, key: str, kind: type[T], form: str) -> T:
    """Parses a body as `parse_as` does, where its array of `key` may have been set aside."""
    content = parse(large_json.envelope, form)
    if type(content) is dict:
        put_back(large_json, content.get(key), key, form)
    return _converted(content, large_json.envelope, kind, form, rows_key=key)


def put_back(large_json: LargeJson, value: Any, key: str, form: str, lenient: bool = False) -> None:
    """Fills a value that stands for the array of `key` with its items, a part at a time."""
    if not large_json.holds(value):
        return
    items: list[Any] = []
    for part in large_json.parts(value):
        try:
            items += parse(part, form, lenient)
        except RepeatedKeyError as error:
            place = error.place_in(error.content)
            if place is None:
                raise
            row = len(items) + place
            message = f"Item {row} of {key} has the key {quoted(error.key)} twice. Send it once."
            raise RequestError(message, row=row) from None
    value[:] = items


def _converted(content: Any, body: bytes, kind: type[T], form: str, rows_key: str | None) -> T:
    if type(content) is dict and EXAMPLE_GUARD in content:
        raise RequestError(
            "Nothing was done: this is an example from /docs, and it would change this "
            f"server's journal. Edit it, and remove its key {quoted(EXAMPLE_GUARD)}."
        )
    try:
        return msgspec.convert(content, kind)
    except ValueError as error:
        require_shallow(body)
        item = _AT_AN_ITEM.search(str(error))
        row = int(item["row"]) if item and item["key"] == rows_key else None
        raise RequestError(f"{cause(error, 200)}. {form}", row=row) from None


def _count_keys(content: Any) -> int:
    """Counts the keys of all the objects in a value. To miss some costs only a second parse."""
    if type(content) is dict:
        return len(content) + sum(
            [_count_keys(value) for value in content.values() if type(value) in _CONTAINERS]
        )
    if type(content) is list and content:
        first = content[0]
        if type(first) is dict or (type(first) is list and first and type(first[0]) is dict):
            return sum(map(_count_keys, content))
    return 0


def _parse_slowly(body: bytes, form: str) -> Any:
    """Parses with the standard library, which shows every key and lets NaN by."""
    faults: list[RepeatedKeyError] = []

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        if len(content) < len(pairs) and not faults:
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            fault = RepeatedKeyError(f"The body has the key {quoted(key)} twice. {form}")
            fault.key = key
            fault.holder = content
            faults.append(fault)
        return content

    content = json.loads(body, object_pairs_hook=as_object)
    if faults:
        faults[0].content = content
        raise faults[0]
    return content
