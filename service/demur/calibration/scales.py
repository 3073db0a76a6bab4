"""Fits the members' confidence or noise, and scores each row against that fit."""

from collections.abc import Sequence

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.calibration.draft import VersionDraft
from demur.calibration.sample import Sample
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.blocks import blocks
from demur.errors import CalibrationError
from demur.files.labelled import Labelled
from demur.heads.head import FittingRows
from demur.holdout.in_blocks import values_each

_FOLDS = 4
_FEWEST_ROWS = 100
_FEWEST_GROUPS = 10


def scaled(
    draft: VersionDraft,
    outputs: Array,
    scored: Sequence[Array],
    everything: Sample,
    subgroups: list[Sample],
    request: CalibrationRequest,
) -> tuple[VersionDraft, list[Floats]]:
    """Fits the draft's head to `outputs`, and gives the conformal scores of each of `scored`."""
    data = everything.data
    rows: Ints | slice = slice(None)  # which copies nothing
    if request.max_error:  # the rows that test it may fit nothing
        samples = subgroups or [everything]
        rows = np.concatenate([sample.places[sample.split[0]] for sample in samples])

    def fitted_to(chosen: Ints | slice) -> VersionDraft:
        return _fitted(draft, data.take(chosen), outputs[:, chosen], request)

    if not draft.predictor.head.overfits(request):
        whole = fitted_to(rows)
        return whole, [_scores(whole, data, answers, everything.places) for answers in scored]
    folds = _folds(everything, everything.places[rows])
    whole = fitted_to(np.concatenate(folds))
    scores = [_scores(whole, data, answers, everything.places) for answers in scored]
    for number, fold in enumerate(folds):
        without_fold = fitted_to(np.concatenate(folds[:number] + folds[number + 1 :]))
        for answers, of_answers in zip(scored, scores, strict=True):
            of_answers[fold] = _scores(without_fold, data, answers, fold)
    return whole, scores


def _fitted(
    draft: VersionDraft, data: Labelled, outputs: Array, request: CalibrationRequest
) -> VersionDraft:
    predictor, spans = draft.predictor, draft.manifest.input_schema.whole_numbers
    rows = FittingRows(
        outputs=predictor.heads(outputs),
        truth=data.truth,
        features=predictor.row_facts(data.inputs(predictor.input)).features,
        id_columns={
            column for span in spans if span.is_id for column in range(span.start, span.stop)
        },
    )
    return draft.changed(head_settings=predictor.head.fit(rows, request))


def _scores(draft: VersionDraft, data: Labelled, outputs: Array, chosen: Ints) -> Floats:
    predictor = draft.predictor
    scores = []
    for block in blocks(len(chosen), values_each(data, outputs)):
        places = chosen[block]
        batch = data.inputs(predictor.input, places)
        estimate = predictor.judge(batch, outputs[:, places]).estimate
        scores.append(predictor.head.conformal_scores(estimate, data.truth[places]))
    return np.concatenate(scores)


def _folds(everything: Sample, rows: Ints) -> list[Ints]:
    """Divides the rows into folds, each of whole groups or of one stretch of time."""
    turns = everything.turns()
    rows = rows[np.argsort(turns[rows])]
    distinct, places = np.unique(turns[rows], return_inverse=True)
    if len(rows) < _FEWEST_ROWS or len(distinct) < _FEWEST_GROUPS:
        raise CalibrationError(
            f"`fit_noise=True` needs {_FEWEST_ROWS} rows, from {_FEWEST_GROUPS} groups or times at "
            "least, and with `max_error=` twice as many. Give more rows."
        )
    return [rows[places * _FOLDS // len(distinct) == fold] for fold in range(_FOLDS)]
