"""The tasks: what members' outputs mean, and when an answer is wrong."""

from typing import Any

from demur.bundle.manifest import Manifest
from demur.pipeline.tasks.classification import Classification
from demur.pipeline.tasks.edge import Edge
from demur.pipeline.tasks.multi_label import MultiLabel
from demur.pipeline.tasks.operating_point import OperatingPoint
from demur.pipeline.tasks.regression import Regression
from demur.pipeline.tasks.task import Task

TASKS: tuple[type[Task[Any]], ...] = (Edge, Regression, OperatingPoint, Classification, MultiLabel)


def task_of(manifest: Manifest) -> Task[Any]:
    return next(task for task in TASKS if task.takes(manifest))(manifest)
