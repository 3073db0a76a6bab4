"""Lets a worker call the objects that live in its supervisor."""

import contextlib
import functools
import threading
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from demur.errors import NotReadyError


class RpcClient:
    """Sends a worker's calls down its pipe, and waits for each result. Threads may share it.

    multiprocessing's own managers would need a file to listen on.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def proxy(self, target: type) -> Any:
        """Returns a stand-in for the supervisor's object of this class."""
        return _Proxy(self, target.__name__)

    def call(self, target: str, method: str, *arguments: Any) -> Any:
        try:
            with self._lock:
                self._connection.send((target, method, arguments))
                outcome = self._connection.recv()
        except (EOFError, OSError):
            raise NotReadyError("The server is stopping.") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class _Proxy:
    """Turns every method call into a call to the supervisor."""

    def __init__(self, client: RpcClient, target: str) -> None:
        self._client = client
        self._target = target

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self._client.call, self._target, method)


def answer_calls(connection: Connection, *targets: object) -> None:
    """Runs a worker's calls on `targets`, in the supervisor, until the worker has gone."""
    by_class: Mapping[str, object] = {type(target).__name__: target for target in targets}
    with contextlib.suppress(EOFError, OSError):
        while True:
            target, method, arguments = connection.recv()
            try:
                outcome = getattr(by_class[target], method)(*arguments)
            except Exception as error:
                outcome = error
            connection.send(outcome)
