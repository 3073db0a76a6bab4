"""Records a verdict or its amendment, and tells callers of new ones."""

import time
from typing import Annotated, Any, Literal

import msgspec

from demur.core.confinement import UNCONFINED, Confinement
from demur.errors import ConflictError, RequestError, quoted
from demur.journal import answers, audit, audit_search, halts, versions
from demur.journal.audit import Action, Event
from demur.journal.audit_search import EventSearch
from demur.journal.reviews import cases
from demur.journal.reviews.cases import Case, Verdict
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import case_terms, reviews
from demur.people import MAX_NAME_LENGTH, MAX_NOTE_LENGTH, Person, check_amendment, checked_why

_FOR_CALLERS = ("id", "row", "model", "verdict", "value", "reviewer", "time", "revision", "halted")

_Text = Annotated[str, msgspec.Meta(max_length=MAX_NOTE_LENGTH)]


class Resolution(msgspec.Struct, forbid_unknown_fields=True):
    """A verdict, or the amendment of one, as a reviewer sends it."""

    id: str
    verdict: Literal["accept", "override", "reject"]
    row: int | None = None
    value: Any = None  # the reviewer's own answer, with `override`
    note: _Text = ""
    reviewer: Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] = ""
    amend: bool = False
    why: _Text = ""
    revision: int | None = None  # of the case that the reviewer saw


def resolve(
    database: Database,
    model: str,
    given: Resolution,
    person: Person,
    site: Confinement = UNCONFINED,
) -> Case:
    """Records a verdict on a case, or amends the one in force, and returns the case."""
    why = checked_why(given.why, needed=False)
    check_amendment(given.amend, why)
    case = cases.find(database, model, given.id, given.row, site)
    model_answer = getattr(case.prediction, case.version.head.answer)
    new = Verdict(
        verdict=given.verdict,
        value=_value(case, given, model_answer),
        note=given.note,
        reviewer=person.name if person.is_verified else given.reviewer,
        via=person.via,
        time=time.time(),
        why=why,
    )
    place = {"answer": case.answer, "position": case.position}
    with database.transaction() as connection:
        versions.lock(connection, case.version.key)
        verdicts = cases.verdicts_at(connection, case.answer, case.position)
        if verdicts is None:
            raise answers.removed(given.id, case.position)
        case.verdicts = verdicts
        if (given.amend or person.is_verified) and _is_retry(verdicts.history, new):
            return case
        _require_turn(verdicts.history, given)
        verdicts.model_answer = model_answer
        verdicts.history.append(new)
        stored = {"resolved_at": verdicts.history[0].time, "verdict": msgspec.json.encode(verdicts)}
        connection.execute(reviews.update().filter_by(**place).values(stored))
        if not given.amend:
            connection.execute(case_terms.update().filter_by(**place).values(resolved=True))
            versions.lock(connection, case.version.key, reviews_open=-1)
        standing = halts.standing(connection, model)
        halted = bool(halts.rows_under(standing, case.version, [case.context], 1))
        audit.append(database, connection, [_event(case, person, halted)])
    return case


def since(
    database: Database,
    model: str | None,
    after: int,
    limit: int,
    confinement: Confinement = UNCONFINED,
) -> dict[str, Any]:
    """Returns a page of verdicts and amendments, in the order in which they were recorded."""
    actions = Action.VERDICT, Action.AMEND_VERDICT
    search = EventSearch(model, limit, actions, after=after, confinement=confinement)
    page = audit_search.page(database, search)
    events = page["events"]
    return {
        "verdicts": [
            {name: event[name] for name in _FOR_CALLERS}
            for event in events
            if not event["redacted"]
        ],
        "next": events[-1]["number"] if events else after,
        "more": page["next"] is not None,
    }


def _is_retry(history: list[Verdict], new: Verdict) -> bool:
    return bool(history) and msgspec.structs.replace(history[-1], time=new.time) == new


def _require_turn(history: list[Verdict], given: Resolution) -> None:
    """Refuses a second verdict, and an amendment of any verdict but the one in force."""
    if not history:
        if given.amend:
            raise ConflictError("This case is open, so there is no verdict to amend.")
    elif not given.amend or given.revision not in (None, len(history)):
        last = history[-1]
        done = "amended" if len(history) > 1 else "resolved"
        by = f" by {quoted(last.reviewer)}" if last.reviewer else ""
        advice = "" if given.amend else ' To change it, add "amend": true and a "why".'
        raise ConflictError(
            f"This case was already {done}{by}, with the verdict {last.verdict}.{advice}"
        )


def _value(case: Case, given: Resolution, model_answer: Any) -> Any:
    """Returns the answer that the calling system may act on."""
    if given.verdict == "override":
        if given.value is None:
            raise RequestError("An override needs a value: the reviewer's own answer.")
        head = case.version.head
        return head.as_answer(head.read_outcome(given.value, whole=True))
    if given.value is not None:
        raise RequestError("Only an override takes a value.")
    if given.verdict == "accept" and model_answer is None:
        raise RequestError("The model gave no answer for this row. Override it, or reject it.")
    return None if given.verdict == "reject" else model_answer


def _event(case: Case, person: Person, halted: bool) -> Event:
    *earlier, latest = case.verdicts.history
    return Event(
        person=person,
        action=Action.AMEND_VERDICT if earlier else Action.VERDICT,
        model=case.version.model,
        facts={
            "version": case.version.version,
            "row": case.position,
            "verdict": latest.verdict,
            "revision": len(earlier) + 1,
            "halted": halted,
        },
        remark={
            "id": case.id,
            "value": latest.value,
            "reviewer": latest.reviewer,
            "note": latest.note,
            "why": latest.why or latest.note,
        },
        place=(case.answer, case.position),
    )
