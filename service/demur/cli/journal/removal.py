"""The commands of `demur journal` that take rows out of it."""

import logging
import re
import time
from collections.abc import Sequence
from typing import Annotated

from typer import Option

from demur.cli.options import JournalUrl, Who, Why, model_name, open_journal
from demur.errors import ConflictError, DataError, JournalError, NotFoundError, listed, quoted
from demur.people import at_terminal, checked_why

DryRun = Annotated[bool, Option("--dry-run", help="Only count.")]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LINGERING = "Traces of them may linger in the files until you run `demur journal compact`."

log = logging.getLogger("demur")


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 90d, 12h or 30m (minutes).")],
    journal: JournalUrl,
    dry_run: DryRun = False,
    why: Why = "",
    who: Who = None,
) -> None:
    """Delete old rows with their outcomes and verdicts. Open cases stay."""
    from demur.journal.removal import prune as pruner
    from demur.journal.times import timestamp

    if not (age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", older_than)):
        raise DataError(
            f"--older-than is {quoted(older_than)}. Give a whole number and s, m (minutes), h, d "
            "or w, as in 90d."
        )
    before = max(time.time() - int(age[1]) * _SECONDS[age[2]], 0)
    by = at_terminal(who), checked_why(why, needed=False)
    with open_journal(journal) as database:
        it = pruner.prune(database, before, *by, dry_run)
    done = "Would delete" if dry_run else "Deleted"
    print(f"{done} {it.answers:,} answers. {it.kept:,} as old stay, because they have open cases.")
    if it.rows:
        print(f"{done} the {it.rows:,} other rows of those.")
    print(f"The cutoff is {timestamp(before)}.")


def erase(
    where: Annotated[
        list[str], Option(metavar="KEY=VALUE", help="The rows' context. Repeat it to narrow.")
    ],
    journal: JournalUrl,
    model: Annotated[str | None, Option(metavar="NAME", help="Only this model's rows.")] = None,
    why: Why = "",
    who: Who = None,
    dry_run: DryRun = False,
    no_compact: Annotated[
        bool, Option("--no-compact", help="Leave `demur journal compact` for a quiet hour.")
    ] = False,
) -> None:
    """Erase the rows with some context, such as one patient's, from the database's files."""
    from demur.journal.removal import erase as eraser
    from demur.pipeline.context import where_from_pairs

    rows, by = where_from_pairs(where), (at_terminal(who), checked_why(why, needed=False))
    with open_journal(journal) as database:
        it = eraser.erase(database, model and model_name(model), rows, *by, dry_run)
        for name, count in it.rows.items():
            print(f"{'Would erase' if dry_run else 'Erased'} {count:,} row(s) of {name}.")
        if not (it.rows or it.halts):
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
    if left := _left_behind(it.telling_ids, it.telling_halts):
        raise ConflictError(f"The rows are erased, but the journal still names the person. {left}")


def _left_behind(ids: Sequence[str], halts: Sequence[object]) -> str:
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
