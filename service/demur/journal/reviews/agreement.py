"""How often reviewers differ from the model and, where outcomes are in, who was right."""

from collections import Counter, defaultdict
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from demur.core.confinement import UNCONFINED, Confinement
from demur.heads.fields import Truth, in_order
from demur.journal import versions
from demur.journal.reviews import queue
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


def of_model(database: Database, model: str, site: Confinement = UNCONFINED) -> dict[str, Any]:
    """Sums up a model's latest resolved cases, each by the verdict that is in force."""
    with database.transaction() as connection:
        versions.keys_of(connection, model)  # which refuses an unknown one
        latest = queue.latest_resolved(connection, model, site, _LATEST)
        place = {"answer": latest.c.answer, "position": latest.c.position}
        columns = (
            sa.select(reviews.c.verdict).filter_by(**place),
            sa.select(outcomes.c.value).filter_by(**place),
            sa.select(answers.c.version_key).filter_by(key=latest.c.answer),
        )
        query = sa.select(*(column.scalar_subquery() for column in columns)).select_from(latest)
        rows = connection.execute(query).all()
        judged = {key for _, outcome, key in rows if outcome and key is not None}
        known = {key: versions.version_at(connection, key) for key in judged}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for stored, outcome, key in rows:
        verdicts = Verdicts.read(stored)
        tally = counts[verdicts.history[-1].verdict]
        tally["cases"] += 1
        if outcome and key in known:
            result = _who_was_right(known[key], verdicts, msgspec.json.decode(outcome))
            if result:
                tally.update(("judged", result))
    return {
        "model": model,
        "cases": len(rows),
        "override_share": counts["override"]["cases"] / len(rows) if rows else None,
        **{
            verdict: {name: counts[verdict][name] for name in ("cases", "judged", *results)}
            for verdict, results in _RESULTS.items()
        },
    }


def _who_was_right(version: Version, verdicts: Verdicts, truth: Truth) -> str | None:
    """Returns one of `_RESULTS`, or None where nothing says what an error is."""
    if verdicts.model_answer is None:
        return None  # the model gave no answer
    in_force = verdicts.history[-1]
    if in_force.verdict != "override":
        wrong = version.rule.wrong(verdicts.model_answer, truth)
        if wrong is None:
            return None
        return "model_wrong" if wrong else "model_right"
    model = _distances(verdicts.model_answer, truth)
    reviewer = _distances(in_force.value, truth)
    differ = model != reviewer
    if isinstance(verdicts.model_answer, dict) and differ.any():
        model, reviewer = model[differ], reviewer[differ]  # most findings are left as they were
    if (reviewer < model).all():
        return "reviewer_right"
    # An override may give the model's own answer, and then the model was as right as can be told.
    return "model_right" if (model < reviewer).all() or not model.any() else "neither"


def _distances(answer: Any, truth: Truth) -> Any:
    """Returns an answer's distance from each target whose truth is known."""
    if isinstance(truth, str):
        return np.array([answer != truth])
    apart = abs(np.array(truth, float) - in_order(answer))
    return apart[~np.isnan(apart)]
