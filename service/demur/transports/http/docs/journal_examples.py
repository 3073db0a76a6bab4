"""Examples for the journal's routes, about a case of their own: real ones hold users' rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from demur.core.replies import Prediction
from demur.journal.confined import status
from demur.journal.explain.checks import SignalChecks
from demur.journal.explain.explanation import ExplainedRow, Explanation
from demur.journal.feedback import money
from demur.journal.reviews.cases import Verdict, Verdicts
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.server.access import Caller
from demur.server.served import Served
from demur.signals import brief_reasons

if TYPE_CHECKING:
    from demur.transports.http.docs.examples import Examples

_TIME = 1_893_488_400
_NOTE = "An example from /docs."
_PATH = "/v1/models/{name}"


async def add(examples: "Examples", served: Served, held: Prediction, caller: Caller) -> None:
    """Adds the requests and replies of a story in which the reader resolves the `held` row."""
    assert served.journal
    answer = getattr(held, served.ensemble.head.answer)
    event = {
        "time": timestamp(_TIME),
        "who": caller.person.name,
        "via": caller.person.via,
        "why": _NOTE,
        "redacted": False,
    }
    _add_reviews(examples, held, answer, brief_reasons(served.ensemble.manifest), caller)
    _add_explanation(examples, served.journal.version, held)
    _add_verdict_feeds(examples, answer, event)
    _add_outcomes_and_resets(examples, answer)
    overview = await served.journal.recorder.run(
        status.overview, [served.journal.version], 1, caller.confinement
    )
    _add_halts(examples, event, overview)
    _add_limits(examples, await served.journal.recorder.run(money.report, examples.model))


def _row(examples: "Examples") -> dict[str, Any]:
    return {"id": examples.id, "row": 0}


def _version(examples: "Examples") -> dict[str, Any]:
    return {"model": examples.model, "version": examples.version}


def _add_reviews(
    examples: "Examples", held: Prediction, answer: Any, brief: Mapping[str, str], caller: Caller
) -> None:
    case = _row(examples) | _version(examples)
    case |= {"time": timestamp(_TIME), "context": {}, "prediction": held, "brief_reasons": brief}
    queue = {"reviews": [case | Verdicts().described()], "open": 1, "next": None}
    verdict = Verdict(
        verdict="accept",
        value=answer,
        note=_NOTE,
        reviewer=caller.person.name,
        via=caller.person.via,
        time=_TIME,
        why="",
    )
    no_cases = {"cases": 0, "judged": 0, "model_right": 0}
    examples.requests[f"{_PATH}/reviews"] = _row(examples) | {"verdict": "accept", "note": _NOTE}
    examples.replies |= {
        "get /v1/reviews": queue,
        f"get {_PATH}/reviews": queue,
        f"post {_PATH}/reviews": case | Verdicts(answer, [verdict]).described(),
        f"get {_PATH}/agreement": {
            "model": examples.model,
            "cases": 1,
            "override_share": 0.0,
            "accept": no_cases | {"cases": 1, "model_wrong": 0},
            "override": no_cases | {"reviewer_right": 0, "neither": 0},
            "reject": no_cases | {"model_wrong": 0},
        },
    }


def _add_explanation(examples: "Examples", version: Version, held: Prediction) -> None:
    context = examples.requests[f"{_PATH}/versions/{{version}}/predict"].get("context", {})
    row = ExplainedRow.of(version, SignalChecks(version, None), 0, held, context)
    if held.decision in version.for_a_person:
        row.case = Verdicts().described()
    explained = Explanation.of(version, examples.id or "", _TIME, [row], matching=1)
    examples.replies[f"get {_PATH}/answers"] = explained


def _add_verdict_feeds(examples: "Examples", answer: Any, event: dict[str, Any]) -> None:
    """Shows the same verdict as the feed of verdicts gives it, and as the audit trail does."""
    verdict = _row(examples) | {
        "verdict": "accept",
        "value": answer,
        "reviewer": event["who"],
        "revision": 1,
        "halted": False,
    }
    in_feed = verdict | {"model": examples.model, "time": event["time"]}
    reading = {"number": 1, "action": "read-case"} | event | _version(examples) | _row(examples)
    in_trail = {"number": 2, "action": "verdict", "note": _NOTE}
    in_trail |= event | _version(examples) | verdict
    examples.replies |= {
        "get /v1/verdicts": {"verdicts": [in_feed], "next": 2, "more": False},
        "get /v1/audit": {"events": [reading | {"why": None}, in_trail], "next": None},
    }


def _add_outcomes_and_resets(examples: "Examples", answer: Any) -> None:
    examples.requests |= {
        f"{_PATH}/outcomes": {"outcomes": [_row(examples) | {"value": answer}]},
        f"{_PATH}/breaker/reset": {"why": _NOTE},
        f"{_PATH}/drift/reset": {"why": _NOTE},
    }
    examples.replies |= {
        f"post {_PATH}/outcomes": {"recorded": 1, "repeated": 0},
        f"post {_PATH}/breaker/reset": _version(examples) | {"was_tripped": False},
        f"post {_PATH}/drift/reset": _version(examples) | {"had_drifted": False},
    }


def _add_limits(examples: "Examples", report: dict[str, Any]) -> None:
    # It names no limit, so that trying the example changes none.
    examples.requests[f"{_PATH}/limits"] = {"why": _NOTE}
    examples.replies |= {f"get {_PATH}/limits": report, f"post {_PATH}/limits": report}


def _add_halts(examples: "Examples", event: dict[str, Any], overview: dict[str, Any]) -> None:
    """Shows a halt and its end, which take the place of the real ones in the overview."""
    # It is of rows that no caller sends, so that trying the example stops nothing.
    request = {"why": _NOTE, "where": {"example": examples.id}}
    halt = event | request | {"keys": ["example"]}
    halted: dict[str, Any] = {
        "model": examples.model,
        "halts": [halt | {"warning": None}],
        "warning": None,
    }
    resumed = {"number": 4, "action": "resume", "model": examples.model} | halt
    (model,) = overview["models"]
    model |= {"periods": model["periods"][-1:], "halts": [], "events": [resumed]}
    model["profit_curve"] = model["profit_curve"][-1:]
    examples.requests |= {f"{_PATH}/halt": request, f"{_PATH}/resume": request}
    examples.replies |= {
        f"post {_PATH}/halt": halted,
        f"post {_PATH}/resume": halted | {"halts": [], "was_halted": True},
        "get /v1/overview": overview,
    }
