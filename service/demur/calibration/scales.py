"""Fits the members' confidence or noise, and scores each row against that fit."""

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.calibration.draft import Draft
from demur.calibration.request import Request
from demur.calibration.sample import Sample
from demur.errors import CalibrationError
from demur.offline.blocks import blocks, values_each

_FOLDS, _FEWEST_ROWS, _FEWEST_GROUPS = 4, 100, 10


def scaled(
    draft: Draft, outputs: Array, everything: Sample, parts: list[Sample], request: Request
) -> tuple[Draft, Floats]:
    """With each row's conformal score."""
    data = everything.data
    rows: Ints | slice = slice(None)  # which copies nothing
    if request.max_error:  # the rows that test it may fit nothing
        rows = np.concatenate([it.places[it.split[0]] for it in parts or [everything]])

    def fitted_to(chosen: Ints | slice) -> Draft:
        heads = draft.predictor.heads(outputs[:, chosen])
        return draft.changed(**draft.scoring.fit(heads, data.take(chosen), request))

    def scores(own: Draft, chosen: Ints) -> Floats:
        def of_block(block: slice) -> Floats:
            places, predictor = chosen[block], own.predictor
            estimate = predictor.judge(data.rows[places], outputs[:, places]).estimate
            return predictor.task.conformal_scores(estimate, data.truth[places])

        return np.concatenate([*map(of_block, blocks(len(chosen), values_each(data, outputs)))])

    folds = _folds(everything, everything.places[rows]) if request.fit_noise else []
    whole = fitted_to(np.concatenate(folds) if folds else rows)
    found = scores(whole, everything.places)
    # Curves flatter the rows that they were fitted to, so each is scored by a fit without it.
    for at, fold in enumerate(folds):
        found[fold] = scores(fitted_to(np.concatenate(folds[:at] + folds[at + 1 :])), fold)
    return whole, found


def _folds(everything: Sample, rows: Ints) -> list[Ints]:
    """Each is whole groups, or one stretch of time."""
    rows = rows[np.argsort((turns := everything.dependence.turns(everything.data))[rows])]
    distinct, places = np.unique(turns[rows], return_inverse=True)
    if len(rows) < _FEWEST_ROWS or len(distinct) < _FEWEST_GROUPS:
        raise CalibrationError(
            f"--fit-noise needs {_FEWEST_ROWS} rows, from {_FEWEST_GROUPS} groups or times at "
            "least, and with --max-error twice as many. Give more rows."
        )
    return [rows[places * _FOLDS // len(distinct) == fold] for fold in range(_FOLDS)]
