"""A prediction as a row of a table."""

from typing import Any

from demur.pipeline.replies import Prediction, Reason
from demur.pipeline.signals import SIGNALS
from demur.pipeline.tasks.task import Task


def kinds(task: Task[Any]) -> dict[str, type]:
    """Of each column, but those of detail."""
    texts = [name for name, field in task.fields.items() if field.kind is not float]
    own = {name: str if name in texts else float for name in task.columns}
    return own | {"decision": str, "size": float, "reasons": str}


def header(task: Task[Any], detail: bool) -> list[str]:
    signals = (column for name in SIGNALS for column in _signal_columns(task, name))
    return [*task.columns, "decision", "size", "reasons", *(signals if detail else ())]


def cells(task: Task[Any], it: Prediction, detail: bool) -> list[Any]:
    row = _blank(task) if it.mean is None else task.cells(it)
    row += [it.decision, it.size, "; ".join(map(_reason, it.reasons))]
    for name, value in it.signals.items() if detail and it.signals else ():
        row += value if isinstance(value, list) else [value] * len(_signal_columns(task, name))
    return row


def _blank(task: Task[Any]) -> list[Any]:
    return ["" if kinds(task)[name] is str else None for name in task.columns]


def _signal_columns(task: Task[Any], name: str) -> list[str]:
    return task.by_target(name) if SIGNALS[name].of_outputs else [name]


def _reason(reason: Reason) -> str:
    named = reason.feature or reason.target
    return f"{reason.code} ({named})" if named else reason.code
