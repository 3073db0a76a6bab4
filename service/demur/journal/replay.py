"""Runs a stored request through a bundle again, and lists what came out differently."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from demur.bundle import repository
from demur.core.batch import Batch
from demur.core.context import Context
from demur.core.replies import (
    BREAKER,
    DRAWDOWN,
    HALTED,
    NEEDS_EDGE,
    POSITION_LIMIT,
    SILENT,
    STALE,
    Prediction,
)
from demur.core.results import Stopped
from demur.engine.choices import ON_CPU
from demur.errors import BundleError, DataError
from demur.journal import answers, contexts, stored_answers, stored_forms, versions
from demur.journal.contexts import Place
from demur.journal.storage.database import Database
from demur.journal.stored_answers import StoredAnswer
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.pipeline.ensemble import Ensemble

# Members compute in float32, and the order of their sums depends on the batch and the device.
_RELATIVE = 1e-4
_OF_A_DEVIATION = 1e-4


def replay(database: Database, path: Path, id: str) -> dict[str, Any]:
    """Replays one answer. `path` is a version, or a model to stand for the one that answered."""
    newest = repository.highest(path)
    model = repository.identity(newest)[0]
    with database.transaction() as connection:
        versions.keys_of(connection, model)  # which refuses an unknown one
        with stored_answers.with_id(connection, model, id) as answer:
            row_contexts = contexts.of_answers(connection, [answer.key])
            version = versions.version_at(connection, answer.version_key)
    directory = newest if newest == path else path / version.version
    if not directory.is_dir():
        raise BundleError(f"Version {version.version} gave this answer, and {directory} is gone.")
    ensemble = Ensemble(directory, ON_CPU)
    return {
        "id": id,
        "time": timestamp(answer.time),
        "version": version.version,
        "rows": len(StoredReply(answer.reply).remaining()),
        "replayed_with": str(directory),
        "same_bundle": version.is_of(ensemble),
        "differences": _differences(answer, row_contexts, version, ensemble),
    }


def _differences(
    answer: StoredAnswer,
    row_contexts: Mapping[Place, Context],
    version: Version,
    ensemble: Ensemble,
) -> list[dict[str, Any]]:
    stored = dict(StoredReply(answer.reply).predictions())
    batch = _batch_of(answer, stored, version, ensemble)
    batch.contexts = [row_contexts.get((answer.key, row), {}) for row in stored]
    replayed = _answered_as_then(answer, list(stored.values()), batch, ensemble)
    differences = []
    for (row, before), after in zip(stored.items(), replayed, strict=True):
        unequal = _unequal(
            "", msgspec.to_builtins(before), msgspec.to_builtins(after), _least_variance(before)
        )
        for field, then, now in unequal:
            differences.append({"row": row, "field": field, "stored": then, "replayed": now})
    return differences


def _batch_of(
    answer: StoredAnswer, stored: Mapping[int, Prediction], version: Version, ensemble: Ensemble
) -> Batch:
    """Reads the rows that remain, with their features in the order that `ensemble` takes."""
    inputs = StoredInputs(answer.inputs)
    rows = [version.input.named_cells(inputs.cells(row)) for row in stored]
    names = ensemble.input.cell_types
    if any(row and row.keys() != set(names) for row in rows):
        raise DataError(f"{ensemble.directory} takes other features than this answer was given.")
    batch = ensemble.input.from_cells([list(map(row.get, names)) for row in rows])
    # A bad row's values aren't stored, so it can only abstain again.
    faults = {
        place: prediction.reasons[-1].feature or None
        for place, prediction in enumerate(stored.values())
        if not rows[place]
    }
    batch.faults = (batch.faults or {}) | faults or None
    return batch


def _answered_as_then(
    answer: StoredAnswer, stored: Sequence[Prediction], batch: Batch, ensemble: Ensemble
) -> list[Prediction]:
    """Answers the rows again, under the stops and the adaptive width that stood at the time."""

    def rows_with(code: str) -> list[int]:
        return [row for row, prediction in enumerate(stored) if prediction.has_reason(code)]

    reasons = (reason for prediction in stored for reason in prediction.reasons)
    limits = (reason.threshold for reason in reasons if reason.code == POSITION_LIMIT)
    stopped = Stopped(
        stale=rows_with(STALE),
        breaker=range(len(stored)) if answer.tripped else rows_with(BREAKER),
        halted=rows_with(HALTED),
        by_limits=[code for code in (DRAWDOWN, NEEDS_EDGE) if rows_with(code)],
        silent=bool(rows_with(SILENT)),
        largest_position=next(limits, None),
    )
    had_detail = any(prediction.signals for prediction in stored)
    again = ensemble.predict(batch, detail=had_detail, with_gate_decisions=True)
    again = answers.with_widening(again.held_back(stopped), answer.widening)
    # Through JSON, as the stored ones are read.
    return stored_forms.decode_reply(again.as_json()).predictions


def _least_variance(prediction: Prediction) -> float:
    variance = prediction.total_variance or 0.0
    if isinstance(variance, dict):
        return min(variance.values())
    return min(variance) if isinstance(variance, list) else variance


def _unequal(path: str, before: Any, after: Any, variance: float) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        # A later release may measure a signal more, which changes no answer until it is gated.
        for key in before if path == "signals" else before | after:
            inner = f"{path}.{key}" if path else key
            yield from _unequal(inner, before.get(key), after.get(key), variance)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _unequal(f"{path}[{index}]", *pair, variance)
    elif isinstance(before, float) and isinstance(after, float):
        scale = variance if "variance" in path else math.sqrt(variance)
        if not math.isclose(before, after, rel_tol=_RELATIVE, abs_tol=_OF_A_DEVIATION * scale):
            yield path, before, after
    elif before != after:
        yield path, before, after
