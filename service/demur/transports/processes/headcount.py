"""How many workers a server starts, where it isn't told.

Small models spend their time in Python, which only processes can spread over cores. Large ones
fill the cores from threads, and each further worker would hold another copy, as it would on a GPU.
"""

import logging
import socket
from pathlib import Path

from demur.engine.choices import ON_CPU, Provider
from demur.engine.cores import available_cores
from demur.engine.providers import gpus_present
from demur.errors import DemurError
from demur.pipeline.ensemble import Ensemble

HANDS_OVER = hasattr(socket, "send_fds")  # as a supervisor must, with connections

_SMALL_BYTES, _MOST_WORKERS = 32 * 2**20, 16
_PYTHON_ROW_S = 5e-6  # to read, judge and write a row of a JSON batch

log = logging.getLogger(__name__)


def on_cpu(provider: Provider) -> bool:
    return provider is Provider.CPU or (provider is Provider.AUTO and not gpus_present())


def default_workers(directories: list[Path], provider: Provider) -> tuple[Provider, int]:
    """With the provider that they are to use."""
    size = sum(file.stat().st_size for path in directories for file in path.glob("*.onnx"))
    workers = min(available_cores(), _MOST_WORKERS)
    if size > _SMALL_BYTES or not HANDS_OVER:
        return provider, 1
    if on_cpu(provider):
        return provider, workers
    if provider is Provider.AUTO and _outrun_any_gpu(directories, workers):
        log.info(
            "--provider auto chose the CPU. These members are so quick that %d workers answer "
            "more rows than one could with a GPU. Give --workers 1 to let it use the GPU.",
            workers,
        )
        return Provider.CPU, workers
    return provider, 1


def _outrun_any_gpu(directories: list[Path], workers: int) -> bool:
    try:
        seconds = (Ensemble(path, ON_CPU).engine.row_seconds for path in directories)
        return all((it + _PYTHON_ROW_S) / workers < _PYTHON_ROW_S for it in seconds)
    except DemurError:  # the worker will say why
        return False
