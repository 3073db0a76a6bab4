"""What a reviewer needs beyond the answer itself."""

from typing import Any

import numpy as np

from demur.core.answer_view import AnswerText
from demur.core.batch import Batch
from demur.core.records import Subgroup
from demur.core.replies import ACTED_ON, STUDENT, Reason
from demur.heads.head import Members
from demur.inputs.kind import Cells
from demur.inputs.sequence_cell import series_view
from demur.journal.reviews.cases import Case
from demur.pipeline.ensemble import Ensemble
from demur.signals import SIGNALS
from demur.signals.novelty import Novelty
from demur.signals.signal import HeldRow

_UNUSUAL_DEVIATIONS = 2.0
_MOST_UNUSUAL = 8
_BY_STUDENT = "The model's student gave this answer. Any chart shows what its members say."
_HELD_ON_RETRY = (
    "The gate let this row through, but a halt or a stop held it back when the caller asked again. "
    "The caller may never have got the first answer."
)


def stored(case: Case) -> dict[str, Any]:
    """Returns the details of a case that the journal alone can give."""
    version, manifest = case.version, case.version.manifest
    subgroup = _subgroup_of(case)
    return {
        "inputs": version.input.cells_for_reviewer(case.cells),
        "picture": version.input.picture_cell,
        "text": version.input.text_cell,
        "series": series_view(
            manifest.input_schema, version.input.named_cells(case.cells), case.prediction.reasons
        ),
        "classes": manifest.classes,
        "targets": manifest.targets,
        **{"positive": None, "cuts": None, **version.rule.described(subgroup)},
        "by": manifest.by,
        "subgroup": subgroup.name if subgroup else None,
        "words": manifest.words,
        "members": case.prediction.members or None,
        "unusual": None,
        "warning": _HELD_ON_RETRY if case.prediction.decision in ACTED_ON else None,
    }


def _subgroup_of(case: Case) -> Subgroup | None:
    (number,) = case.version.subgroups.of([case.context], 1)
    return case.version.manifest.subgroups[number - 1] if number else None


def in_words(case: Case, members: Members) -> dict[str, Any]:
    """Returns what the head and the rule have to tell a reviewer, which the page only draws."""
    head, prediction = case.version.head, case.prediction
    view = None
    if prediction.mean is not None:
        view = head.answer_view(prediction, members)
        notes = map(AnswerText, case.version.rule.answer_notes(prediction))
        view.paragraphs = [*view.paragraphs, *notes]
        if prediction.answered_by == STUDENT:  # which only a stop can have sent to a person
            view.paragraphs.append(AnswerText(_BY_STUDENT))
    return {
        "answer": view,
        "override": head.override_form(prediction),
        "explanations": [_explanation(case, reason, members) for reason in prediction.reasons],
    }


def _explanation(case: Case, reason: Reason, members: Members) -> str | None:
    """Asks whichever kind gave a reason what it means. The page knows the rest."""
    version = case.version
    explanation = version.explain(reason, _subgroup_of(case))
    if explanation is None and reason.code in SIGNALS:
        row = HeldRow(case.prediction, members, head=version.head, kind=version.input)
        return SIGNALS[reason.code].explain(reason, row)
    return explanation


def worked_out(ensemble: Ensemble, cells: Cells) -> dict[str, Any]:
    """Runs a case's row again, for each member's view of it and for its unusual features."""
    if not cells:  # a bad row's values aren't stored
        return {}
    batch = ensemble.input.from_cells([cells])
    (prediction,) = ensemble.without_student().predict(batch, detail=True).predictions
    return {"members": prediction.members, "unusual": _unusual(ensemble, batch, cells)}


def _unusual(ensemble: Ensemble, batch: Batch, cells: Cells) -> list[dict[str, Any]] | None:
    """Lists the features far from the training rows, furthest first. None if those are unknown."""
    novelty = ensemble.signals.get("novelty")
    if not (isinstance(novelty, Novelty) and novelty.reference):
        return None
    table = ensemble.input.parts[0]
    reference, schema = novelty.reference, table.schema
    deviations = reference.deviations(table.features(batch))[0]
    far = np.argsort(-abs(deviations), kind="stable")[:_MOST_UNUSUAL].tolist()
    by_feature: dict[str, dict[str, Any]] = {}
    for column in far:
        if abs(deviations[column]) < _UNUSUAL_DEVIATIONS:
            break
        # After the features come the flags of their gaps, each of which stands for its feature.
        is_flag = column >= schema.width
        feature = schema.imputed_columns[column - schema.width] if is_flag else column
        is_number = not is_flag and column not in reference.id_columns
        unusual = {
            "feature": schema.column_name(feature),
            "value": cells[feature],
            "typical": float(reference.centre[column]) if is_number else None,
            "deviations": float(deviations[column]),  # null for a category that training never saw
        }
        by_feature.setdefault(schema.column_name(feature), unusual)
    return list(by_feature.values())
