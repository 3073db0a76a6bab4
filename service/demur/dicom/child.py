"""The process that reads DICOM files for another, within limits of time and memory.

Whatever a library prints, logs or raises here goes nowhere, since it may quote a tag.
"""

import contextlib
import faulthandler
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from demur.dicom import decoders, messages
from demur.dicom.header import DicomHeader
from demur.dicom.scan import DicomError, PixelLayout, Scan
from demur.dicom.stored_values import decode
from demur.dicom.writing import as_file

_SPARE_BYTES = 96 * 2**20
_FILE_COPIES = 4
_BYTES_A_SECOND = 2**20  # of decoded pixels, which is a tenth of the slowest decoder's speed


def main(seconds: float) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.disable()
    warnings.simplefilter("ignore")
    decoders.register()
    np.ones((512, 512)) @ np.ones((512, 512))  # BLAS takes its buffers now, before any limit
    messages.send(answers, b"ready")
    with contextlib.suppress(EOFError):
        while True:
            _answer_one(sys.stdin.buffer, answers, seconds)


def _answer_one(jobs: IO[bytes], answers: IO[bytes], seconds: float) -> None:
    job, file = messages.receive(jobs).decode(), messages.receive(jobs)
    problem, answer = "", b""
    try:
        answer = msgspec.msgpack.encode(_work(job, file, seconds))
    except DicomError as error:
        problem = str(error)
    except MemoryError:
        problem = "is damaged: it takes more memory than its header says"
    except Exception:  # a damaged file raises errors of many kinds
        problem = "is a DICOM file that is damaged or cut short"
    messages.send(answers, problem.encode(), answer)


def _work(job: str, file: bytes, seconds: float) -> PixelLayout | Scan | bytes:
    memory = _SPARE_BYTES + _FILE_COPIES * len(file)
    with _within(seconds, memory):
        header = DicomHeader(file)
    layout = header.layout
    if job == "layout":
        return layout
    seconds += layout.decoded_bytes / _BYTES_A_SECOND
    with _within(seconds, memory + layout.decoded_bytes + layout.decoder_bytes):
        scan = decode(header)
    return scan if job == "scan" else as_file(scan)


@contextlib.contextmanager
def _within(seconds: float, further_bytes: int) -> Iterator[None]:
    """Ends the process if the block takes longer, even in a loop in C."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        with _memory_limit(further_bytes):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def _memory_limit(further_bytes: int) -> Iterator[None]:
    if sys.platform != "linux":  # no other system enforces such a limit
        yield
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must not leave the file on disk
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + further_bytes
    usual, most = resource.getrlimit(resource.RLIMIT_AS)
    if usual != resource.RLIM_INFINITY:
        limit = min(limit, usual)
    resource.setrlimit(resource.RLIMIT_AS, (limit, most))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (usual, most))


if __name__ == "__main__":
    main(float(sys.argv[1]))
