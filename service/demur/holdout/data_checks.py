"""Signs that labelled rows are no fair test of a bundle."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from demur.arrays import Bools, Floats
from demur.bundle.manifest import CALIBRATION_ROWS_FILE, TRAINING_ROWS_FILE
from demur.bundle.store import Bundle
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths.fingerprints import seen_share
from demur.errors import listed, quoted
from demur.files.labelled import Labelled
from demur.pipeline.predictor import Assessment, Predictor
from demur.signals.novelty import Novelty

_MANY_NOVEL = 0.25  # where about 0.02 is usual
_HEAVY_TAIL = 0.005  # the share past novelty's ceiling, with a tail as heavy as Cauchy's
_BEYOND_CHANCE = 0.001
_UNUSUAL = 2  # standard deviations, where half of a sound feature's values lie within 0.7
_FAR_OUT = 20  # standard deviations of the training rows. A crisis reaches ten.
_MOST_ROWS = 2000
_USES = {TRAINING_ROWS_FILE: "exported or trained", CALIBRATION_ROWS_FILE: "calibrated"}


def seen_rows(bundle: Bundle, data: Labelled, training_only: bool = False) -> Iterator[str]:
    """Warns if the bundle was trained or calibrated on some of these rows."""
    files = [TRAINING_ROWS_FILE] if training_only else list(_USES)
    for file in files:
        share = seen_share(data.identities, bundle.arrays(file)) if file in bundle.files else 0
        if share:
            yield (
                f"About {share:.0%} of {data.name} is rows that this bundle was {_USES[file]} "
                "with. They flatter it, and no coverage or promise follows from them. "
                "Use held-out rows, which in a journal are those `since=` a later date."
            )


def far_feature(predictor: Predictor, data: Labelled) -> str | None:
    """Says if a feature lies so far from the training rows that it must be in another unit.

    A calibration would take its size for usual, and then pass rows that it knows nothing of.
    """
    distances = _distances(predictor, data.rows[:: len(data) // _MOST_ROWS + 1])
    if distances is None:
        return None
    shares = np.mean(distances > _FAR_OUT, axis=0)
    if shares.max() <= _MANY_NOVEL:
        return None
    feature = predictor.input.feature_name(int(shares.argmax()))
    return (
        f"In {shares.max():.0%} of the rows of {data.name}, "
        f"{quoted(feature)} lies over {_FAR_OUT} standard "
        "deviations from the training rows. Give it in the unit of training. If it is right, the "
        "members know nothing of such rows, so train them on some."
    )


def strange_rows(predictor: Predictor, assessment: Assessment, name: str) -> str | None:
    """Warns if many rows are unlike the training rows, and says in what."""
    if "novelty" not in predictor.signals:
        return None
    levels = assessment.gate_result.levels[:, predictor.gate.spans["novelty"]]
    novel = np.asarray(levels.any(axis=1))
    if novel.mean() <= _MANY_NOVEL:
        return None
    commonest = _most_blamed(predictor, assessment, novel)
    unseen = bool(np.isinf(assessment.signals["novelty"][novel, 0]).mean() > 0.5)
    return predictor.input.warn_of_strange_rows(name, float(novel.mean()), commonest, unseen)


def slipped_feature(predictor: Predictor, assessment: Assessment, data: Labelled) -> str | None:
    """Says if a group of rows is far from the training rows in the way of a wrong unit.

    That is in one feature alone, or absurdly far. A real upheaval moves several features at once.
    """
    far = _group_past_ceiling(predictor, assessment)
    if far is None:
        return None
    distances = _distances(predictor, data.rows[np.flatnonzero(far)[:_MOST_ROWS]])
    if distances is None:
        return None
    typical = np.median(distances, axis=0)
    if np.count_nonzero(typical > _UNUSUAL) != 1 and typical.max() <= _FAR_OUT:
        return None
    feature = predictor.input.feature_name(int(typical.argmax()))
    return (
        f"In at least {far.sum():,} of the {len(data):,} rows of {data.name}, {quoted(feature)} "
        f"lies far from the training rows, typically by {typical.max():.0f} standard deviations, "
        "as it does in another unit. They would spoil the other rows' answers. Correct them or "
        "leave them out, which in a journal takes `since=` or `until=`. If they are right, train "
        "on rows like them."
    )


def rows_past_ceiling(predictor: Predictor, assessment: Assessment, name: str) -> str | None:
    """Warns if a group of rows lies where no fitted gate lets them trade."""
    far = _group_past_ceiling(predictor, assessment)
    if far is None:
        return None
    return (
        f"{far.mean():.0%} of the rows of {name} lie far beyond the training rows, mostly in "
        f"{_most_blamed(predictor, assessment, far)}. They loosen the gate, and help to set every "
        "row's probabilities or intervals. If they are faulty, calibrate without them. If they are "
        "right, train on rows like them."
    )


def _distances(predictor: Predictor, rows: Floats) -> Floats | None:
    """Gives each value's standard deviations from the training rows, if callers pick its unit."""
    novelty = predictor.signals.get("novelty")
    deviations = novelty.flat_deviations(rows) if isinstance(novelty, Novelty) else None
    if deviations is None:
        return None
    # An unknown category is infinitely far, and abstains whatever the thresholds are.
    return np.where(np.isfinite(deviations), abs(deviations), 0)


def _group_past_ceiling(predictor: Predictor, assessment: Assessment) -> Bools | None:
    """Marks the rows beyond novelty's ceiling, if there are more than a heavy tail would give."""
    novelty = predictor.signals.get("novelty")
    if not isinstance(novelty, Novelty):
        return None
    values = assessment.signals["novelty"][:, 0]
    far = np.isfinite(values) & (values > novelty.ceiling)
    chance = scipy.special.bdtrc(far.sum() - 1, len(far), _HEAVY_TAIL)
    return far if chance < _BEYOND_CHANCE else None


def _most_blamed(predictor: Predictor, assessment: Assessment, novel: Bools) -> str:
    values = assessment.signals["novelty"][novel, 0]
    blamed = Counter(
        predictor.signals["novelty"].blame(assessment.batch, np.flatnonzero(novel), values)
    )
    return listed([feature for feature, _ in blamed.most_common(3)])
