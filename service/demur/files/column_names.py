"""What a column's name suggests that it holds. It is good enough for a warning, and no more."""

import re

from demur.pipeline.names import loose

_TIMES = re.compile(r"\b(date|day|time|timestamp|datetime)$")
_IDS = re.compile(r"\b(id|mrn)\b|^(patient|subject|person|customer|account)( ?(id|no|number))?$")


def names_ids(column: str) -> bool:
    return bool(_IDS.search(_words(column)))


def names_times(column: str) -> bool:
    return bool(_TIMES.search(_words(column)))


def _words(column: str) -> str:
    return loose(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))
