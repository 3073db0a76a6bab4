"""What callers say about a row beside its features, such as its symbol, patient or day."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, TypeAlias

from demur.core.instances import as_instances, is_gap
from demur.core.names import folded, loose, other_spelling
from demur.errors import RequestError, listed, quoted
from demur.spellings import Readings, compact_date, read_time

Value: TypeAlias = str | int | float
Context: TypeAlias = Mapping[str, Value]
Contexts: TypeAlias = Sequence[Context]  # one for each row, or none at all

MAX_KEYS = 16
MAX_KEY_LENGTH = 100
MAX_TEXT_LENGTH = 200
UNKNOWN = "nan"

_LARGEST_NUMBER = 1e200
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can escape one, and UTF-8 can't hold it
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")  # as a spreadsheet writes a column with gaps
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MIDNIGHT = re.compile(r".{10}[T ]00:00(:00(\.0+)?)?[Z+-]")


def read_contexts(
    given: Any, rows: int, inline: Contexts = (), needed: Sequence[str] = ()
) -> Contexts:
    """Returns each row's checked context, or nothing if no row has any.

    `given` is one object for all rows, or one for each. `inline` is what the rows themselves held.
    The `needed` keys, in loose spelling, become UNKNOWN where they are named and have no value.
    """
    contexts: Contexts
    if given is None:
        contexts = ()
    elif isinstance(given, Mapping):
        contexts = [_with_unknown(read_context(given), given, needed)] * rows
    else:
        contexts = [
            _with_unknown(read_context(sent, row), sent, needed)
            for row, sent in enumerate(_one_for_each_row(given, rows))
        ]
    if any(inline):
        from_rows = [_with_unknown(usable(held), held, needed) for held in inline]
        contexts = list(map(_joined, from_rows, contexts, range(rows))) if contexts else from_rows
    return contexts if any(contexts) else ()


def _one_for_each_row(given: Any, rows: int) -> list[Any]:
    form = f"context must be one object for all rows, or a list with one for each of {rows:,} rows."
    if not (isinstance(given, list | tuple) or hasattr(given, "columns")):
        raise RequestError(form)
    items = as_instances(given)
    if len(items) != rows:
        raise RequestError(f"{form} It has {len(items):,}.")
    return items


def read_context(given: Any, row: int | None = None, what: str = "context") -> Context:
    """Checks one context against the limits, and leaves out the keys whose value is missing."""

    def wrong(problem: str) -> RequestError:
        whose = what if row is None else f"The {what} of row {row}"
        return RequestError(f"{whose} {problem}.", row=row)

    if not isinstance(given, Mapping) or len(given) > MAX_KEYS:
        raise wrong(f"must be an object with {MAX_KEYS} keys at most")
    context = {}
    for key, sent in given.items():
        if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
            raise wrong(f"has the key {quoted(key)}. Use up to {MAX_KEY_LENGTH} printable letters")
        if is_gap(sent):
            continue
        value = _as_value(sent)
        if value is None:
            wanted = f"a number, true, false, or text of up to {MAX_TEXT_LENGTH} characters"
            raise wrong(f"has {quoted(sent)} for {quoted(key)}. Send {wanted}")
        context[key] = value
    if len(set(map(loose, context))) < len(context):
        raise wrong(f"has one key in two spellings, among {listed([*context])}")
    return context


def read_where(given: Any) -> Context:
    """Checks a context that selects rows. No key may drop out, or it would select more."""
    where = read_context(given, what="`where`")
    if len(where) < len(given) or not all(map(key_of, where.values())):
        raise RequestError("`where` needs a value for each key.")
    return where


def where_from_pairs(pairs: Sequence[str]) -> Context:
    """Reads a `where` as a command or a URL gives it: KEY=VALUE, once for each key."""
    given = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        given[key.strip()] = value
    if len(given) < len(pairs) or not all(given.values()):
        raise RequestError(
            f"`where` is {listed(pairs)}. Write KEY=VALUE, as in symbol=AMD, once for each key. "
            "For a second value of one key, ask again."
        )
    return read_where(given)


def _as_value(sent: Any) -> Value | None:
    """Converts what a caller sent to a context's value, or returns None if it can't be one."""
    if isinstance(sent, str):
        fits = len(sent) <= MAX_TEXT_LENGTH and not _LONE_SURROGATE.search(sent)
        return str(sent) if fits else None
    # NumPy's own kind goes by its name, so that `demur halt` needn't wait for that import.
    if type(sent).__name__ in ("bool", "bool_"):
        return "true" if sent else "false"
    if isinstance(sent, Real):
        number = int(sent) if isinstance(sent, Integral) else float(sent)
        return number if abs(number) < _LARGEST_NUMBER else None
    return sent.isoformat().removesuffix("T00:00:00") if hasattr(sent, "isoformat") else None


def usable(inline: Mapping[str, Any]) -> Context:
    """Returns those of a row's values that can be context.

    Any other is left out, so that its row fails or is held back alone.
    """
    values = {key: _as_value(sent) for key, sent in inline.items() if not is_gap(sent)}
    return {key: value for key, value in values.items() if value is not None}


def _with_unknown(context: Context, sent: Mapping[str, Any], needed: Sequence[str]) -> Context:
    """Adds UNKNOWN for each needed key that was sent with no value.

    Otherwise a default could take the place of a cost, or a row could pass for one without a time.
    """
    if not needed:
        return context
    return {**{key: UNKNOWN for key in sent if loose(key) in needed}, **context}


def _joined(inline: Context, given: Context, row: int) -> Context:
    """Merges the context within a row with the one sent beside it.

    They must agree, or contexts in the wrong order could take a row past its subgroup's stop.
    """
    stated = {loose(key): value for key, value in given.items()}
    for key, value in inline.items():
        other = stated.get(loose(key), value)
        if meaning_of(other) != meaning_of(value):
            raise RequestError(
                f"Row {row} has {quoted(value)} for {quoted(key)}, and its context has "
                f"{quoted(other)}. Send the contexts in the order of the rows.",
                row=row,
            )
    only_inline = {key: value for key, value in inline.items() if loose(key) not in stated}
    return {**only_inline, **given}


def key_of(value: Value) -> str:
    """Returns one text for all spellings of a value. Bundles and journals depend on it."""
    if isinstance(value, str):
        return _key_of_text(value.strip())
    return str(int(value) if value == int(value) else value)


def meaning_of(value: Value) -> str:
    """Returns a key as `key_of` does, which is also equal for true and 1, and for false and 0."""
    key = key_of(value)
    return min(key, other_spelling(key) or key)


def time_key(value: Value, daily: bool) -> str:
    """Returns a key as `key_of` does, or only the day if the time stands for a whole day.

    Daily bars carry each exchange's own midnight or close, which are different moments.
    """
    text = str(value).strip()
    if _DATE.match(text) and (daily or _MIDNIGHT.match(text)):
        return text[: len("2024-01-31")]
    return key_of(value)


@lru_cache(4096, typed=True)
def moments_of(value: Value, daily: bool = False) -> Readings:
    """Returns a number that puts times in order, for each way in which a value can be read.

    The result is empty for a value that is no time.
    """
    key = time_key(value, daily)
    if key in ("true", "false"):
        return {}
    finite = {way: number for way, number in read_time(key).items() if math.isfinite(number)}
    return {way: compact_date(number) or number for way, number in finite.items()}


def value_in(context: Context, column: str) -> Value | None:
    """Returns a context's value for a column, in any spelling of its name, or None."""
    if column in context:
        return context[column]
    return next((value for key, value in context.items() if loose(key) == loose(column)), None)


def key_in(context: Context, column: str | None) -> str:
    """Returns the key of a context's value for a column, which is empty if it has none."""
    value = None if column is None else value_in(context, column)
    return "" if value is None else key_of(value)


def is_iso_date(value: Value) -> bool:
    return bool(_DATE.match(key_of(value)))


@lru_cache(4096)
def _key_of_text(text: str) -> str:
    if _DATE.match(text):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            if moment.tzinfo:
                moment = moment.astimezone(UTC).replace(tzinfo=None)
            return moment.isoformat().removesuffix("T00:00:00")
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else folded(text)
