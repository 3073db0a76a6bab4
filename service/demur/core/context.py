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

MAX_KEYS, MAX_KEY_LENGTH, MAX_TEXT_LENGTH = 16, 100, 200
UNKNOWN = "nan"

_LARGEST_NUMBER = 1e200
_HALF = re.compile("[\ud800-\udfff]")  # of a character, which JSON can escape and UTF-8 can't hold
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")  # as a spreadsheet writes a column with gaps
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MIDNIGHT = re.compile(r".{10}[T ]00:00(:00(\.0+)?)?[Z+-]")


def read_contexts(
    given: Any, rows: int, inline: Contexts = (), needed: Sequence[str] = ()
) -> Contexts:
    """From one object for all rows, or one for each. `inline` is what the rows themselves held.

    The `needed` keys, in loose spelling, become UNKNOWN where they are named and have no value.
    """
    if given is None:
        found: Contexts = ()
    elif isinstance(given, Mapping):
        found = [_with_unknown(read_context(given), given, needed)] * rows
    else:
        form = f"context must be one object for all rows, or a list with one for each of {rows:,}"
        if not (isinstance(given, list | tuple) or hasattr(given, "columns")):
            raise RequestError(f"{form} rows.")
        if len(each := as_instances(given)) != rows:
            raise RequestError(f"{form} rows. It has {len(each):,}.")
        found = [
            _with_unknown(read_context(sent, row), sent, needed) for row, sent in enumerate(each)
        ]
    if any(inline):
        own = [_with_unknown(usable(held), held, needed) for held in inline]
        found = list(map(_joined, own, found, range(rows))) if found else own
    return found if any(found) else ()


def read_context(given: Any, row: int | None = None, what: str = "context") -> Context:
    """Checks its limits, and leaves out the keys whose value is missing."""

    def wrong(problem: str) -> RequestError:
        whose = what if row is None else f"The {what} of row {row}"
        return RequestError(f"{whose} {problem}.", row=row)

    if not isinstance(given, Mapping) or len(given) > MAX_KEYS:
        raise wrong(f"must be an object with {MAX_KEYS} keys at most")
    context = {}
    for key, sent in given.items():
        if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
            raise wrong(f"has the key {quoted(key)}. Use up to {MAX_KEY_LENGTH} printable letters")
        if not is_gap(sent):
            if (value := _value(sent)) is None:
                wanted = f"a number, true, false, or text of up to {MAX_TEXT_LENGTH} characters"
                raise wrong(f"has {quoted(sent)} for {quoted(key)}. Send {wanted}")
            context[key] = value
    if len(set(map(loose, context))) < len(context):
        raise wrong(f"has one key in two spellings, among {listed([*context])}")
    return context


def read_where(given: Any) -> Context:
    """The context that names some rows. No key may drop out, since it would then name more."""
    where = read_context(given, what="`where`")
    if len(where) < len(given) or not all(map(key_of, where.values())):
        raise RequestError("`where` needs a value for each key.")
    return where


def where_from_pairs(pairs: Sequence[str]) -> Context:
    """As a command or a URL gives it: KEY=VALUE, once for each key."""
    given = {key.strip(): value for key, _, value in (it.partition("=") for it in pairs)}
    if len(given) < len(pairs) or not all(given.values()):
        raise RequestError(
            f"`where` is {listed(pairs)}. Write KEY=VALUE, as in symbol=AMD, once for each key. "
            "For a second value of one key, ask again."
        )
    return read_where(given)


def _value(sent: Any) -> Value | None:
    if isinstance(sent, str):
        return str(sent) if len(sent) <= MAX_TEXT_LENGTH and not _HALF.search(sent) else None
    # NumPy's own kind goes by its name, so that `demur halt` needn't wait for that import.
    if type(sent).__name__ in ("bool", "bool_"):
        return "true" if sent else "false"
    if isinstance(sent, Real):
        number = int(sent) if isinstance(sent, Integral) else float(sent)
        return number if abs(number) < _LARGEST_NUMBER else None
    return sent.isoformat().removesuffix("T00:00:00") if hasattr(sent, "isoformat") else None


def usable(inline: Mapping[str, Any]) -> Context:
    """A value that is no context is left out, so that its row fails or is held back alone."""
    values = {key: None if is_gap(it) else _value(it) for key, it in inline.items()}
    return {key: it for key, it in values.items() if it is not None}


def _with_unknown(context: Context, sent: Mapping[str, Any], needed: Sequence[str]) -> Context:
    """So that no default takes the place of a cost, and no row passes for one without a time."""
    if not needed:
        return context
    return {**{key: UNKNOWN for key in sent if loose(key) in needed}, **context}


def _joined(inline: Context, given: Context, row: int) -> Context:
    """They must agree, or contexts in the wrong order could take a row past its subgroup's stop."""
    stated = {loose(key): it for key, it in given.items()}
    for key, own in inline.items():
        other = stated.get(loose(key), own)
        if meaning_of(other) != meaning_of(own):
            raise RequestError(
                f"Row {row} has {quoted(own)} for {quoted(key)}, and its context has "
                f"{quoted(other)}. Send the contexts in the order of the rows.",
                row=row,
            )
    return {**{key: it for key, it in inline.items() if loose(key) not in stated}, **given}


def key_of(value: Value) -> str:
    """Equal for spellings of one value. Bundles and journals depend on it."""
    if isinstance(value, str):
        return _key_of_text(value.strip())
    return str(int(value) if value == int(value) else value)


def meaning_of(value: Value) -> str:
    """As `key_of`, and also equal for true and 1, and for false and 0."""
    key = key_of(value)
    return min(key, other_spelling(key) or key)


def time_key(value: Value, daily: bool) -> str:
    """As `key_of`, but the day that a stamp names, where it stands for a whole day.

    Daily bars carry each exchange's own midnight or close, which are different moments.
    """
    text = str(value).strip()
    if _DATE.match(text) and (daily or _MIDNIGHT.match(text)):
        return text[: len("2024-01-31")]
    return key_of(value)


@lru_cache(4096, typed=True)
def moments_of(value: Value, daily: bool = False) -> Readings:
    """By each way of reading it, a number that puts times in order. Empty for what is no time."""
    key = time_key(value, daily)
    if key in ("true", "false"):
        return {}
    finite = {way: number for way, number in read_time(key).items() if math.isfinite(number)}
    return {way: compact_date(number) or number for way, number in finite.items()}


def value_in(context: Context, column: str) -> Value | None:
    if column in context:
        return context[column]
    return next((it for key, it in context.items() if loose(key) == loose(column)), None)


def key_in(context: Context, column: str | None) -> str:
    """The key of the value that a row has for a column, which is empty if it has none."""
    value = None if column is None else value_in(context, column)
    return "" if value is None else key_of(value)


def is_iso_date(value: Value) -> bool:
    return bool(_DATE.match(key_of(value)))


@lru_cache(4096)
def _key_of_text(text: str) -> str:
    if _DATE.match(text):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return moment.isoformat().removesuffix("T00:00:00")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else folded(text)
