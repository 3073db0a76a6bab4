"""The server's log, on standard error. It never holds a feature's value."""

import datetime
import json
import logging
import traceback
from typing import Any

from demur.flags import with_flags


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        heading = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": logging.getLevelName(record.levelno).lower().replace("note", "info"),
            "message": with_flags(record.getMessage()),
        }
        fields: dict[str, Any] = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[0]:
            # Not the exception's message, which may quote its input.
            frames = traceback.extract_tb(record.exc_info[2])
            fields["exception"] = record.exc_info[0].__name__
            fields["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        if self._as_json:
            return json.dumps(heading | fields)
        pairs = [f"{name}={json.dumps(value)}" for name, value in fields.items()]
        return " ".join([*heading.values(), *pairs])


def configure_logs(as_json: bool) -> None:
    """Sends all of this process's logs to standard error, as JSON or as plain lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("demur").setLevel(logging.INFO)
