"""`demur journal status`."""

import json
from typing import Any

from demur.cli import halt
from demur.cli.options import AsJson, JournalUrl, open_journal
from demur.cli.terminal import printable


def status(journal: JournalUrl, as_json: AsJson = False) -> None:
    """Show each version's counts, live figures, breaker and halts."""
    from demur.journal.feedback import status

    with open_journal(journal) as database:
        summaries = status.summaries(database)
    if as_json:
        print(json.dumps({"versions": summaries}, indent=2))
    else:
        print("\n".join(map(_in_words, summaries)) or "The journal is empty.")


def _in_words(it: dict[str, Any]) -> str:
    def share(name: str) -> str:
        return _share(it[name])

    breaker = f"TRIPPED at {it['tripped_at']}. {it['why_tripped']}" if it["tripped_at"] else ""
    lines = [
        f"{it['model']}/{it['version']}",
        f"  rows      {it['rows']:,}, {it['outcomes']:,} with outcomes",
        f"  trades    {it['trades']:,}, {it['trades_judged']:,} judged",
        f"  error     {share('live_error')} live, {share('promised_error')} promised",
        *(
            f"  cuts      {name} {share(f'live_{name}')} live, {share(f'promised_{name}')} promised"
            for name in ("sensitivity", "specificity") * (it["positive"] is not None)
        ),
        f"  coverage  {share('live_coverage')} live, {share('claimed_coverage')} claimed",
        f"  reviews   {it['reviews_open']:,} open",
        f"  breaker   {breaker or ('watching' if it['promise'] else 'no promise to watch')}",
    ]
    if it["on_paper"]:
        lines.append(
            "  on paper  Rows abstain for lack of skill, and count as they would have been."
        )
    if missing := it["missing_for_max_miss"]:
        lines.append(
            f"            a promise about a class lacks the outcomes of {missing:,} rows held back"
        )
    lines += [f"  HALTED    {halt.in_words(own)}" for own in it["halts"]]
    lines += _drift_lines(it["drift"])
    lines += [
        f"  subgroup  {_subgroup(own, it['positive'] is not None)}" for own in it["subgroups"]
    ]
    return "\n".join(map(printable, lines))


def _share(value: float | None) -> str:
    return "none" if value is None else f"{value:.1%}"


def _drift_lines(drift: dict[str, Any] | None) -> list[str]:
    if drift is None:
        return ["  drift     not tested: calibrate the model to have it tested"]
    shown = [f"  drift     SHOWN: {it['text']}" for it in drift["moved"]]
    caveat = [f"            {drift['caveat']}"] if drift["caveat"] else []
    return (shown or [f"  drift     none shown in {drift['rows']:,} rows"]) + caveat


def _subgroup(it: dict[str, Any], has_cuts: bool) -> str:
    names = (*(("sensitivity", "specificity") if has_cuts else ("error",)), "coverage")
    rates = ", ".join(f"{name} {_share(it[f'live_{name}'])}" for name in names)
    state = ", TRIPPED" if it["tripped_at"] else "" if it["may_trade"] else ", never trades"
    return (
        f"{it['name']}: {it['rows']:,} rows, {it['trades_judged']:,} of {it['trades']:,} trades "
        f"judged, {rates}{state}"
    )
