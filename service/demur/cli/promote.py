"""`demur promote`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from demur.cli.options import Who, Why
from demur.core.replies import DRAWDOWN, NEEDS_EDGE
from demur.people import at_terminal, checked_why
from demur.server import notices

if TYPE_CHECKING:
    from demur.server.promotion import Promotion


def promote(
    version: Annotated[
        Path, Argument(help="models/NAME/VERSION. To roll back, name an older one.")
    ],
    shadow: Annotated[
        bool, Option("--shadow", help="Only run it beside the live version, and compare decisions.")
    ] = False,
    silent: Annotated[
        bool,
        Option(
            "--silent",
            help="Start a silent trial. Every row abstains, and only the journal learns what the "
            "model would have said.",
        ),
    ] = False,
    drop_promise: Annotated[
        bool,
        Option("--drop-promise", help="Serve it though it lacks a promise. This needs --why."),
    ] = False,
    reordered: Annotated[
        bool,
        Option(
            "--reordered",
            help="Serve it though its inputs are in another order. Callers must send them by name.",
        ),
    ] = False,
    timeout: Annotated[
        float, Option(min=0, help="The seconds to wait for this machine's servers to switch.")
    ] = 120,
    why: Why = "",
    who: Who = None,
) -> None:
    """Make servers switch to a version, now and at every later start."""
    from demur.server import promotion

    options = promotion.PromotionOptions(
        who=at_terminal(who).name,
        why=checked_why(why, needed=False),
        shadow=shadow,
        silent=silent,
        drop_promise=drop_promise,
        timeout=timeout,
        reordered=reordered,
    )
    done = promotion.promote(version, options)
    name, wanted = done.name, done.rollout
    state = f"shadows version {wanted.version}" if shadow else "is promoted"
    following = f"{len(done.workers)} worker(s) on this machine follow."
    if not done.workers:
        following = f"Any server that reads {name} follows: check GET /v1/models/{name}."
    print(f"{name} version {wanted.shadow or wanted.version} {state}. {following}")
    notes: list[str | None] = []
    if wanted.silent:
        notes += _about_silence(done)
    elif not shadow:
        notes.append("This ends the silent trial." if done.ends_trial else None)
        notes += [_about_promises(done), _about_stops(name, done.workers)]
    for note in filter(None, notes):
        print(note)


def _about_silence(done: "Promotion") -> list[str]:
    """Says what a silent trial gives callers, what it keeps, and what it leaves for later."""
    from demur.bundle.promises import in_words

    notes = [
        f"{done.name} is in a silent trial: every row abstains, with no label or number, until the "
        "next promotion."
    ]
    if not done.workers:
        notes.append("Only a server with --journal keeps what it would have said.")
    elif not all(worker.has_journal for worker in done.workers):
        notes.append("A server has no journal, so it keeps nothing. Restart it with --journal.")
    if owed := set(done.rollout.owed):
        notes.append(f"The version that ends the trial must make {in_words(owed)}.")
    if any(worker.stopped_after for worker in done.workers):
        notes.append("The breaker's stop still holds, since a silent promotion ends none.")
    return notes


def _about_promises(done: "Promotion") -> str | None:
    """Says how the promise changes, if it does."""
    from demur.bundle.promises import promise_of

    before = promise_of(done.replaced) if done.replaced else None
    after = promise_of(done.manifest)
    if not before:
        return after
    if before == after:
        return None
    return f"The promise changes.\n  Before: {before}\n  Now:    {after or 'There is none.'}"


def _about_stops(name: str, workers: list[notices.Notice]) -> str | None:
    """Says what the promotion does to any stop, as far as that is known."""
    if not workers:
        return (
            f"If the breaker has stopped {name}, this ends that stop if the version has a proven "
            "promise and none of the stopped members, also in a rollback. Otherwise the stop holds."
        )
    held_by_limits = {reason for worker in workers for reason in worker.held_by_limits}
    if NEEDS_EDGE in held_by_limits:
        return (
            f"{name} has limits, which a version with no edge can't keep, so every row abstains. "
            f"Promote one with an edge, or see: demur limit {name} --journal URL"
        )
    if DRAWDOWN in held_by_limits:
        return (
            "The stop by the drawdown still holds, since no promotion ends it. To end it, run: "
            f"demur journal reset {name} --journal URL"
        )
    if any(worker.stopped_after for worker in workers):
        return (
            "The breaker's stop still holds, so what it covers doesn't trade. To end it, promote "
            f"new members with a promise, or run: demur journal reset {name} --journal URL"
        )
    if any(worker.stopped_before for worker in workers):
        return (
            f"This ends a stop: the version of {name} that was live couldn't trade, and this can."
        )
    return None
