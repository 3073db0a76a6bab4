"""Serves deep ensembles, and knows when to hold back.

Only the names in this module's `__all__`, and in that of `demur.export`, are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from demur.errors import DemurError

if TYPE_CHECKING:
    from demur import export as export
    from demur.core.replies import Prediction, Reason, Reply
    from demur.transports.python.client import AsyncClient, Client
    from demur.transports.python.model import Model, load
    from demur.transports.python.offline import calibrate, evaluate

    __version__: str

__all__ = [
    "AsyncClient",
    "Client",
    "DemurError",
    "Model",
    "Prediction",
    "Reason",
    "Reply",
    "calibrate",
    "evaluate",
    "load",
]

# The module in which each public name is defined.
_HOMES = {
    "transports.python.client": ("AsyncClient", "Client"),
    "transports.python.model": ("Model", "load"),
    "transports.python.offline": ("calibrate", "evaluate"),
    "core.replies": ("Prediction", "Reason", "Reply"),
}

if not TYPE_CHECKING:
    # Imported on first use, so that a client doesn't pay for onnxruntime.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("demur")
        if name == "export":
            return importlib.import_module("demur.export")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"demur.{home}"), name)
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
