"""Hands freed memory back to the system.

glibc keeps what each thread frees for that thread alone, so the peaks of a worker's threads would
add up, though they came one after another.
"""

import asyncio
import ctypes
import platform

_WORTH_A_TRIM_BYTES = 2**24

_trim = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None


def note_freed(size: int) -> None:
    """If it is much, it is handed back on a thread, once the caller's frames have gone."""
    if _trim and size > _WORTH_A_TRIM_BYTES:
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.run_in_executor, None, _trim, 0)
