"""Who does something, what they may do, and the reason that they give."""

import contextlib
import getpass
from enum import StrEnum
from typing import NamedTuple

from demur.errors import RequestError, quoted

MAX_NAME_LENGTH, MAX_NOTE_LENGTH = 200, 10_000


class Role(StrEnum):
    PREDICT = "predict"
    OUTCOMES = "outcomes"
    REVIEW = "review"
    OPERATE = "operate"
    READ = "read"


class Via(StrEnum):
    """How a name is known."""

    KEY = "key"
    PROXY = "proxy"
    SHARED_KEY = "shared-key"
    NO_KEY = "no-key"
    COMMAND = "command"
    SYSTEM = "system"


class Person(NamedTuple):
    name: str
    via: Via

    @property
    def is_verified(self) -> bool:
        return self.via in (Via.KEY, Via.PROXY)


BREAKER, SERVER = Person("breaker", Via.SYSTEM), Person("server", Via.SYSTEM)


def at_terminal(who: str | None) -> Person:
    if who is None:
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            who = getpass.getuser()
    return Person(checked_name("unknown" if who is None else who), Via.COMMAND)


def checked_name(name: str) -> str:
    if not (0 < len(name := name.strip()) <= MAX_NAME_LENGTH and name.isprintable()):
        raise RequestError(
            f"{quoted(name)} is no name. Use up to {MAX_NAME_LENGTH} printable characters."
        )
    return name


def check_amendment(amend: bool, why: str) -> None:
    if amend != bool(why.strip()):
        raise RequestError('An amendment needs both "amend": true and a `why`.')


def checked_why(why: str, needed: bool = True) -> str:
    if needed and not why.strip():
        raise RequestError("Say why. The reason goes on record.")
    if len(why) > MAX_NOTE_LENGTH:
        raise RequestError(f"A reason may have up to {MAX_NOTE_LENGTH:,} characters.")
    # A terminal in another encoding gives half characters, which JSON can't hold.
    return why.strip().encode(errors="replace").decode()
