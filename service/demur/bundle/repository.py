"""Finds models and versions in a repository laid out as NAME/VERSION/."""

import contextlib
import logging
import math
import os
import re
from pathlib import Path

from demur.bundle import promises, rollout
from demur.bundle.manifest_file import MANIFEST_FILE, read_manifest
from demur.errors import BundleError, NotFoundError, quoted

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_VERSION = re.compile(r"[1-9][0-9]{0,8}")

log = logging.getLogger(__name__)


class UnknownOrderError(BundleError):
    """Two versions order their inputs differently, and no promotion says which callers use."""


def versions(model: Path) -> list[int]:
    """Lists the numbers of a model's versions, from the lowest."""
    try:
        return sorted(int(entry.name) for entry in model.iterdir() if _is_version(entry))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise BundleError(f"Can't read {model}: {error.strerror}.") from error


def current(path: Path) -> Path:
    """Finds the version that `path` means to a server, to `demur.load` and to a command.

    A version means itself. A model means its promoted version, or else its highest that lacks no
    promise which an earlier one made.
    """
    newest = highest(path)
    chosen = path if newest == path else current_of_model(path)
    if chosen != newest:
        why = "it is promoted" if rollout.read(path) else "each later one lacks an earlier promise"
        log.info("Using %s and not version %s, since %s.", chosen, newest.name, why)
    return chosen


def current_of_model(model: Path) -> Path:
    """Finds a model's promoted version, or else the one that serves without a promotion."""
    if promoted := rollout.read(model):
        return promoted_version(model, promoted)
    chosen = unpromoted_choice(model)
    _require_known_order(chosen)
    return chosen


def highest(path: Path) -> Path:
    """Finds the version that `path` means to a command that builds on it, or promotes it."""
    if _is_bundle(path):
        return path
    if numbers := versions(path):
        return path / str(numbers[-1])
    raise NotFoundError(
        f"No bundle at {path}. Give models/NAME or models/NAME/VERSION, as `demur export` writes."
    )


def promoted_version(model: Path, promoted: rollout.Rollout) -> Path:
    """Finds the version that a rollout names.

    A number can be used again, so another bundle in its place must keep the promises.
    """
    directory = model / str(promoted.version)
    try:
        manifest = read_manifest(directory)
    except BundleError:
        if promoted.version in versions(model):
            return directory  # which fails to load, and says why
        raise BundleError(
            f"{directory} is promoted, but it is gone. Restore it from a copy, or run "
            "`demur promote` on the version to serve."
        ) from None
    if not promises.kinds(manifest).issuperset(promoted.promises):
        raise _replaced(directory)
    if not promoted.is_of(manifest.fingerprint):
        _require_earlier_promises(directory)
        _require_known_order(directory)
    return directory


def require_fit_to_go_live(directory: Path) -> None:
    """Checks a version again when a worker loads it, perhaps long after it was chosen."""
    if promoted := rollout.read(directory.parent):
        _require_as_promoted(directory, promoted)
    elif _is_bundle(directory):
        _require_earlier_promises(directory)
        _require_known_order(directory)


def require_not_replaced(directory: Path) -> None:
    """Checks a version that is asked for by its number, which needs no readable rollout."""
    if promoted := rollout.read_if_sound(directory.parent):
        _require_as_promoted(directory, promoted)


def _require_as_promoted(directory: Path, promoted: rollout.Rollout) -> None:
    """Refuses a bundle under the promoted number that lacks that promotion's promises."""
    if promoted.version == int(directory.name):
        promoted_version(directory.parent, promoted)


def _require_earlier_promises(directory: Path) -> None:
    if unpromoted_choice(directory.parent, up_to=int(directory.name)) != directory:
        raise _replaced(directory)


def _replaced(directory: Path) -> BundleError:
    return BundleError(
        f"{directory} is no longer the bundle that was chosen to be served, and it lacks a "
        "promise. Run `demur promote` on the version to serve."
    )


def unpromoted_choice(model: Path, up_to: float = math.inf) -> Path:
    """Finds the highest version that lacks no promise which an earlier one made."""
    numbers = [number for number in versions(model) if number <= up_to]
    chosen = model / str(numbers[-1])
    promised_so_far: set[str] = set()
    any_unreadable = False
    for directory in filter(_is_bundle, (model / str(number) for number in numbers)):
        try:
            promised = promises.kinds(read_manifest(directory))
        except BundleError:
            # It may have made a promise, so only a version with one can take its place.
            chosen = directory
            any_unreadable = True
            continue
        if promised >= promised_so_far and (promised or not any_unreadable):
            chosen = directory
        promised_so_far |= promised
    return chosen


def last_in_known_order(directory: Path) -> Path:
    """Finds the highest version, up to this one, whose inputs are in the order that callers know.

    Without a promotion, that is the order of the versions before it.
    """
    model = directory.parent
    last, known = directory, None
    for number in versions(model):
        if number > int(directory.name):
            break
        try:
            schema = read_manifest(model / str(number)).input_schema
        except BundleError:
            last = model / str(number)  # which fails to load, and says why
            continue
        if known is None or not schema.misread_lists(known):
            last, known = model / str(number), schema
    return last


def _require_known_order(directory: Path) -> None:
    """Refuses to guess which order callers send, since either guess may misread their rows."""
    earlier = last_in_known_order(directory)
    if earlier != directory:
        raise UnknownOrderError(
            f"{directory} takes its inputs in another order than an earlier version, so neither is "
            f"current until you promote one. Run `demur promote {earlier}` to keep the earlier "
            f"order, or `demur promote {directory} --reordered` if every caller sends by name."
        )


def models(repository: Path) -> list[Path]:
    """Finds every model's current version. A path to one model or version means that alone."""
    if not repository.is_dir():
        raise NotFoundError(f"{repository} is no directory. Give the one that holds your models.")
    if any(_is_bundle(repository / str(number)) for number in versions(repository)):
        served = [current(repository)]
    elif _is_bundle(repository):
        served = [repository]
    else:
        entries = sorted(entry for entry in repository.iterdir() if entry.name[0] != ".")
        served = [_current_or_refused(entry) for entry in entries if _is_model(entry)]
    if not served:
        raise NotFoundError(
            f"{repository} holds no models. Add one with `demur export ... --out "
            f"{repository / 'NAME'}`, or try `demur demo`."
        )
    for version in served:
        check_name(identity(version)[0])
    return served


def _current_or_refused(model: Path) -> Path:
    """Finds a model's current version, or else one that `require_fit_to_go_live` refuses later.

    One faulty model mustn't keep the others from starting.
    """
    with contextlib.suppress(BundleError):
        return current(model)
    if promoted := rollout.read_if_sound(model):
        return model / str(promoted.version)
    return unpromoted_choice(model)


def identity(version: Path) -> tuple[str, str]:
    """Gives a version's model name and number. A bundle out of its repository counts as 1."""
    path = version.absolute()
    if _VERSION.fullmatch(path.name):  # also if its folder is gone
        return path.parent.name, path.name
    return path.name, "1"


def is_name(name: str) -> bool:
    """Says whether a model can have this name, which becomes part of a URL."""
    return bool(_NAME.fullmatch(name))


def check_name(name: str) -> None:
    if not is_name(name):
        raise BundleError(
            f"The model name {quoted(name)} can't be part of a URL. Use letters, digits, '_', '.' "
            "and '-', starting with a letter or digit."
        )


def _is_bundle(path: Path) -> bool:
    return os.access(path / MANIFEST_FILE, os.F_OK)


def _is_model(entry: Path) -> bool:
    """Says whether a folder has versions. Only root may read some, such as lost+found."""
    try:
        return bool(versions(entry))
    except BundleError as error:
        if is_name(entry.name):
            log.warning("%s Any model in it isn't served.", error)
        return False


def _is_version(path: Path) -> bool:
    return bool(_VERSION.fullmatch(path.name)) and path.is_dir()
