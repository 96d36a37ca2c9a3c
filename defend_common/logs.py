"""The log of a command and of its child processes, on standard error.

Write to `logging.getLogger("defend")`. Figures passed as `extra={"fields": {...}}` become keys of
the JSON format.
"""

import json
import logging
import os
from datetime import UTC, datetime

from defend_common.errors import FAILED, FATAL, InputError, Unavailable, input_problem
from defend_common.text import printable

FORMATS = ("text", "json")
FORMAT_VARIABLE = "DEFEND_LOG_FORMAT"
"""The environment variable that chooses among `FORMATS`. Child processes inherit it."""
log = logging.getLogger("defend")


class _Plain(logging.Formatter):
    """The message alone. Further lines are indented, so that none can pose as another entry."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))


class _Text(_Plain):
    def format(self, record: logging.LogRecord) -> str:
        return f"{_time(record)} {record.levelname:<7} {super().format(record)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": _time(record), "level": record.levelname, "message": record.getMessage()}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}), default=str)


def log_briefly() -> None:
    """Log bare messages, as suits a command that ends at once."""
    _install(_Plain())


def log_as_service() -> None:
    """Log with times and levels, in the format that `FORMAT_VARIABLE` names."""
    chosen = os.environ.get(FORMAT_VARIABLE) or "text"
    if chosen not in FORMATS:
        raise InputError(f"{FORMAT_VARIABLE} must be {' or '.join(FORMATS)}, not {chosen!r}")
    _install(_Json() if chosen == "json" else _Text())


def log_failure(error: Exception) -> int:
    """Log the error that ends this process, and return the exit status for it."""
    if (problem := input_problem(error)) is not None:
        log.error("defend: error: %s", problem)
        return FATAL
    if isinstance(error, Unavailable):
        log.error("defend: error: %s", error)
    else:
        log.error("defend: internal error; please report it with this traceback", exc_info=error)
    return FAILED


def _install(formatter: logging.Formatter) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def _time(record: logging.LogRecord) -> str:
    return f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%SZ}"
