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
class PromotionOptions:
    """Who asks for a promotion and why, with the options of `demur promote`."""

    who: str
    why: str
    shadow: bool
    silent: bool
    drop_promise: bool
    timeout: float
    reordered: bool = False  # whether callers are ready for inputs in another order


@dataclass(frozen=True)
class Promotion:
    """A promotion that has taken effect."""

    name: str
    rollout: rollout.Rollout
    workers: list[notices.Notice]  # what each says of it
    manifest: Manifest
    replaced: Manifest | None  # None where nothing tells what was live
    ends_trial: bool


def promote(version: Path, options: PromotionOptions) -> Promotion:
    """Makes a version live, or the live one's shadow. It rolls back if a worker can't use it."""
    if options.shadow and options.silent:
        raise BundleError(
            "A shadow answers nobody, so it needs no --silent. Give --shadow to leave the live "
            "version as it is, or --silent to replace it."
        )
    directory = repository.highest(version).absolute()
    model = directory.parent
    candidate = Ensemble(directory, ON_CPU)
    if model.name != candidate.name:
        raise BundleError(f"{version} must be in a folder models/NAME/VERSION.")
    repository.check_name(candidate.name)

    recorded = rollout.read_if_sound(model)
    record_is_damaged = recorded is None and rollout.exists(model)
    before = recorded or _as_served(model)
    replaced = _manifest_if_sound(model / str(before.version))
    if options.shadow:
        if record_is_damaged:  # and so nothing tells whether the live version may speak
            raise BundleError(
                f"The record of the last promotion of {model} is damaged. Promote the live version "
                "again before you add a shadow."
            )
        wanted = _shadow_rollout(model, candidate, before, options)
    else:
        relied_on = {*before.promises, *before.owed} | _promised_by(replaced)
        if recorded is None:  # a restart may then choose another version than the workers did
            relied_on |= _promised_by(_manifest_if_sound(repository.unpromoted_choice(model)))
        wanted = _live_rollout(candidate, before, relied_on, options)
        if replaced and not options.reordered:
            _require_same_order(replaced, candidate.manifest)

    workers = _roll_out(model, wanted, options.timeout)
    failures = [worker.failure for worker in workers if worker.failure]
    if failures:
        number = int(candidate.version)
        problem = f"A worker can't use version {number}"
        if before.version != number:
            why = f"Back to this, since a worker can't use version {number}."
            _roll_out(model, before.again(before.shadow, options.who, why), options.timeout)
            problem += f", so version {before.version} goes on serving"
        raise BundleError(f"{problem}. {failures[0]}")
    if record_is_damaged or (replaced and not before.is_of(replaced.fingerprint)):
        replaced = None
    return Promotion(
        name=candidate.name,
        rollout=wanted,
        workers=workers,
        manifest=candidate.manifest,
        replaced=replaced,
        ends_trial=before.silent and not wanted.silent,
    )


def _shadow_rollout(
    model: Path, candidate: Ensemble, before: rollout.Rollout, options: PromotionOptions
) -> rollout.Rollout:
    """Returns the rollout that keeps the live version, and runs the candidate beside it."""
    number = int(candidate.version)
    if before.version == number:
        raise BundleError(
            "--shadow needs another version to be live. Run `demur promote` on that one first."
        )
    live = Ensemble(model / str(before.version), ON_CPU)
    require_same_inputs(live.input, candidate.input)
    return before.again(shadow=number, who=options.who, why=options.why)


def _live_rollout(
    candidate: Ensemble, before: rollout.Rollout, relied_on: set[str], options: PromotionOptions
) -> rollout.Rollout:
    """Returns the rollout that makes the candidate live. Dropping a promise needs consent."""
    number = int(candidate.version)
    kept = promises.kinds(candidate.manifest)
    lost, owed = relied_on - kept, set[str]()
    if options.silent and not options.drop_promise:
        # Nobody acts on a silent version, so the promises can wait for the one that speaks.
        lost, owed = set(), lost
    if lost and not (options.drop_promise and options.why):
        raise PromiseError(
            f"Version {number} lacks {promises.in_words(lost)}, which this model has made "
            "so far. To certify it, run `demur calibrate` with the options of that promise, such "
            "as --max-error or --sensitivity. To serve it without, give both --drop-promise and "
            "--why."
        )
    tried = {*before.tried, before.version} if before.silent else set(before.tried)
    return rollout.Rollout(
        version=number,
        bundle=candidate.signature,
        who=options.who,
        why=options.why,
        promises=tuple(sorted(kept)),
        dropped=tuple(sorted(lost)),
        silent=options.silent,
        owed=tuple(sorted(owed)),
        tried=tuple(sorted(tried - {number})),
    )


def _require_same_order(live: Manifest, candidate: Manifest) -> None:
    if why := candidate.input_schema.misread_lists(live.input_schema):
        raise BundleError(
            f"This version's inputs have changed places. {why} Train in the live version's order, "
            "or once every caller sends by name, give --reordered."
        )


def _as_served(model: Path) -> rollout.Rollout:
    """Returns the rollout that running workers chose at start-up, or else would choose now."""
    workers = notices.of_running_workers(model)
    served = {worker.version for worker in workers if worker.version}
    if len(served) == 1:
        number = served.pop()
    else:
        number = repository.last_in_known_order(repository.unpromoted_choice(model)).name
    promised = _promised_by(_manifest_if_sound(model / number))
    silent = any(worker.silent for worker in workers)
    return rollout.Rollout(int(number), promises=tuple(sorted(promised)), silent=silent)


def _promised_by(manifest: Manifest | None) -> set[str]:
    return promises.kinds(manifest) if manifest else set()


def _manifest_if_sound(directory: Path) -> Manifest | None:
    """Returns None for a damaged version, which must not block the promotion that replaces it."""
    try:
        return read_manifest(directory)
    except BundleError:
        return None


def _roll_out(model: Path, wanted: rollout.Rollout, timeout: float) -> list[notices.Notice]:
    """Writes the rollout, waits for the workers to act on it, and returns their notices."""
    rollout.write(model, wanted)
    deadline = time.monotonic() + timeout
    while True:
        workers = notices.of_running_workers(model)
        awaited = _not_yet_switched(model, wanted, workers)
        if not awaited:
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
    """Says what the rollout still waits for, or returns None if it is over."""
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
