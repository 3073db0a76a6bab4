"""How each task is fitted and scored. Serving needs none of it, nor the scipy that it imports."""

from typing import Any

from demur.heads.task import Task
from demur.offline.tasks.classification import ClassificationScoring
from demur.offline.tasks.multi_label import MultiLabelScoring
from demur.offline.tasks.regression import RegressionScoring
from demur.offline.tasks.scoring import Scoring

_SCORINGS: dict[str, type[Scoring]] = {
    "regression": RegressionScoring,
    "classification": ClassificationScoring,
    "multi-label": MultiLabelScoring,
}


def scoring_of(task: Task[Any]) -> Scoring:
    return _SCORINGS[task.name](task)
