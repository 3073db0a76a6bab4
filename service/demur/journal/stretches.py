"""What a run of outcomes showed about one claim, in figures that a person can check."""

from typing import Literal, TypeAlias

import msgspec

About: TypeAlias = Literal["errors", "profit"]


class Stretch(msgspec.Struct, frozen=True, kw_only=True):
    """Its fields are those that the API shows. Days are the rows' own, where they carry dates."""

    about: About
    of_class: str | None = None  # where the promise is about the rows of one true class
    first_day: str | None
    last_day: str | None
    days: int
    rows: int  # the trades, the positions or the rows of the class
    errors: int | None = None
    error: float | None = None
    promised: float | None = None
    profit: float | None = None


class Trip(Stretch, frozen=True, kw_only=True):
    """The stretch that tripped the breaker."""

    groups: int | None  # in which its rows were counted together, such as days or patients
    evidence: float
    threshold: float
    text: str
