"""How a process and its reader of DICOM files talk: each message is its length, and its bytes.

A job is its name and a file. An answer is a problem, which may be empty, and a record.
"""

from typing import IO, Literal, TypeAlias

Job: TypeAlias = Literal["layout", "scan", "strip"]

_LENGTH_BYTES = 8


def send(pipe: IO[bytes], *messages: bytes) -> None:
    for message in messages:
        pipe.write(len(message).to_bytes(_LENGTH_BYTES))
        pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Waits for one message. It raises EOFError if the other process has gone."""
    return _exactly(pipe, int.from_bytes(_exactly(pipe, _LENGTH_BYTES)))


def _exactly(pipe: IO[bytes], count: int) -> bytes:
    received = pipe.read(count)
    if len(received) < count:
        raise EOFError
    return received
