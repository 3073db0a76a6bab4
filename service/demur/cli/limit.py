"""`demur limit`, and the words for a model's money."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from demur.cli.options import AsJson, JournalUrl, ModelName, Who, Why, model_name
from demur.cli.stop_changes import changing_stops
from demur.cli.terminal import printable
from demur.core.replies import DRAWDOWN, NEEDS_EDGE
from demur.errors import RequestError
from demur.people import at_terminal

if TYPE_CHECKING:
    from demur.journal.limits import LimitName


class Lifted(StrEnum):
    POSITION = "position"
    DRAWDOWN = "drawdown"


def limit(
    model: ModelName,
    journal: JournalUrl,
    position: Annotated[
        float | None, Option(metavar="X", help="The largest position of a row, long or short.")
    ] = None,
    drawdown: Annotated[
        float | None,
        Option(metavar="X", help="Stop the model once its profit falls by this from its peak."),
    ] = None,
    lift: Annotated[
        list[Lifted] | None,
        Option(metavar="position|drawdown", help="End this limit. Repeat it for both."),
    ] = None,
    why: Why = "",
    who: Who = None,
    as_json: AsJson = False,
) -> None:
    """Limit the positions and the drawdown of a model with an edge, or show its limits."""
    from demur.journal import limits
    from demur.journal.feedback import money

    name = model_name(model)
    given: dict[LimitName, float | None] = {"position": position, "drawdown": drawdown}
    wanted: dict[LimitName, float | None] = {}
    for which, value in given.items():
        is_lifted = which in (lift or ())
        if is_lifted and value is not None:
            raise RequestError(f"Give --{which} or --lift {which}, and not both.")
        if is_lifted or value is not None:
            wanted[which] = value
    with changing_stops(journal) as database:
        if wanted or why:
            limits.change(database, name, wanted, at_terminal(who), why)
        report = money.report(database, name)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        lines = status_lines(report) or ["  It has no edge, and so no profit and no limits."]
        print("\n".join(map(printable, [name, *lines])))


def status_lines(status: dict[str, Any]) -> list[str]:
    """Describes a model's profit and its limits. There is nothing to say of one with no edge."""
    money = status["money"]
    if money is None:
        return []
    since = f", by the outcomes since {money['since']}" if money["since"] else ""
    lines = [
        f"  profit    {money['profit']:g} after costs, on {money['positions']:,} positions "
        f"that were sent and have an outcome{since}",
        f"  drawdown  {money['drawdown']:g} from a peak of {money['peak']:g}, "
        f"and {money['max_drawdown']:g} at its deepest",
    ]
    if awaited := money["awaited"]:
        lines.append(f"  awaited   {awaited:,} rows have no outcome, so any loss on them is unseen")
    if _gate_differs(money):
        lines.append(
            f"  would be  {money['gate_profit']:g} on the gate's {money['gate_positions']:,} "
            "positions, with no stop, limit, paper run or silent trial"
        )
    return lines + _limit_lines(status)


def subgroup_parts(money: dict[str, Any] | None) -> list[str]:
    """Describes a subgroup's money, as parts of its line in the status."""
    if money is None:
        return []
    parts = [f"profit {money['profit']:g}", f"drawdown {money['drawdown']:g}"]
    if _gate_differs(money):
        parts.append(f"would have made {money['gate_profit']:g}")
    return parts


def _gate_differs(money: dict[str, Any]) -> bool:
    return f"{money['gate_profit']:g}" != f"{money['profit']:g}"


def _limit_lines(status: dict[str, Any]) -> list[str]:
    limits = status["limits"]
    if limits is None:
        return ["  limits    none"]
    parts = [f"{name} {limits[name]:g}" for name in Lifted if limits[name] is not None]
    changed = f"since {limits['time']}, by {limits['who']}: {limits['why']}"
    lines = [f"  limits    {' and '.join(parts) or 'none'}, {changed}"]
    if DRAWDOWN in limits["holding"]:
        lines.append(
            f"  STOPPED   by its drawdown at {limits['stopped_at']}. {limits['why_stopped']} "
            "`demur journal reset` ends it, and any stop by the breaker too."
        )
    if NEEDS_EDGE in limits["holding"]:
        lines.append(
            f"  STOPPED   Version {status['version']} has no edge, so it can't keep a limit, and "
            "its rows abstain."
        )
    return lines
