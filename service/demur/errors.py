"""The one family of errors that users see, as a line in a terminal or as an HTTP reply."""

import logging
from collections.abc import Sequence
from typing import Any


class DemurError(Exception):
    """Reports a failure that the user can mend. Its message says what, where and what to do.

    Attributes:
        status: The HTTP status.
        code: A stable name for programs, such as `invalid-row` or `deadline`.
        row: The position of the row at fault, from 0 whatever a frame's index is, or None.
        feature: The name of the feature at fault, or None.
        request_id: The id under which the server logged the request, or None.
    """

    status = 500
    code = "internal"
    request_id: str | None = None  # as in the server's log

    def __init__(self, message: str, *, row: int | None = None, feature: str | None = None) -> None:
        super().__init__(message)
        self.row = row
        self.feature = feature

    def to_json(self) -> dict[str, Any]:
        body = {"error": str(self), "code": self.code, "row": self.row, "feature": self.feature}
        body["id"] = self.request_id
        return {key: value for key, value in body.items() if value is not None}


class UnreadableError(DemurError):
    status, code = 400, "unreadable"


class UnauthorizedError(DemurError):
    status, code = 401, "unauthorized"


class ForbiddenError(DemurError):
    status, code = 403, "forbidden"


class NotFoundError(DemurError):
    status, code = 404, "not-found"


class MethodError(DemurError):
    status, code = 405, "method-not-allowed"


class ConflictError(DemurError):
    status, code = 409, "conflict"


class LimitError(DemurError):
    status, code = 413, "too-large"


class RequestError(DemurError):
    status, code = 422, "invalid-request"


class RowError(DemurError):
    status, code = 422, "invalid-row"


class DataError(DemurError):
    status, code = 422, "invalid-data"


class GateError(DemurError):
    status, code = 422, "invalid-gate"


class ExportError(DemurError):
    status, code = 422, "export-refused"


class TrainingError(DemurError):
    status, code = 422, "training-refused"


class CompressionError(DemurError):
    status, code = 422, "compression-refused"


class CalibrationError(DemurError):
    status, code = 422, "calibration-refused"


class UnfairRowsError(CalibrationError):
    """Rows that are no test of the members, whatever the options."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"{finding} Nothing was written.")


class UnprovenError(CalibrationError):
    """Rows that can't support a gate. For one subgroup of several, `why` is no refusal."""

    def __init__(self, finding: str, advice: str = "") -> None:
        super().__init__(f"{finding}, so nothing was written. {advice}")
        self.why = f"{finding}. {advice}"


class PromiseError(DemurError):
    status, code = 422, "check-failed"


class InferenceError(DemurError):
    status, code = 500, "inference-failed"


class BundleError(DemurError):
    status, code = 503, "invalid-bundle"


class ProviderError(DemurError):
    status, code = 503, "provider-unavailable"


class BusyError(DemurError):
    status, code = 503, "busy"


class NotReadyError(DemurError):
    status, code = 503, "not-ready"


class HungError(NotReadyError):
    """A thread of this worker has stopped making progress."""


class JournalError(DemurError):
    status, code = 503, "journal-unavailable"


class KeysError(DemurError):
    status, code = 503, "keys-unavailable"


class MemberLostError(DemurError):
    status, code = 503, "member-unavailable"


class DeviceLostError(MemberLostError):
    code = "device-lost"


class UnreachableError(DemurError):
    status, code = 503, "unreachable"


class DeadlineError(DemurError):
    status, code = 504, "deadline"


def as_demur_error(error: Exception) -> DemurError:
    """Anything else is a bug: its details go to the log, and not to the caller."""
    if isinstance(error, DemurError):
        return error
    logging.getLogger("demur").error("A request failed.", exc_info=error)
    return DemurError("The server failed on this request, and its log has the cause.")


def quoted(value: object, limit: int = 60) -> str:
    """A user's text made fit for a message: escaped, on one line, and short."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listed(names: Sequence[object], limit: int = 12) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more


def cause(error: BaseException, limit: int = 300) -> str:
    """The first line of another library's error, which can run to hundreds."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__
