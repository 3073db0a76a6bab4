"""Signs that it is the file, and not the model, that is at fault."""

from collections import Counter

import numpy as np
from scipy.optimize import linear_sum_assignment

from demur.bundle.manifest import Manifest
from demur.errors import listed, quoted
from demur.files.labelled import Labelled
from demur.offline.evaluation.quality import Estimate
from demur.pipeline.maths.decompose import Classification, Regression
from demur.pipeline.predictor import Assessment, Assessor

_FAR_BETTER = 0.15  # in accuracy
_MANY_NOVEL = 0.25  # where about 0.02 is usual
_FAR_OFF = 5  # the median error over the stated risk, where about 0.7 is usual


def swapped_classes(estimate: Estimate, data: Labelled, manifest: Manifest) -> str | None:
    if not isinstance(estimate, Classification) or not (classes := manifest.classes):
        return None
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (data.truth, estimate.mean.argmax(axis=1)), 1)
    given, meant = linear_sum_assignment(counts + np.eye(len(classes)) / 2, maximize=True)
    now, best, rows = counts.trace(), counts[given, meant].sum(), len(data)
    if best - now < max(_FAR_BETTER * rows, 3 * np.sqrt(rows * (len(classes) - 1))):
        return None
    moved = [(a, b) for a, b in zip(given, meant, strict=True) if a != b and counts[a].any()]
    names = range(len(classes)) if data.numbered else classes
    other = ", ".join(f"{quoted(names[a])} meant {quoted(classes[b])}" for a, b in moved[:6])
    return (
        f"The model gets {now / rows:.0%} of the labels in {data.name} right, and would get "
        f"{best / rows:.0%} if {other}. Write the classes' names in the file, and check the "
        "order of --classes at export."
    )


def strange_rows(seen: Assessment, data: Labelled, assessor: Assessor) -> str | None:
    schema = assessor.manifest.input_schema
    novel = seen.verdict.levels[:, -1] > 0
    if assessor.novelty and novel.mean() > _MANY_NOVEL:
        blamed = Counter(assessor.novelty.blame(schema.filled(seen.rows[novel])).tolist())
        features = [schema.column_name(column) for column, _ in blamed.most_common(3)]
        return (
            f"{novel.mean():.0%} of the rows of {data.name} are unlike the training rows, most of "
            f"all in {listed(features)}. Check the columns' units and scaling."
        )
    if isinstance(it := seen.estimate, Regression):
        far = (abs(data.truth - it.mean) > _FAR_OFF * it.risk) & (it.aleatoric > 0)
        if (far.mean(axis=0) > 0.5).any():
            return (
                f"Most answers in {data.name} lie over {_FAR_OFF} standard deviations from the "
                "model's. Check that its features and its target are in the units of training."
            )
    return None
