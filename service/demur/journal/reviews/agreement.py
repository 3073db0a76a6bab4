"""How often reviewers differ from the model and, where outcomes are in, who was right."""

from collections import Counter, defaultdict
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from demur.heads.task import Truth, in_order
from demur.journal import versions
from demur.journal.reviews.cases import Verdicts
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, outcomes, reviews
from demur.journal.versions import Version

_LATEST = 5000
_RESULTS = {
    "accept": ("model_right", "model_wrong"),
    "override": ("reviewer_right", "model_right", "neither"),
    "reject": ("model_right", "model_wrong"),
}


def of_model(database: Database, model: str) -> dict[str, Any]:
    """Over its latest resolved cases, each by the verdict that is in force."""
    latest = (
        sa.select(*reviews.c["answer", "position", "verdict"])
        .where(reviews.c.model == model, reviews.c.resolved_at.is_not(None))
        .order_by(reviews.c.answer.desc(), reviews.c.position.desc())
        .limit(_LATEST)
        .subquery()
    )
    truth = sa.select(outcomes.c.value).filter_by(
        answer=latest.c.answer, position=latest.c.position
    )
    version = sa.select(answers.c.version_key).filter_by(key=latest.c.answer)
    query = sa.select(latest.c.verdict, truth.scalar_subquery(), version.scalar_subquery())
    with database.transaction() as connection:
        versions.keys_of(connection, model)  # which refuses an unknown one
        rows = connection.execute(query).all()
        judged = {key for _, outcome, key in rows if outcome and key is not None}
        known = {key: versions.version_at(connection, key) for key in judged}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for stored, outcome, key in rows:
        it = Verdicts.read(stored)
        own = counts[it.history[-1].verdict]
        own["cases"] += 1
        if (
            outcome
            and key in known
            and (result := _result(known[key], it, msgspec.json.decode(outcome)))
        ):
            own.update(("judged", result))
    return {
        "model": model,
        "cases": len(rows),
        "override_share": counts["override"]["cases"] / len(rows) if rows else None,
        **{
            verdict: {name: counts[verdict][name] for name in ("cases", "judged", *results)}
            for verdict, results in _RESULTS.items()
        },
    }


def _result(version: Version, it: Verdicts, truth: Truth) -> str | None:
    """None where nothing says what an error is."""
    last, promise = it.history[-1], version.manifest.promise
    if it.said is None:
        return None  # the model gave no answer
    if last.verdict != "override":
        wrong = version.task.wrong(it.said, truth, promise.tolerance if promise else None)
        return None if wrong is None else "model_wrong" if wrong else "model_right"
    model, reviewer = _distances(it.said, truth), _distances(last.value, truth)
    if isinstance(it.said, dict) and (differ := model != reviewer).any():
        model, reviewer = model[differ], reviewer[differ]  # most findings are left as they were
    if (reviewer < model).all():
        return "reviewer_right"
    # An override may give the model's own answer, and then the model was as right as can be told.
    return "model_right" if (model < reviewer).all() or not model.any() else "neither"


def _distances(answer: Any, truth: Truth) -> Any:
    """From each target that is known."""
    if isinstance(truth, str):
        return np.array([answer != truth])
    apart = abs(np.array(truth, float) - in_order(answer))
    return apart[~np.isnan(apart)]
