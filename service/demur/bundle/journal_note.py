"""models/NAME/journal.json, which says that a journal is holding the model back.

Halts, stops and limits live in a journal, so a server that is restarted without it knows none of
them. The note lets that server refuse. It is there only while one of them is in force.
"""

from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from demur import staging
from demur.errors import BundleError, cause

_FILE = "journal.json"

Restraint: TypeAlias = Literal["halt", "stop", "limit"]


class JournalNote(msgspec.Struct, frozen=True):
    """What a journal has in force for a model, and how to tell that journal from any other."""

    in_force: tuple[Restraint, ...]
    journal: str  # for people, with no password
    # The latest event that could hold the model back. A backup from before then lacks it.
    event: int
    event_time: float
    folder: str  # in which it was written. A copy elsewhere is bound to no journal.
    ports: tuple[int, ...]  # at which callers find the model. Any other server is not theirs.


def folder_of(version: Path) -> Path:
    """Finds where a version's note belongs. A bundle out of its repository holds its own."""
    version = version.absolute()
    return (version.parent if version.name.isdigit() else version).resolve()


def read(folder: Path) -> JournalNote | None:
    """Reads the note that was written in this very folder, if there is one."""
    try:
        note = msgspec.json.decode((folder / _FILE).read_bytes(), type=JournalNote)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise BundleError(
            f"Can't read {folder / _FILE}: {cause(error)}. Delete it, and start a server with the "
            "model's journal."
        ) from error
    return note if note.folder == str(folder) else None


def write(folder: Path, note: JournalNote | None) -> None:
    """Writes a note, or with None removes it. A failure is an OSError."""
    if note is None:
        (folder / _FILE).unlink(missing_ok=True)
    else:
        staging.write_file(folder / _FILE, msgspec.json.encode(note) + b"\n")


def refusal(folder: Path, note: JournalNote, *, has_journal: bool) -> BundleError:
    """Leaves the journal's name to the file, since a probe of health may be told this."""
    restraints = " and ".join(f"a {restraint}" for restraint in note.in_force)
    lack = "this is another journal or an older copy" if has_journal else "no journal was given"
    return BundleError(
        f"The journal of {folder.name} has {restraints} in force, but {lack}, so it would answer "
        f"as if there were none. Give `journal=` the one that {folder / _FILE} names, or for a "
        "trial, choose another port. If that journal is lost, delete this file, and repeat its "
        "halts and limits."
    )
