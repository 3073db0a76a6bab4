"""`demur promote`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from demur.cli.options import Who, Why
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
    drop_promise: Annotated[
        bool,
        Option("--drop-promise", help="Serve it though it lacks a promise. This needs --why."),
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
        drop_promise=drop_promise,
        timeout=timeout,
    )
    done = promotion.promote(version, options)
    name, wanted = done.name, done.rollout
    state = f"shadows version {wanted.version}" if shadow else "is promoted"
    following = f"{len(done.workers)} worker(s) on this machine follow."
    if not done.workers:
        following = f"Any server that reads {name} follows: check GET /v1/models/{name}."
    print(f"{name} version {wanted.shadow or wanted.version} {state}. {following}")
    if not shadow:
        for note in filter(None, [_about_promises(done), _about_stops(name, done.workers)]):
            print(note)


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
    """Says what the promotion does to a stop by the breaker, as far as that is known."""
    if not workers:
        return (
            f"If the breaker has stopped {name}, this ends that stop if the version has a proven "
            "promise and none of the stopped members, also in a rollback. Otherwise the stop holds."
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
