"""Names the version to serve, and waits for this machine's workers to follow."""

import contextlib
import time
from pathlib import Path

from demur.bundle import repository, rollout
from demur.engine.choices import ON_CPU
from demur.errors import BundleError
from demur.pipeline.ensemble import Ensemble
from demur.server import notices
from demur.server.shadow import require_same_inputs


def promote(
    version: Path, shadow: bool, timeout: float, who: str, why: str
) -> tuple[str, rollout.Rollout, list[notices.Notice]]:
    """The model's name, what was written, and what each worker says of it."""
    directory = repository.resolve(version).absolute()
    model, ensemble = directory.parent, Ensemble(directory, ON_CPU)
    if model.name != ensemble.name:
        raise BundleError(f"{version} must be in a folder models/NAME/VERSION.")
    repository.check_name(ensemble.name)
    before, number = _state(model), int(ensemble.version)
    wanted = rollout.Rollout(number, bundle=ensemble.signature, who=who, why=why)
    if shadow:
        if before is None or before.version == number:
            raise BundleError(
                "--shadow needs another version to be live. Run `demur promote` on that one first."
            )
        live = Ensemble(model / str(before.version), ON_CPU)
        require_same_inputs(live.input.schema, ensemble.input.schema)
        wanted = rollout.Rollout(before.version, number, bundle=before.bundle, who=who, why=why)
    workers = _roll_out(model, wanted, timeout)
    if failure := next((it.failure for it in workers if it.failure), None):
        if before:
            why = f"Back to this, since a worker can't use version {number}."
            back = rollout.Rollout(
                before.version, before.shadow, bundle=before.bundle, who=who, why=why
            )
            _roll_out(model, back, timeout)
        kept = f", so version {before.version} goes on serving" if before else ""
        raise BundleError(f"A worker can't use version {number}{kept}. {failure}")
    return ensemble.name, wanted, workers


def _state(model: Path) -> rollout.Rollout | None:
    """What was last promoted, or else what running workers chose at start-up."""
    with contextlib.suppress(BundleError):  # a damaged file is about to be replaced
        if promoted := rollout.read(model):
            return promoted
    served = {it.version for it in notices.of_running_workers(model) if it.version}
    return rollout.Rollout(int(served.pop())) if len(served) == 1 else None


def _roll_out(model: Path, wanted: rollout.Rollout, timeout: float) -> list[notices.Notice]:
    rollout.write(model, wanted)
    deadline = time.monotonic() + timeout
    while True:
        workers = notices.of_running_workers(model)
        if not (late := [str(it.pid) for it in workers if it.request != wanted.request]):
            return workers
        if time.monotonic() > deadline:
            raise BundleError(
                f"Version {wanted.version} is named, but after {timeout:g} s the worker(s) with "
                f"process id {', '.join(late)} haven't switched. See the server's log."
            )
        time.sleep(0.02)
