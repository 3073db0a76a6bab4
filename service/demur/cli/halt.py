"""`demur halt` and `demur resume`."""

import contextlib
import gc
import logging
from collections.abc import Iterator
from typing import Any

from demur.cli.options import JournalUrl, ModelName, Where, Who, Why, model_name
from demur.cli.stop_changes import changing_stops
from demur.cli.terminal import printable
from demur.errors import NotFoundError
from demur.people import at_terminal

log = logging.getLogger("demur")


def halt(
    model: ModelName, why: Why, journal: JournalUrl, where: Where = None, who: Who = None
) -> None:
    """Make a model, or some of its rows, abstain on every server that shares the journal."""
    with _without_garbage_collection():
        from demur.core.context import where_from_pairs
        from demur.journal import halts

        name = model_name(model)
        rows = where_from_pairs(where or ())
        with changing_stops(journal) as database:
            halts.halt(database, name, rows, at_terminal(who), why)
            report = halts.report(database, name, rows)
    _show(name, report["halts"])
    if report["warning"]:
        log.warning("%s", report["warning"])


def resume(
    model: ModelName, why: Why, journal: JournalUrl, where: Where = None, who: Who = None
) -> None:
    """End the halt that has the same --where, or without one, the halt of the whole model."""
    from demur.core.context import where_from_pairs
    from demur.journal import halts

    name = model_name(model)
    rows = where_from_pairs(where or ())
    with changing_stops(journal) as database:
        ended = halts.resume(database, name, rows, at_terminal(who), why)
        left = halts.report(database, name, {})["halts"]
    if left and not ended:
        others = "\n".join(printable(in_words(in_force)) for in_force in left)
        raise NotFoundError(f"No halt has just this --where, so none ended. In force:\n{others}")
    if not ended:
        print(f"{name} wasn't halted. Any other stop is ended by `demur journal reset`.")
    else:
        print("The halt has ended. Others hold:" if left else "The halt has ended.")
    _show(name, left)


def in_words(in_force: dict[str, Any]) -> str:
    """Describes a halt: its rows, and when, by whom and why it was made."""
    where = in_force["where"] or dict.fromkeys(in_force["keys"], "(erased)")
    pairs = " and ".join(f"{key}={value}" for key, value in where.items())
    rows = f"rows with {pairs}" if pairs else "all rows"
    why = in_force["why"] or "(erased)"
    text = f"{rows}, since {in_force['time']}, by {in_force['who']}: {why}"
    if in_force["warning"]:
        text += f" ({in_force['warning']})"
    return text


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pauses the garbage collector, whose runs during imports would delay a halt by a sixth."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _show(model: str, halts: list[dict[str, Any]]) -> None:
    for in_force in halts:
        print(printable(f"{model} is halted for {in_words(in_force)}"))
