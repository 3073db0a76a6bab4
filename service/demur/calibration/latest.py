"""Whether the latest rows still do what all the rows together seem to. An edge can die."""

from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.bundle.words import Words
from demur.core.replies import REDUCE, TRADE
from demur.errors import UnprovenError, quoted
from demur.files.labelled import Labelled
from demur.heads.edge import full_positions, net
from demur.offline.independence.overlap import overlap_of, totals_by_time
from demur.pipeline.predictor import Assessment, Predictor

_STRETCHES = (0.025, 0.05, 0.1, 0.2, 0.35)  # of the times
_FEWEST_TIMES = 10  # independent ones
# In standard errors: worse than before, allowing for all the stretches; and over a promise's limit.
_SURE, _SURELY_OVER = 3.0, 1.645


def require_kept_lately(predictor: Predictor, found: Assessment, data: Labelled, gap: int) -> None:
    """Refuses the manifest's promise, if it has one that the latest rows break."""
    manifest, promise = predictor.manifest, predictor.manifest.promise
    if data.times is None or promise is None:
        return
    wrong = predictor.task.errors(found.estimate, data.truth, promise.tolerance)
    assert wrong is not None
    for bound in manifest.bounds:
        acted = found.verdict.decisions <= (REDUCE if bound.counts_reduce else TRADE)
        trials, what = acted, Words(manifest.words).trades
        if bound.of_class is not None:
            trials = data.truth == predictor.task.classes.index(bound.of_class)
            what = f"rows of {quoted(bound.of_class)}"
        errors = trials & acted & wrong
        start = _start_of_harm(data.times, errors - bound.limit * trials, gap, _SURELY_OVER)
        if start is not None:
            latest = data.times >= start
            raise UnprovenError(
                "The latest rows break the promise",
                f"In the last {latest.sum():,} rows, "
                f"{errors[latest].sum() / trials[latest].sum():.1%} of the {what} are errors, "
                f"against the limit of {bound.limit:.1%}. That is worse than before, beyond "
                "chance. Train the model again, on rows that include the change.",
            )


def losing_lately(found: Assessment, data: Labelled, gap: int) -> str | None:
    """For a model with an edge, says how its latest positions lose, if they do."""
    estimate: Any = found.estimate
    if data.times is None:
        return None
    profits = net(full_positions(estimate), data.truth[:, 0], estimate.costs[:, 0])
    if (start := _start_of_harm(data.times, -profits, gap)) is None:
        return None
    return (
        f"In the latest {(data.times >= start).sum():,} rows, its positions lose after costs. That "
        "is worse than before, beyond chance. Train the model again, on rows that include the "
        "change."
    )


def _start_of_harm(times: Floats, harm: Floats, gap: int, margin: float = 0.0) -> float | None:
    """The start of a last stretch whose harm is above 0 by `margin`, and surely above the rest."""
    totals, strongest, start = totals_by_time(times, harm), _SURE, None
    distinct = np.unique(times)
    for share in _STRETCHES:
        length = round(share * len(totals))
        earlier, latest = np.split(totals, [len(totals) - length])
        if length < _FEWEST_TIMES or latest.sum() <= 0:
            continue
        # Measured on the earlier times alone, or a change would pass for dependence.
        before = times < distinct[-length]
        overlap = max(gap + 1, overlap_of(times[before], harm[before]))
        is_harmful = latest.mean() > margin * np.sqrt(overlap * latest.var() / length)
        if length < _FEWEST_TIMES * overlap or not is_harmful:
            continue
        variance = max(latest.var(), earlier.var()) / length + earlier.var() / len(earlier)
        strength = (latest.mean() - earlier.mean()) / max(np.sqrt(overlap * variance), 1e-12)
        if strength > strongest:
            strongest, start = strength, float(distinct[-length])
    return start
