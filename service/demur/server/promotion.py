"""Names the version to serve, and waits for this machine's workers to follow."""

import time
from dataclasses import dataclass
from pathlib import Path

from demur.bundle import promises, repository, rollout
from demur.bundle.manifest import Manifest
from demur.bundle.manifest_file import read_manifest
from demur.engine.choices import ON_CPU
from demur.errors import BundleError, PromiseError
from demur.pipeline.ensemble import Ensemble
from demur.server import notices
from demur.server.shadow import require_same_inputs


@dataclass(frozen=True)
class Order:
    who: str
    why: str
    shadow: bool
    drop_promise: bool
    timeout: float


@dataclass(frozen=True)
class Promotion:
    name: str
    rollout: rollout.Rollout
    workers: list[notices.Notice]  # what each says of it
    manifest: Manifest
    replaced: Manifest | None  # None where nothing tells what was live


def promote(version: Path, order: Order) -> Promotion:
    directory = repository.highest(version).absolute()
    model, ensemble = directory.parent, Ensemble(directory, ON_CPU)
    if model.name != ensemble.name:
        raise BundleError(f"{version} must be in a folder models/NAME/VERSION.")
    repository.check_name(ensemble.name)
    last, number = rollout.read_if_sound(model), int(ensemble.version)
    damaged = last is None and rollout.exists(model)
    before = last or _as_served(model)
    replaced = _manifest(model / str(before.version))
    if order.shadow:
        if before.version == number:
            raise BundleError(
                "--shadow needs another version to be live. Run `demur promote` on that one first."
            )
        live = Ensemble(model / str(before.version), ON_CPU)
        require_same_inputs(live.input.schema, ensemble.input.schema)
        wanted = before.again(shadow=number, who=order.who, why=order.why)
    else:
        kept = promises.kinds(ensemble.manifest)
        relied_on = set(before.promises) | _promised_by(replaced)
        if last is None:  # a restart may then choose another version than the workers did
            relied_on |= _promised_by(_manifest(repository.unpromoted_choice(model)))
        lost = relied_on - kept
        _require_consent(directory, lost, order)
        wanted = rollout.Rollout(
            number,
            bundle=ensemble.signature,
            who=order.who,
            why=order.why,
            promises=tuple(sorted(kept)),
            dropped=tuple(sorted(lost)),
        )
    workers = _roll_out(model, wanted, order.timeout)
    if failure := next((worker.failure for worker in workers if worker.failure), None):
        goes_on = ""
        if before.version != number:
            why = f"Back to this, since a worker can't use version {number}."
            _roll_out(model, before.again(before.shadow, order.who, why), order.timeout)
            goes_on = f", so version {before.version} goes on serving"
        raise BundleError(f"A worker can't use version {number}{goes_on}. {failure}")
    if damaged or (replaced and not before.is_of(replaced.fingerprint)):
        replaced = None
    return Promotion(ensemble.name, wanted, workers, ensemble.manifest, replaced)


def _as_served(model: Path) -> rollout.Rollout:
    """What running workers chose at start-up, or else would choose now."""
    served = {worker.version for worker in notices.of_running_workers(model) if worker.version}
    number = served.pop() if len(served) == 1 else repository.unpromoted_choice(model).name
    made = _promised_by(_manifest(model / number))
    return rollout.Rollout(int(number), promises=tuple(sorted(made)))


def _promised_by(manifest: Manifest | None) -> set[str]:
    return promises.kinds(manifest) if manifest else set()


def _manifest(directory: Path) -> Manifest | None:
    """A damaged version must not block the promotion that replaces it."""
    try:
        return read_manifest(directory)
    except BundleError:
        return None


def _require_consent(directory: Path, lost: set[str], order: Order) -> None:
    if lost and not (order.drop_promise and order.why):
        raise PromiseError(
            f"Version {directory.name} lacks {promises.in_words(lost)}, which this model has made "
            "so far. To certify it, run `demur calibrate` with the options of that promise, such "
            "as --max-error or --sensitivity. To serve it without, give both --drop-promise and "
            "--why."
        )


def _roll_out(model: Path, wanted: rollout.Rollout, timeout: float) -> list[notices.Notice]:
    rollout.write(model, wanted)
    deadline = time.monotonic() + timeout
    while True:
        workers = notices.of_running_workers(model)
        if not (awaited := _not_yet_switched(model, wanted, workers)):
            return workers
        if time.monotonic() > deadline:
            raise BundleError(
                f"Version {wanted.version} is named, but after {timeout:g} s {awaited}. "
                "See the server's log."
            )
        time.sleep(0.02)


def _not_yet_switched(
    model: Path, wanted: rollout.Rollout, workers: list[notices.Notice]
) -> str | None:
    if late := [str(worker.pid) for worker in workers if worker.request != wanted.request]:
        return f"the worker(s) with process id {', '.join(late)} haven't switched"
    if any(worker.failure for worker in workers):
        return None
    named = (model / str(wanted.version)).resolve()  # one version may be a link to another
    for version in repository.versions(model):
        folder = model / str(version)
        if folder.resolve() != named and notices.is_live(folder):
            return f"a server still answers with version {version}"
    return None
