"""The only place that imports onnxruntime, because its telemetry must be off before that."""

import os
from importlib import metadata

from demur.errors import ProviderError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

__all__ = ["check_installation", "ort"]

# For a host program that imported onnxruntime first.
ort.disable_telemetry_events()


def check_installation() -> None:
    """Explains a missing CUDA provider, where the CPU wheel has overwritten the GPU wheel."""
    try:
        metadata.version("onnxruntime")
        metadata.version("onnxruntime-gpu")
    except metadata.PackageNotFoundError:
        return
    raise ProviderError(
        "onnxruntime and onnxruntime-gpu are both installed and overwrite each other. Run "
        "`pip uninstall onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`"
    )
