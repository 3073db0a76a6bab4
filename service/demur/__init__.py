"""Serves deep ensembles, and knows when to hold back.

Only the names in this module's `__all__`, and in that of `demur.export`, are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from demur.errors import DemurError

if TYPE_CHECKING:
    from demur import export as export
    from demur.edges.python.client import Client
    from demur.edges.python.model import Model, load
    from demur.pipeline.replies import Prediction, Reason, Reply

__all__ = ["Client", "DemurError", "Model", "Prediction", "Reason", "Reply", "load"]

_HOMES = {
    "Client": "edges.python.client",
    "Model": "edges.python.model",
    "load": "edges.python.model",
    "Prediction": "pipeline.replies",
    "Reason": "pipeline.replies",
    "Reply": "pipeline.replies",
}

if not TYPE_CHECKING:
    # Imported on first use, so that a client doesn't pay for onnxruntime.
    def __getattr__(name: str) -> Any:
        if name == "export":
            return importlib.import_module("demur.export")
        if name in _HOMES:
            return getattr(importlib.import_module(f"demur.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
