"""Calls a Demur server, from plain code or from asyncio."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

import httpx

from demur.core.replies import Reply
from demur.errors import DemurError
from demur.transports.python import calls
from demur.transports.python.calls import ApiCall

T = TypeVar("T")


class Client:
    """Calls a running Demur server over HTTP.

    Every failure raises `DemurError`, which a caller should treat as `abstain`. Nothing is
    retried, since only the caller knows whether a late answer is still of use. Threads may
    share a client.

    Args:
        url: The server's address, such as `http://127.0.0.1:8000`.
        api_key: The key to send as a Bearer token, if the server needs one.
        timeout: The most seconds to wait for the server at any one step.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 10.0) -> None:
        headers = calls.default_headers(api_key)
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def predict(
        self,
        model: str,
        rows: Any,
        *,
        version: int | str | None = None,
        id: str | None = None,
        detail: bool = False,
        timeout_ms: float | None = None,
        context: Any = None,
        on_bad_row: str = "refuse",
    ) -> Reply:
        """Asks a model for a prediction and a decision on each row.

        Args:
            model: The model's name.
            rows: A list of rows, an array, a data frame, or a mapping of columns. A picture may be
                a path, a file's bytes, a Pillow image or a pydicom Dataset. A sequence may be an
                array of (steps, channels), or a frame of its own. For a single row, pass `[row]`.
            version: The version to ask. By default it is the model's current one.
            id: A name for the request, under which its outcomes can be reported. By default the
                server makes one.
            detail: Whether to add each member's answer and the gate's signals.
            timeout_ms: A deadline that the server enforces. Past it, the call fails with the code
                `deadline`.
            context: What is known of the rows beside their features, such as a symbol or a day.
                It is one mapping for all rows, a list with one for each, or a data frame.
            on_bad_row: With `"refuse"`, a faulty row fails the whole call. With `"abstain"`, that
                row abstains and the others are answered.

        Returns:
            The reply, with one prediction for each row, in order.
        """
        call = calls.predict(
            model,
            rows,
            version=version,
            id=id,
            detail=detail,
            timeout_ms=timeout_ms,
            context=context,
            on_bad_row=on_bad_row,
        )
        return self._send(call)

    def record_outcomes(self, model: str, outcomes: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        """Reports the true values of rows that were answered. The server needs a journal.

        Args:
            model: The model's name.
            outcomes: Each has a `value`, and names its row by `id` and `row`, or by its context
                in `where`. To correct an earlier outcome, add `amend` and `why`.

        Returns:
            How many outcomes were `recorded`, and how many were `repeated` and so not counted.
        """
        return self._send(calls.record_outcomes(model, outcomes))

    def review(self, model: str, id: str, row: int | None = None) -> dict[str, Any]:
        """Fetches the case of a row that was held for review. The server needs a journal.

        Args:
            model: The model's name.
            id: The id in the prediction's reply.
            row: The row's position in that request, from 0. It may be left out if the request had
                only one row.

        Returns:
            The case. Its `verdict` is None until a person resolves it.
        """
        return self._send(calls.review(model, id, row))

    def explain(
        self,
        model: str,
        id: str,
        row: int | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        after: int | None = None,
    ) -> dict[str, Any]:
        """Asks why an answer was what it was. The server needs a journal.

        Args:
            model: The model's name.
            id: The id in the prediction's reply.
            row: The position of one row in that request, from 0. By default all are explained.
            where: The context of the rows to explain, such as `{"symbol": "KO"}`.
            after: The `next` of the previous call, for the following page of rows.

        Returns:
            The version and its promise, and a page of `rows`. Each has its decision, its signals
            beside their thresholds, and any stop, case and outcome.
        """
        return self._send(calls.explain(model, id, row, where, after))

    def verdicts(self, model: str | None = None, *, after: int = 0) -> dict[str, Any]:
        """Fetches reviewers' new verdicts and amendments, in order. The server needs a journal.

        Args:
            model: The model's name. By default the verdicts are those of all models.
            after: The `next` of the previous call, or 0 to start from the first verdict.

        Returns:
            A page of `verdicts`, the `next` to pass as `after`, and whether there are `more`.
        """
        return self._send(calls.verdicts(model, after))

    def metadata(self, model: str, *, version: int | str | None = None) -> dict[str, Any]:
        """Describes one model.

        Args:
            model: The model's name.
            version: The version to describe. By default it is the model's current one.

        Returns:
            The same description as `GET /v1/models/NAME` gives.
        """
        return self._send(calls.metadata(model, version))

    def models(self) -> list[dict[str, Any]]:
        """Describes every model on the server.

        Returns:
            A description of each model's current version, as `metadata` gives it.
        """
        listing = self._send(calls.MODELS)
        return list(listing["models"])

    def ready(self) -> bool:
        """Asks whether every model can answer now.

        Returns:
            False if the server isn't ready or can't be reached. This method raises for neither.
        """
        try:
            self._send(calls.READY)
        except DemurError:
            return False
        return True

    def close(self) -> None:
        """Closes the client's connections, as leaving a `with` block does."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, call: ApiCall[T]) -> T:
        request = call.request(self._http)
        try:
            response = self._http.send(request)
        except httpx.HTTPError as error:
            raise calls.network_error(error, self._http.base_url) from error
        return call.result(response, self._http.base_url)


class AsyncClient:
    """Calls a running Demur server from asyncio. It has the methods of `Client`, all awaited.

    Every failure raises `DemurError`, which a caller should treat as `abstain`. Nothing is
    retried, since only the caller knows whether a late answer is still of use. The tasks of one
    event loop may share a client.

    Args:
        url: The server's address, such as `http://127.0.0.1:8000`.
        api_key: The key to send as a Bearer token, if the server needs one.
        timeout: The most seconds to wait for the server at any one step.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 10.0) -> None:
        headers = calls.default_headers(api_key)
        self._http = httpx.AsyncClient(base_url=url, headers=headers, timeout=timeout)

    async def predict(
        self,
        model: str,
        rows: Any,
        *,
        version: int | str | None = None,
        id: str | None = None,
        detail: bool = False,
        timeout_ms: float | None = None,
        context: Any = None,
        on_bad_row: str = "refuse",
    ) -> Reply:
        """Asks a model for a prediction and a decision on each row.

        Args:
            model: The model's name.
            rows: A list of rows, an array, a data frame, or a mapping of columns. A picture may be
                a path, a file's bytes, a Pillow image or a pydicom Dataset. A sequence may be an
                array of (steps, channels), or a frame of its own. For a single row, pass `[row]`.
            version: The version to ask. By default it is the model's current one.
            id: A name for the request, under which its outcomes can be reported. By default the
                server makes one.
            detail: Whether to add each member's answer and the gate's signals.
            timeout_ms: A deadline that the server enforces. Past it, the call fails with the code
                `deadline`.
            context: What is known of the rows beside their features, such as a symbol or a day.
                It is one mapping for all rows, a list with one for each, or a data frame.
            on_bad_row: With `"refuse"`, a faulty row fails the whole call. With `"abstain"`, that
                row abstains and the others are answered.

        Returns:
            The reply, with one prediction for each row, in order.
        """
        call = calls.predict(
            model,
            rows,
            version=version,
            id=id,
            detail=detail,
            timeout_ms=timeout_ms,
            context=context,
            on_bad_row=on_bad_row,
        )
        return await self._send(call)

    async def record_outcomes(
        self, model: str, outcomes: Iterable[Mapping[str, Any]]
    ) -> dict[str, int]:
        """Reports the true values of rows that were answered. The server needs a journal.

        Args:
            model: The model's name.
            outcomes: Each has a `value`, and names its row by `id` and `row`, or by its context
                in `where`. To correct an earlier outcome, add `amend` and `why`.

        Returns:
            How many outcomes were `recorded`, and how many were `repeated` and so not counted.
        """
        return await self._send(calls.record_outcomes(model, outcomes))

    async def review(self, model: str, id: str, row: int | None = None) -> dict[str, Any]:
        """Fetches the case of a row that was held for review. The server needs a journal.

        Args:
            model: The model's name.
            id: The id in the prediction's reply.
            row: The row's position in that request, from 0. It may be left out if the request had
                only one row.

        Returns:
            The case. Its `verdict` is None until a person resolves it.
        """
        return await self._send(calls.review(model, id, row))

    async def explain(
        self,
        model: str,
        id: str,
        row: int | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        after: int | None = None,
    ) -> dict[str, Any]:
        """Asks why an answer was what it was. The server needs a journal.

        Args:
            model: The model's name.
            id: The id in the prediction's reply.
            row: The position of one row in that request, from 0. By default all are explained.
            where: The context of the rows to explain, such as `{"symbol": "KO"}`.
            after: The `next` of the previous call, for the following page of rows.

        Returns:
            The version and its promise, and a page of `rows`. Each has its decision, its signals
            beside their thresholds, and any stop, case and outcome.
        """
        return await self._send(calls.explain(model, id, row, where, after))

    async def verdicts(self, model: str | None = None, *, after: int = 0) -> dict[str, Any]:
        """Fetches reviewers' new verdicts and amendments, in order. The server needs a journal.

        Args:
            model: The model's name. By default the verdicts are those of all models.
            after: The `next` of the previous call, or 0 to start from the first verdict.

        Returns:
            A page of `verdicts`, the `next` to pass as `after`, and whether there are `more`.
        """
        return await self._send(calls.verdicts(model, after))

    async def metadata(self, model: str, *, version: int | str | None = None) -> dict[str, Any]:
        """Describes one model.

        Args:
            model: The model's name.
            version: The version to describe. By default it is the model's current one.

        Returns:
            The same description as `GET /v1/models/NAME` gives.
        """
        return await self._send(calls.metadata(model, version))

    async def models(self) -> list[dict[str, Any]]:
        """Describes every model on the server.

        Returns:
            A description of each model's current version, as `metadata` gives it.
        """
        listing = await self._send(calls.MODELS)
        return list(listing["models"])

    async def ready(self) -> bool:
        """Asks whether every model can answer now.

        Returns:
            False if the server isn't ready or can't be reached. This method raises for neither.
        """
        try:
            await self._send(calls.READY)
        except DemurError:
            return False
        return True

    async def close(self) -> None:
        """Closes the client's connections, as leaving an `async with` block does."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _send(self, call: ApiCall[T]) -> T:
        request = call.request(self._http)
        try:
            response = await self._http.send(request)
        except httpx.HTTPError as error:
            raise calls.network_error(error, self._http.base_url) from error
        return call.result(response, self._http.base_url)
