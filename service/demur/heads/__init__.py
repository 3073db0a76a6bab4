"""The tasks: what members' outputs mean, and when an answer is wrong."""

from typing import Any

from demur.bundle.manifest import Manifest
from demur.heads.classification import Classification
from demur.heads.edge import Edge
from demur.heads.multi_label import MultiLabel
from demur.heads.operating_point import OperatingPoint
from demur.heads.regression import Regression
from demur.heads.task import Task

TASKS: tuple[type[Task[Any]], ...] = (Edge, Regression, OperatingPoint, Classification, MultiLabel)


def task_of(manifest: Manifest) -> Task[Any]:
    return next(task for task in TASKS if task.takes(manifest))(manifest)
