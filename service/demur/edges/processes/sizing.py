"""How many workers suit the models and the machine."""

import socket
from pathlib import Path

from demur.engine.choices import Provider
from demur.engine.cores import available_cores
from demur.engine.providers import gpus_present

_SMALL_BYTES = 32 * 2**20
_MOST = 16


def default_workers(directories: list[Path], provider: Provider) -> int:
    """Small models spend their time in Python, which only processes can spread over cores.

    Large ones fill the cores from threads, and each further worker would hold another copy.
    """
    size = sum(file.stat().st_size for path in directories for file in path.glob("*.onnx"))
    on_cpu = provider is Provider.CPU or (provider is Provider.AUTO and not gpus_present())
    if size > _SMALL_BYTES or not on_cpu or not hasattr(socket, "send_fds"):
        return 1
    return min(available_cores(), _MOST)
