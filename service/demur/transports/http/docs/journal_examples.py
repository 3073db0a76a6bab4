"""Examples for the journal's routes, about a case of their own: real ones hold users' rows."""

from typing import TYPE_CHECKING, Any

from demur.core.replies import Prediction
from demur.journal.feedback import status
from demur.journal.reviews.cases import Verdict, Verdicts
from demur.journal.times import timestamp
from demur.server.access import Caller
from demur.server.served import Served

if TYPE_CHECKING:
    from demur.transports.http.docs.examples import Examples

_TIME, _NOTE = 1_893_488_400, "An example from /docs."
_PATH = "/v1/models/{name}"


async def add(found: "Examples", served: Served, held: Prediction, caller: Caller) -> None:
    assert served.journal
    journal, time, person = served.journal, timestamp(_TIME), caller.person
    answer, own = getattr(held, served.ensemble.task.answer), {"id": found.id, "row": 0}
    version: dict[str, Any] = {"model": found.model, "version": found.version}
    case: dict[str, Any] = own | version | {"time": time, "context": {}, "prediction": held}
    listed = {"reviews": [case | Verdicts().described()], "open": 1, "next": None}
    verdict = Verdict("accept", answer, _NOTE, person.name, person.via, _TIME, "")
    said = {"verdict": "accept", "value": answer, "reviewer": person.name, "revision": 1}
    said |= {"halted": False}
    event = {"time": time, "who": person.name, "via": person.via, "why": _NOTE, "redacted": False}
    # Of rows that no caller sends, so that trying the example stops nothing.
    halt = {"why": _NOTE, "where": {"example": found.id}}
    halted: dict[str, Any] = {
        "model": found.model,
        "halts": [event | halt | {"keys": ["example"], "warning": None}],
        "warning": None,
    }
    found.requests |= {
        f"{_PATH}/reviews": own | {"verdict": "accept", "note": _NOTE},
        f"{_PATH}/outcomes": {"outcomes": [own | {"value": answer}]},
        **{f"{_PATH}/{it}": halt for it in ("halt", "resume")},
        **{f"{_PATH}/{it}/reset": {"why": _NOTE} for it in ("breaker", "drift")},
    }
    overview = await journal.recorder.run(status.overview, [journal.version], 1)
    (model,) = overview["models"]
    resumed = {"number": 3, "action": "resume", "model": found.model} | event | halt
    resumed |= {"keys": ["example"]}
    model |= {"periods": model["periods"][-1:], "halts": [], "events": [resumed]}
    judged = {"cases": 0, "judged": 0, "model_right": 0}
    recorded = {"number": 1, "action": "verdict", "note": _NOTE} | event | version | own | said
    found.replies |= {
        "get /v1/reviews": listed,
        f"get {_PATH}/reviews": listed,
        f"post {_PATH}/reviews": case | Verdicts(answer, [verdict]).described(),
        "get /v1/verdicts": {
            "verdicts": [own | said | {"model": found.model, "time": time}],
            "next": 1,
            "more": False,
        },
        f"get {_PATH}/agreement": {
            "model": found.model,
            "cases": 1,
            "override_share": 0.0,
            "accept": judged | {"cases": 1, "model_wrong": 0},
            "override": judged | {"reviewer_right": 0, "neither": 0},
            "reject": judged | {"model_wrong": 0},
        },
        f"post {_PATH}/outcomes": {"recorded": 1, "repeated": 0},
        f"post {_PATH}/halt": halted,
        f"post {_PATH}/resume": halted | {"halts": [], "was_halted": True},
        f"post {_PATH}/breaker/reset": version | {"was_tripped": False},
        f"post {_PATH}/drift/reset": version | {"had_drifted": False},
        "get /v1/overview": overview,
        "get /v1/audit": {"events": [recorded], "next": None},
    }
