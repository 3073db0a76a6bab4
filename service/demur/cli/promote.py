"""`demur promote`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.bundle import repository, rollout
from demur.engine.choices import ON_CPU
from demur.errors import BundleError
from demur.server import notices


def promote(
    version: Annotated[Path, Argument(help="models/NAME/VERSION. An older one is the rollback.")],
    shadow: Annotated[
        bool, Option("--shadow", help="Only run it beside the live version, and compare decisions.")
    ] = False,
    timeout: Annotated[float, Option(min=0, help="Seconds to wait for running workers.")] = 120,
) -> None:
    """Make servers switch to a version, now and at every later start."""
    from demur.pipeline.ensemble import Ensemble
    from demur.server.shadow import require_same_inputs

    directory = repository.resolve(version).absolute()
    model, ensemble = directory.parent, Ensemble(directory, ON_CPU)
    if model.name != ensemble.name:
        raise BundleError(f"{version} must be in a folder models/NAME/VERSION.")
    repository.check_name(ensemble.name)
    before, number = _state(model), int(ensemble.version)
    wanted = rollout.Rollout(number, bundle=ensemble.signature)
    if shadow:
        if before is None or before.version == number:
            raise BundleError(
                "--shadow needs another version to be live. Run `demur promote` on that one first."
            )
        live = Ensemble(model / str(before.version), ON_CPU)
        require_same_inputs(live.reader.schema, ensemble.reader.schema)
        wanted = rollout.Rollout(before.version, number, bundle=before.bundle)
    workers = _roll_out(model, wanted, timeout)
    if failure := next((it.failure for it in workers if it.failure), None):
        if before:
            back = rollout.Rollout(before.version, before.shadow, bundle=before.bundle)
            _roll_out(model, back, timeout)
        kept = f", so version {before.version} goes on serving" if before else ""
        raise BundleError(f"A worker can't use version {number}{kept}. {failure}")
    state = f"shadows version {wanted.version}" if shadow else "is promoted"
    following = f"{len(workers)} worker(s) on this machine follow."
    print(f"{ensemble.name} version {number} {state}. {following}")
    if not workers:
        print(
            f"Servers elsewhere that read {model.name} do too: check GET /v1/models/{model.name}."
        )
    if not shadow and (note := _about_stops(ensemble.name, workers)):
        print(note)


def _about_stops(name: str, workers: list[notices.Notice]) -> str | None:
    if not workers:
        return f"If the breaker has stopped another version of {name}, this ends that stop."
    if any(it.stopped_after for it in workers):
        return (
            "The breaker has stopped this version, so it doesn't trade. "
            f"`demur journal reset {name}` ends the stop."
        )
    if any(it.stopped_before for it in workers):
        return f"This ends a stop: the breaker had stopped {name}, and now it can trade again."
    return None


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
