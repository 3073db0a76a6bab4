"""What TensorRT needs beyond CUDA: its libraries, the range of shapes, and a cache of engines."""

import contextlib
import ctypes
import hashlib
import importlib.util
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from demur.engine import nvidia
from demur.engine.graphs import input_name
from demur.engine.runtime import ort
from demur.errors import ProviderError

NEEDS = "TensorRT 10 (`pip install 'tensorrt-cu13-libs==10.*'`)"
_LACKS_PROFILES = "has no associated shape profiles"
_USUAL_ROWS = 64

log = logging.getLogger(__name__)


def open_with(
    opener: Callable[[dict[str, Any]], Any],
    graph: bytes,
    *,
    device: int,
    largest: Sequence[tuple[int, ...]],
    tf32: bool,
) -> Any:
    """Opens a graph on TensorRT, through an `opener` that takes the provider's options."""
    if not tf32:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option for it
    build = (_load_libraries(), ort.__version__, nvidia.gpu_name(device), largest, tf32)

    def open_for(profile: dict[str, str]) -> Any:
        return opener({"device_id": device} | profile | _cache_options(graph, (*build, profile)))

    try:
        return open_for(_profile(largest))
    except Exception as error:
        if _LACKS_PROFILES not in str(error):
            raise
    # The graph was split around steps that TensorRT lacks, and only the runtime knows the inner
    # inputs. Given no profile at all, it makes one for each input from the batches of the warm-up.
    return open_for({})


def _profile(largest: Sequence[tuple[int, ...]]) -> dict[str, str]:
    """Returns the options that tell TensorRT the smallest, the usual and the largest batch."""

    def shapes_for(rows: int) -> str:
        """Spells them as in "input_0:64x30x8,input_1:64"."""
        shapes = ("x".join(map(str, (rows, *shape[1:]))) for shape in largest)
        return ",".join(f"{input_name(index)}:{shape}" for index, shape in enumerate(shapes))

    most_rows = largest[0][0]
    return {
        "trt_profile_min_shapes": shapes_for(1),
        "trt_profile_opt_shapes": shapes_for(min(most_rows, _USUAL_ROWS)),
        "trt_profile_max_shapes": shapes_for(most_rows),
    }


def _cache_options(graph: bytes, build: object) -> dict[str, Any]:
    """Returns the options that cache engines in a folder for this graph and this build alone.

    onnxruntime tells engines apart by names, not weights. In one folder, every member of one
    architecture would get the first one's engine.
    """
    key = hashlib.sha256(graph)
    key.update(repr(build).encode())
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = root / "demur" / "tensorrt" / key.hexdigest()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        log.warning("TensorRT's engines won't be kept: %s. Set XDG_CACHE_HOME.", error)
        return {}
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}


def _load_libraries() -> int:
    """Loads TensorRT's libraries, and returns its version."""
    version = _load("nvinfer").getInferLibVersion()
    with contextlib.suppress(ProviderError):  # onnxruntime can do without it
        _load("nvinfer_plugin")
    _load("nvonnxparser")
    return int(version)


def _load(name: str) -> ctypes.CDLL:
    """Loads a library, first from NVIDIA's pip package, which the system doesn't search."""
    file = f"{name}_10.dll" if sys.platform == "win32" else f"lib{name}.so.10"
    package = importlib.util.find_spec("tensorrt_libs")
    folders = package.submodule_search_locations if package else None
    packaged = [Path(folder, file) for folder in folders or ()]
    library = next((str(path) for path in packaged if path.exists()), file)
    try:
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL, winmode=0)
    except OSError:
        raise ProviderError(f"{file} didn't load. It needs {NEEDS}") from None
