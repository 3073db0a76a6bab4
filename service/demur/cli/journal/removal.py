"""The commands of `demur journal` that take rows out of it."""

import calendar
import logging
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from demur.cli.options import JournalUrl, Who, Why, model_name, open_journal
from demur.errors import ConflictError, DataError, JournalError, NotFoundError, listed, quoted
from demur.people import at_terminal, checked_why

DryRun = Annotated[bool, Option("--dry-run", help="Only count the rows, and delete none.")]

_SECONDS = {
    **dict.fromkeys(("s", "second", "seconds"), 1),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_MONTHS = ("mo", "month", "months")
_LINGERING = "Traces of them may linger in the files until you run `demur journal compact`."

log = logging.getLogger("demur")


def prune(
    older_than: Annotated[
        str,
        Option(
            metavar="AGE",
            help="An age such as 90d. The units are s, min, h, d, w, and mo for calendar months.",
        ),
    ],
    journal: JournalUrl,
    dry_run: DryRun = False,
    why: Why = "",
    who: Who = None,
) -> None:
    """Delete old rows with their outcomes and verdicts. Open cases stay."""
    from demur.journal.removal import prune as pruner
    from demur.journal.storage import disk_space
    from demur.journal.times import timestamp

    before = _cutoff(older_than, time.time())
    person = at_terminal(who)
    why = checked_why(why, needed=False)
    if not dry_run:
        disk_space.release_reserve(journal)
    with open_journal(journal) as database:
        pruned = pruner.prune(database, before, person, why, dry_run)
    done = "Would delete" if dry_run else "Deleted"
    print(f"{done} {pruned.answers:,} answers, each with all the rows of its request.")
    if pruned.kept:
        print(f"{pruned.kept:,} more are as old, and stay because they have open cases.")
    if pruned.rows:
        print(f"{done} {pruned.rows:,} of their rows, which have no open case.")
    print(f"The cutoff is {timestamp(before)}.")


def _cutoff(age: str, now: float) -> float:
    """Returns the time that lies an `age` such as 90d before `now`, in seconds since 1970."""
    given = re.fullmatch(r"([0-9]{1,9}) ?([a-zA-Z]+)", age)
    count, unit = (int(given[1]), given[2]) if given else (0, "")
    if unit in _SECONDS:
        return max(now - count * _SECONDS[unit], 0)
    if unit in _MONTHS:
        return _months_before(now, count)
    if unit.lower() == "m":
        raise DataError(
            f"--older-than is {quoted(age)}, which could mean minutes or months. "
            f"Write {count}min or {count}mo."
        )
    raise DataError(
        f"--older-than is {quoted(age)}. Give a whole number and s, min, h, d, w or mo, as in 90d."
    )


def _months_before(now: float, count: int) -> float:
    """Returns the same day of an earlier month, or that month's last if it is too short."""
    today = datetime.fromtimestamp(now, UTC)
    year, months_into_year = divmod(today.year * 12 + today.month - 1 - count, 12)
    if year < 1970:
        return 0
    month = months_into_year + 1
    _, last_day = calendar.monthrange(year, month)
    return today.replace(year=year, month=month, day=min(today.day, last_day)).timestamp()


def erase(
    where: Annotated[
        list[str], Option(metavar="KEY=VALUE", help="The rows' context. Repeat it to narrow.")
    ],
    journal: JournalUrl,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Erase only this model's rows.")
    ] = None,
    why: Why = "",
    who: Who = None,
    dry_run: DryRun = False,
    no_compact: Annotated[
        bool, Option("--no-compact", help="Leave `demur journal compact` for a quiet hour.")
    ] = False,
) -> None:
    """Erase the rows with some context, such as one patient's, from the database's files."""
    from demur.core.context import where_from_pairs
    from demur.journal.removal import erase as eraser

    context = where_from_pairs(where)
    person = at_terminal(who)
    why = checked_why(why, needed=False)
    only_model = model_name(model) if model else model
    with open_journal(journal) as database:
        erased = eraser.erase(database, only_model, context, person, why, dry_run)
        for name, count in erased.rows.items():
            print(f"{'Would erase' if dry_run else 'Erased'} {count:,} row(s) of {name}.")
        if not (erased.rows or erased.halts):
            raise NotFoundError(
                "No row has this context, so nothing was erased. Check its spelling. If an earlier "
                "erasure failed at its last step, run `demur journal compact`."
            )
        if dry_run:
            return
        if no_compact:
            log.warning("%s", _LINGERING)
        else:
            try:
                database.compact()
            except JournalError as error:
                raise JournalError(f"{error} The rows are deleted. {_LINGERING}") from error
    if left := _left_behind(erased.telling_ids, erased.telling_halts):
        raise ConflictError(f"The rows are erased, but the journal still names the person. {left}")


def _left_behind(ids: Sequence[str], halts: Sequence[object]) -> str:
    """Says in sentences what still names an erased person."""
    sentences = [
        f"A halt on record names {halted}, which only those rows had. Erase that too."
        for halted in dict.fromkeys(map(str, halts))
    ]
    if ids:
        sentences.append(
            f"These requests' ids hold the value, and stay until their other rows are erased or "
            f"pruned: {listed(ids)}."
        )
    return " ".join(sentences)


def compact(journal: JournalUrl) -> None:
    """Write the database's files anew, without any trace of deleted rows. Servers must wait."""
    with open_journal(journal) as database:
        database.compact()
    print("The journal's files are written anew.")
