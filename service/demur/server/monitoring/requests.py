"""Counts and logs each request. An error's message may quote a value, so only its code is kept."""

import logging
import time
from bisect import bisect_left

from demur.core.replies import new_id
from demur.errors import DemurError
from demur.server.monitoring.counters import Counters, one_by_one
from demur.server.monitoring.series import SECONDS, Series

_STATUSES = (200, 400, 401, 403, 404, 405, 409, 413, 422, 500, 503, 504)
_PLACES = {status: place for place, status in enumerate(_STATUSES)}
_FAILURES_LOGGED = 100  # in a second, so that the log doesn't deepen an overload

log = logging.getLogger("demur.requests")


class Requests:
    """A model that doesn't exist gets empty labels, so that callers can't make new ones."""

    def __init__(
        self, counters: Counters, logs_all: bool, model: str = "", version: str = ""
    ) -> None:
        labels = (("model", model), ("version", version))
        by_status = [
            Series("demur_requests", "Requests answered.", (*labels, ("status", str(status))))
            for status in _STATUSES
        ]
        text = "From a request's arrival to its reply."
        duration = Series("demur_request_duration_seconds", text, labels, SECONDS)
        self._cells = one_by_one(counters.block([*by_status, duration]))
        self._labels, self._logs_all = dict(labels), logs_all
        self._second = self._logged = 0

    def answered(self, request_id: str, arrived: float) -> None:
        seconds = self._count(200, arrived)
        if self._logs_all:
            self._log(logging.INFO, request_id, seconds, status=200)

    def failed(self, error: DemurError, arrived: float, request_id: str | None = None) -> None:
        """It gives the error an id, by which its caller can find it in the log."""
        seconds = self._count(error.status, arrived)
        error.request_id = request_id or new_id()
        second = int(arrived + seconds)
        self._second, self._logged = second, 1 + self._logged * (second == self._second)
        if self._logs_all or self._logged <= _FAILURES_LOGGED:
            outcome = {"status": error.status, "code": error.code}
            self._log(logging.WARNING, error.request_id, seconds, **outcome)

    def _count(self, status: int, arrived: float) -> float:
        cells, seconds = self._cells, time.perf_counter() - arrived
        cells[_PLACES[status]] += 1
        cells[len(_STATUSES) + bisect_left(SECONDS, seconds)] += 1
        cells[-1] += seconds
        return seconds

    def _log(self, level: int, request_id: str, seconds: float, **outcome: object) -> None:
        fields = {"id": request_id, **self._labels, **outcome, "ms": round(1000 * seconds, 3)}
        log.log(level, "request", extra={"fields": fields})
