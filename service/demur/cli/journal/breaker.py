"""The breaker's state in words, for `demur journal status` and `demur journal reset`."""

from typing import Any

_INDENT = " " * len("  breaker   ")


def status_lines(summary: dict[str, Any]) -> list[str]:
    """Says whether a version is stopped, on what evidence, and how near a running one is to it."""
    state = "watching" if summary["watched"] else "no promise to watch"
    details = []
    if summary["tripped_at"]:
        state = f"TRIPPED at {summary['tripped_at']}. {summary['why_tripped']}"
    if not summary["live"]:  # the evidence is the name's, and stands under the live version
        return [f"  breaker   {state}"]
    if summary["wholly_stopped"]:
        details += _stop_lines(summary)
    else:
        for subgroup in summary["subgroups"]:
            lines = _stop_lines(subgroup, named=False)
            details += [_within(subgroup["name"]) + line for line in lines]
    if nearest := summary["nearest_trip"]:
        details.append(_within(nearest["subgroup"]) + nearest["text"])
    return [f"  breaker   {state}", *(_INDENT + line for line in details)]


def _stop_lines(stopped: dict[str, Any], *, named: bool = True) -> list[str]:
    """`stopped` describes a version, or one of its subgroups."""
    lines = [stopped["trip"]["text"]] if stopped["trip"] else []
    if stopped["recovery"]:
        lines += recovery_lines(stopped["recovery"], named=named)
    return lines


def recovery_lines(recovery: dict[str, Any], *, named: bool = True) -> list[str]:
    """Says what would-be trades have shown since a stop. Each claim's subgroup may be `named`."""
    claims = [
        f"  {_within(claim['subgroup'] if named else None)}{claim['text']}"
        for claim in recovery["claims"]
    ]
    return [recovery["text"], *claims]


def _within(subgroup: str | None) -> str:
    return "" if subgroup is None else f"{subgroup}: "
