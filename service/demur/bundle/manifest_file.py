"""Reads manifest.json, and says what is wrong with one that can't be used."""

import json
from pathlib import Path

from pydantic import ValidationError

from demur.bundle.manifest import FORMAT_VERSION, Manifest
from demur.errors import BundleError, cause, quoted

MANIFEST_FILE = "manifest.json"
RESTORE = "Restore the bundle from a copy, or export it again."


def read_manifest(directory: Path) -> Manifest:
    """Reads a version's manifest alone, without checking its other files."""
    path = directory / MANIFEST_FILE
    return parse_manifest(read_file(path), path)


def read_file(path: Path) -> bytes:
    """Reads a file of a bundle, or raises BundleError."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"Can't read {path}: {error.strerror}. {RESTORE}") from error


def parse_manifest(stored: bytes, path: Path) -> Manifest:
    """Parses the bytes of the manifest at `path`, or raises BundleError."""
    try:
        content = json.loads(stored)
        version = content.get("format_version") if isinstance(content, dict) else None
        if version not in range(1, FORMAT_VERSION + 1):
            raise BundleError(
                f"{path} has format_version {quoted(version)}, and this Demur reads up to "
                f"{FORMAT_VERSION}. If a later release wrote it, upgrade Demur."
            )
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise BundleError(f"{path} is wrong at {where}: {first['msg']}. {RESTORE}") from error
    except ValueError as error:
        raise BundleError(f"{path} isn't JSON: {cause(error)}. {RESTORE}") from error
