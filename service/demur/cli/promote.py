"""`demur promote`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli.options import Who, Why
from demur.cli.thresholds import warn_of_lost_promise
from demur.people import at_terminal, checked_why
from demur.server import notices


def promote(
    version: Annotated[Path, Argument(help="models/NAME/VERSION. An older one is the rollback.")],
    shadow: Annotated[
        bool, Option("--shadow", help="Only run it beside the live version, and compare decisions.")
    ] = False,
    timeout: Annotated[float, Option(min=0, help="Seconds to wait for running workers.")] = 120,
    why: Why = "",
    who: Who = None,
) -> None:
    """Make servers switch to a version, now and at every later start."""
    from demur.bundle import repository
    from demur.server import promotion

    by = at_terminal(who).name, checked_why(why, needed=False)
    name, wanted, workers = promotion.promote(version, shadow, timeout, *by)
    state = f"shadows version {wanted.version}" if shadow else "is promoted"
    following = f"{len(workers)} worker(s) on this machine follow."
    print(f"{name} version {wanted.shadow or wanted.version} {state}. {following}")
    if not workers:
        print(f"Servers elsewhere that read {name} do too: check GET /v1/models/{name}.")
    if not shadow and (note := _about_stops(name, workers)):
        print(note)
    warn_of_lost_promise(repository.resolve(version))


def _about_stops(name: str, workers: list[notices.Notice]) -> str | None:
    if not workers:
        return f"If the breaker has stopped another version of {name}, this ends that stop."
    if any(it.stopped_after for it in workers):
        return (
            "The breaker has stopped this version, or a subgroup of it, so that doesn't trade. "
            f"`demur journal reset {name}` ends the stop."
        )
    if any(it.stopped_before for it in workers):
        return f"This ends a stop: the breaker had stopped {name}, and now it can trade again."
    return None
