"""Calls a Demur server, from plain code or from asyncio."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from demur.transports.python import calls
from demur.transports.python.calls import Call, Connection

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    call: Callable[Concatenate[Any, P], Call[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(call)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = call(self, *args, **kwargs)
        try:
            request = next(steps)
            while True:
                try:
                    response = self._http.send(request)
                except httpx.HTTPError as error:
                    request = steps.throw(error)
                else:
                    request = steps.send(response)
        except StopIteration as end:
            result: T = end.value
            return result

    return method


def _awaited(
    call: Callable[Concatenate[Any, P], Call[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(call)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = call(self, *args, **kwargs)
        try:
            request = next(steps)
            while True:
                try:
                    response = await self._http.send(request)
                except httpx.HTTPError as error:
                    request = steps.throw(error)
                else:
                    request = steps.send(response)
        except StopIteration as end:
            result: T = end.value
            return result

    return method


class Client(Connection[httpx.Client]):
    """Every failure raises DemurError, which a caller should treat as `abstain`.

    `timeout` is the most seconds to wait for the server, at any step. Nothing is retried, since
    only the caller knows whether a late answer is still of use. Threads may share a client.
    """

    _opener = httpx.Client

    predict = _blocking(calls.predict)
    record_outcomes = _blocking(calls.record_outcomes)
    review = _blocking(calls.review)
    verdicts = _blocking(calls.verdicts)
    metadata = _blocking(calls.metadata)
    models = _blocking(calls.models)
    ready = _blocking(calls.ready)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(Connection[httpx.AsyncClient]):
    """The same as Client, with every method awaited. The tasks of one event loop may share it."""

    _opener = httpx.AsyncClient

    predict = _awaited(calls.predict)
    record_outcomes = _awaited(calls.record_outcomes)
    review = _awaited(calls.review)
    verdicts = _awaited(calls.verdicts)
    metadata = _awaited(calls.metadata)
    models = _awaited(calls.models)
    ready = _awaited(calls.ready)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
