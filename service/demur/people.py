"""Who does something, what they may do, and the reason that they give."""

import contextlib
import getpass
from enum import StrEnum
from typing import NamedTuple

from demur.errors import RequestError, quoted

MAX_NAME_LENGTH = 200
MAX_NOTE_LENGTH = 10_000


class Role(StrEnum):
    """What a key allows its holder to do."""

    PREDICT = "predict"
    OUTCOMES = "outcomes"
    REVIEW = "review"
    OPERATE = "operate"
    READ = "read"


class Via(StrEnum):
    """How Demur came to know a person's name."""

    KEY = "key"
    PROXY = "proxy"
    SHARED_KEY = "shared-key"
    NO_KEY = "no-key"
    COMMAND = "command"
    SYSTEM = "system"


class Person(NamedTuple):
    """Whoever did something, as the record names them."""

    name: str
    via: Via

    @property
    def is_verified(self) -> bool:
        """Tells whether a personal key or a proxy vouches for the name."""
        return self.via in (Via.KEY, Via.PROXY)


BREAKER = Person("breaker", Via.SYSTEM)
DRAWDOWN_LIMIT = Person("drawdown limit", Via.SYSTEM)
SERVER = Person("server", Via.SYSTEM)


def at_terminal(who: str | None) -> Person:
    """Returns the person who runs a command: `who`, or else the user who is logged in."""
    if who is None:
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            who = getpass.getuser()
    return Person(checked_name("unknown" if who is None else who), Via.COMMAND)


def checked_name(name: str) -> str:
    """Returns a person's name without padding, or refuses one that can't go on record."""
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise RequestError(
            f"{quoted(name)} is no name. Use up to {MAX_NAME_LENGTH} printable characters."
        )
    return name


def check_amendment(amend: bool, why: str) -> None:
    """Refuses an amendment without a reason, and a reason without an amendment."""
    if amend != bool(why.strip()):
        raise RequestError('An amendment needs both "amend": true and a `why`.')


def checked_why(why: str, needed: bool = True) -> str:
    """Returns a reason fit for the record. It may be empty only if it isn't `needed`."""
    if needed and not why.strip():
        raise RequestError("Say why. The reason goes on record.")
    if len(why) > MAX_NOTE_LENGTH:
        raise RequestError(f"A reason may have up to {MAX_NOTE_LENGTH:,} characters.")
    # A terminal in another encoding gives half characters, which JSON can't hold.
    return why.strip().encode(errors="replace").decode()
