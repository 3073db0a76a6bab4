"""`demur journal status`."""

import json
from typing import Any

from demur.cli import halt, limit
from demur.cli.journal import breaker
from demur.cli.options import AsJson, JournalUrl, open_journal
from demur.cli.terminal import printable


def status(journal: JournalUrl, as_json: AsJson = False) -> None:
    """Show each version's counts, live figures, breaker, halts, profit and limits."""
    from demur.journal.feedback import status

    with open_journal(journal) as database:
        summaries = status.summaries(database)
    if as_json:
        print(json.dumps({"versions": summaries}, indent=2))
    else:
        print("\n".join(map(_in_words, summaries)) or "The journal is empty.")


def _in_words(summary: dict[str, Any]) -> str:
    def live_and_promised(rate: str) -> str:
        live, promised = summary[f"live_{rate}"], summary[f"promised_{rate}"]
        return f"{_share(live)} live, {_share(promised)} promised"

    class_rates = [rate["name"] for rate in summary["class_rates"]]
    lines = [
        f"{summary['model']}/{summary['version']}" + (", live" if summary["live"] else ""),
        f"  rows      {summary['rows']:,}, {summary['outcomes']:,} with outcomes",
        f"  trades    {summary['trades']:,} by the gate, before any stop, "
        f"{summary['trades_judged']:,} judged",
        f"  error     {live_and_promised('error')}",
    ]
    lines += [
        f"  {summary['rule']:<9} {rate} {live_and_promised(rate)}, with review"
        for rate in class_rates
    ]
    coverage, claimed = _share(summary["live_coverage"]), _share(summary["claimed_coverage"])
    lines += [
        f"  coverage  {coverage} live, {claimed} claimed",
        f"  reviews   {summary['reviews_open']:,} open",
        *breaker.status_lines(summary),
    ]
    if summary["silent"]:
        lines.append("  SILENT    Callers get no answers. Rows count as they would have been.")
    if summary["on_paper"]:
        lines.append(
            "  on paper  Rows abstain for lack of skill, and count as they would have been."
        )
    if missing := summary["missing_for_max_miss"]:
        lines.append(
            f"            a promise about a class lacks the outcomes of {missing:,} rows held back"
        )
    if summary["live"]:  # these belong to the model's name, so they are given once
        lines += [f"  HALTED    {halt.in_words(in_force)}" for in_force in summary["halts"]]
        lines += limit.status_lines(summary)
    if challenge := summary["challenge"]:
        lines.append(f"  shadow    version {challenge['shadow_version']}. {challenge['why']}")
    lines += _drift_lines(summary["drift"])
    lines += [
        f"  subgroup  {_subgroup(subgroup, class_rates)}" for subgroup in summary["subgroups"]
    ]
    return "\n".join(map(printable, lines))


def _share(value: float | None) -> str:
    return "none" if value is None else f"{value:.1%}"


def _drift_lines(drift: dict[str, Any] | None) -> list[str]:
    if drift is None:
        return ["  drift     not tested: calibrate the model to have it tested"]
    if drift["moved"]:
        lines = [f"  drift     SHOWN: {move['text']}" for move in drift["moved"]]
    else:
        lines = [f"  drift     none shown in {drift['rows']:,} rows"]
    lines += [f"            {drift[note]}" for note in ("caveat", "advice") if drift[note]]
    return lines


def _subgroup(subgroup: dict[str, Any], class_rates: list[str]) -> str:
    rates = [*(class_rates or ["error"]), "coverage"]
    parts = [
        f"{subgroup['rows']:,} rows",
        f"{subgroup['trades_judged']:,} of {subgroup['trades']:,} trades judged",
        *(f"{rate} {_share(subgroup[f'live_{rate}'])}" for rate in rates),
        *limit.subgroup_parts(subgroup["money"]),
    ]
    if subgroup["tripped_at"]:
        parts.append("TRIPPED")
    elif not subgroup["may_trade"]:
        parts.append("never trades")
    return f"{subgroup['name']}: {', '.join(parts)}"
