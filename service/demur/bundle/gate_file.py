"""Reads gate.toml."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from demur.errors import GateError, cause


def read_gate(gate: str | os.PathLike[str] | Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Reads a file's tables, which `Gate` later checks. A mapping passes as it is."""
    if gate is None or isinstance(gate, Mapping):
        return gate
    path = Path(gate)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GateError(f"Can't read the gate {path}: {error.strerror}.") from error
    except ValueError as error:
        raise GateError(
            f"{path} isn't TOML in UTF-8: {cause(error)}. "
            "Write, for example, [disagreement] on one line and reduce = 0.1 on the next."
        ) from error
