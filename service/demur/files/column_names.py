"""Guesses from a column's name what the column holds."""

import re

from demur.core.names import loose

_TIMES = re.compile(r"\b(date|day|time|timestamp|datetime)$|^(t|step|period|week|month)$")
_PERSONAL_DATES = re.compile(r"birth|\b(dob|born|dod|death|died)\b")
_IDS = re.compile(r"\b(id|uuid|mrn)\b")
_PEOPLE = re.compile(
    r"(patient|pat|pt|subject|subj|person|participant|customer|client|account|user|employee)"
    r"( ?(id|no|nr|nbr|num|number|code|key|name))?"
    r"|(first|last|family|given|full|sur|fore) ?name"
    r"|(pid|mrn|ssn|nhs|e ?mail|phone)( ?(address|no|number))?"
)


def names_people(column: str) -> bool:
    """Tells whether the column identifies a person, as `patient_id` and `email` do."""
    return bool(_PEOPLE.fullmatch(_words(column)))


def names_ids(column: str) -> bool:
    """Tells whether the column identifies a person or anything else, as `order_id` does."""
    return names_people(column) or bool(_IDS.search(_words(column)))


def names_times(column: str) -> bool:
    """Tells whether the column holds times, as `trade_date` and `step` do."""
    return bool(_TIMES.search(_words(column)))


def names_personal_dates(column: str) -> bool:
    """Tells whether the column says when a person was born or died, not when a row was seen."""
    return bool(_PERSONAL_DATES.search(_words(column)))


def _words(column: str) -> str:
    """Turns `patientId` or `Patient_ID` into `patient id`."""
    return loose(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))
