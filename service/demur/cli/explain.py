"""`demur explain`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

from demur.cli.options import AsJson, JournalUrl, ModelName, Where, model_name, open_journal
from demur.cli.terminal import printable

if TYPE_CHECKING:
    from demur.core.words import Words
    from demur.journal.explain.causes import Cause, Deed
    from demur.journal.explain.checks import SignalCheck
    from demur.journal.explain.explanation import ExplainedRow, Explanation, KnownOutcome


def explain(
    model: ModelName,
    id: Annotated[str, Argument(help="The id of the request, as its reply has it.")],
    journal: JournalUrl,
    row: Annotated[int | None, Option(metavar="N", help="Only this row, counting from 0.")] = None,
    where: Where = None,
    after: Annotated[int | None, Option(metavar="N", help="Only the rows after this one.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="The most rows to show.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Say why an answer was what it was: each row's signals, thresholds, stops and outcome."""
    from demur.core.context import where_from_pairs
    from demur.journal.explain import explanation

    question = explanation.Question(
        model=model_name(model),
        id=id,
        row=row,
        where=where_from_pairs(where or ()),
        after=after,
        limit=limit,
    )
    with open_journal(journal) as database:
        explained = explanation.of_answer(database, question)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(explained)).decode())
    else:
        print("\n".join(map(printable, _lines(explained))))


def _lines(explained: "Explanation") -> Iterator[str]:
    from demur.core.words import Words

    version = f"{explained.model}/{explained.version}"
    yield f"{explained.id} was answered by {version} at {explained.time}."
    yield explained.promise or "That version makes no promise."
    if explained.not_kept:
        yield explained.not_kept
    for row in explained.rows:
        pairs = ", ".join(f"{key}={value}" for key, value in row.context.items())
        yield ""
        yield f"row {row.row}: {pairs}" if pairs else f"row {row.row}"
        for label, text in _facts(row, Words(explained.words)):
            yield f"  {label:<9} {text}"
    if explained.next is not None:
        yield ""
        yield (
            f"These are {len(explained.rows):,} of {explained.matching:,} rows. Go on with "
            f"--after {explained.next}, or choose with --row or --where."
        )


def _facts(row: "ExplainedRow", words: "Words") -> Iterator[tuple[str, str]]:
    """Yields each line about a row, with its label."""
    yield "decision", row.summary
    yield from (("why", sentence) for sentence in row.why)
    yield from _stops(row.stops)
    for retried in row.retries:
        yield "retry", " ".join([f"From {retried.time}: {retried.summary}", *retried.why])
        yield from _stops(retried.stops)
    if row.answer:
        yield "answer", row.answer
    yield from (("rule", check.text) for check in row.rule)
    if row.subgroup:
        yield "subgroup", row.subgroup
    if row.signals:
        header, *lines = _signal_table(row.signals, words)
        yield "signals", header
        yield from (("", line) for line in lines)
    if row.in_shadow:
        yield "shadow", row.in_shadow
    if row.case:
        yield "case", _case(row.case)
    yield "outcome", _outcome(row.outcome)


def _outcome(known: "KnownOutcome | None") -> str:
    return known.text if known else "None has been reported."


def _stops(causes: list["Cause"]) -> Iterator[tuple[str, str]]:
    from demur.core.replies import POSITION_LIMIT

    for cause in causes:
        label = "limit" if cause.code == POSITION_LIMIT else "stop"
        yield label, f"{cause.title}, {_deed(cause.began)}"
        if cause.ended:
            yield "", f"That ended {_deed(cause.ended)}"


def _deed(deed: "Deed") -> str:
    return f"at {deed.time}, by {deed.who}" + (f": {deed.why}" if deed.why else ".")


def _signal_table(checks: list["SignalCheck"], words: "Words") -> list[str]:
    from demur.core.answer_view import number
    from demur.core.replies import DECISIONS

    table = [["", "value", *(f"{words[decision]} above" for decision in DECISIONS[1:]), "alone"]]
    alone = {None: "unknown", "trade": "no objection"} | {
        held: words[held] for held in DECISIONS[1:]
    }
    for check in checks:
        value = "not finite" if check.kept else "not kept"
        limits = [check.thresholds.get(decision) for decision in DECISIONS[1:]]
        table.append(
            [
                f"{check.name} ({check.target})" if check.target else check.name,
                value if check.value is None else number(check.value),
                *("-" if limit is None else number(limit) for limit in limits),
                alone[check.decision],
            ]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]


def _case(case: dict[str, Any]) -> str:
    if not case["history"]:
        return "It waits for a verdict."
    given = case["history"][-1]
    value = "" if given["value"] is None else f", as {given['value']}"
    note = f": {given['note']}" if given["note"] else "."
    reviewer = given["reviewer"] or "someone unnamed"
    return f"{given['verdict']}{value}, at {given['time']}, by {reviewer}{note}"
