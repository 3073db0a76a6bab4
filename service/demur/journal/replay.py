"""Runs a stored request through a bundle again, and lists what came out differently."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from demur.bundle import repository
from demur.core.context import Context
from demur.core.replies import BREAKER, HALTED, STALE
from demur.engine.choices import ON_CPU
from demur.errors import BundleError, DataError
from demur.heads.task import in_order
from demur.journal import answers, contexts, stored_answers, versions
from demur.journal.contexts import Place
from demur.journal.feedback.widening import widen
from demur.journal.storage.database import Database
from demur.journal.stored_answers import StoredAnswer
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.stops import Stopped, has_reason

# Members compute in float32, and the order of their sums depends on the batch and the device.
_RELATIVE = 1e-4
_OF_A_DEVIATION = 1e-4


def replay(database: Database, path: Path, id: str) -> dict[str, Any]:
    """`path` is a model, which stands for the version that answered, or one of its versions."""
    newest = repository.highest(path)
    model = repository.identity(newest)[0]
    with database.transaction() as connection:
        versions.keys_of(connection, model)  # which refuses an unknown one
        with stored_answers.with_id(connection, model, id) as answer:
            said = contexts.of_answers(connection, [answer.key])
            version = versions.version_at(connection, answer.version_key)
    directory = newest if newest == path else path / version.version
    if not directory.is_dir():
        raise BundleError(f"Version {version.version} gave this answer, and {directory} is gone.")
    ensemble = Ensemble(directory, ON_CPU)
    return {
        "id": id,
        "time": timestamp(answer.time),
        "version": version.version,
        "rows": len(answers.remaining(answer.reply)),
        "replayed_with": str(directory),
        "same_bundle": version.is_of(ensemble),
        "differences": _differences(answer, said, version, ensemble),
    }


def _differences(
    answer: StoredAnswer, said: Mapping[Place, Context], version: Version, ensemble: Ensemble
) -> list[dict[str, Any]]:
    """Stops and the adaptive width are taken as they stood at the time."""
    stored, inputs = answers.remaining(answer.reply), answers.decode_inputs(answer.inputs)
    names = ensemble.input.columns
    given = [version.input.shown(inputs[row]) for row in stored]
    if any(row and row.keys() != set(names) for row in given):
        raise DataError(f"{ensemble.directory} takes other features than this answer was given.")
    rows = ensemble.input.from_cells([list(map(row.get, names)) for row in given])
    then, detail = list(enumerate(stored.values())), any(it.signals for it in stored.values())
    # A bad row's values aren't stored, so it can only abstain again.
    faults = {row: it.reasons[-1].feature or None for row, it in then if not given[row]}
    own = [said.get((answer.key, row), {}) for row in stored]
    again = ensemble.reply(ensemble.predict(rows, detail, own, faults or None))

    def rows_with(code: str) -> list[int]:
        return [row for row, prediction in then if has_reason(prediction, code)]

    breaker = range(len(then)) if answer.tripped else rows_with(BREAKER)
    answers.note_gate_decisions(again.predictions)
    Stopped(rows_with(STALE), breaker, rows_with(HALTED)).hold_back(again.predictions)
    widen(again, answer.widening)
    # Through JSON, as the stored one went.
    again = answers.decode_reply(msgspec.json.encode(again))
    found = []
    for row, *pair in zip(stored, stored.values(), again.predictions, strict=True):
        variance = in_order(pair[0].total_variance) or 0.0
        least = min(variance) if isinstance(variance, list) else variance
        then_said, now_says = map(msgspec.to_builtins, pair)
        for field, before, after in _unequal("", then_said, now_says, least):
            found.append({"row": row, "field": field, "stored": before, "replayed": after})
    return found


def _unequal(path: str, before: Any, after: Any, variance: float) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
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
