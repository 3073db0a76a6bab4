"""Asks NVIDIA's driver for what onnxruntime doesn't pass on."""

import ctypes
import sys

from demur.errors import ProviderError


def driver() -> ctypes.CDLL:
    """Loads and starts the driver, or raises ProviderError with the reason why it can't."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise ProviderError("no NVIDIA driver is installed") from None
    if status := library.cuInit(0):
        raise ProviderError(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
    return library


def gpu_name(index: int) -> str:
    library = driver()
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    if library.cuDeviceGet(ctypes.byref(device), index):
        raise ProviderError(f"`devices=` names {index}, and the NVIDIA driver has no such GPU")
    library.cuDeviceGetName(name, len(name), device)
    return name.value.decode()
