"""Hands freed memory back to the system.

glibc keeps what each thread frees for that thread alone, so the peaks of a worker's threads would
add up, though they came one after another.
"""

import asyncio
import ctypes
import platform

_trim = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None


def trim_soon() -> None:
    """On a thread, once the frames of the request that is ending have gone."""
    if _trim:
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.run_in_executor, None, _trim, 0)
