"""Passing the runtime's log to Python's `logging`.

The runtime logs while it holds its own locks, where no Python code may run. So its callback only
queues each record, and `flush` delivers them once the C call has returned.
"""

import functools
import logging

from managed_ort._native.functions import decode
from managed_ort._native.logs import Record, records
from managed_ort._native.messages import one_line, without_source
from managed_ort.environment.fields import Choice
from managed_ort.errors import OnnxRuntimeError, printable


@functools.cache
def logger() -> logging.Logger:
    ours = logging.getLogger("managed_ort")
    ours.addHandler(logging.NullHandler())  # without a handler, `logging` prints to stderr
    return ours


class LogLevel(Choice):
    """The least severity that the runtime reports."""

    VERBOSE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4


_PYTHON_LEVELS = {
    LogLevel.VERBOSE: logging.DEBUG,
    LogLevel.INFO: logging.INFO,
    LogLevel.WARNING: logging.WARNING,
    LogLevel.ERROR: logging.ERROR,
    LogLevel.FATAL: logging.CRITICAL,
}
# Messages that are demoted to the debug level. The first two repeat an error that is raised anyway.
# The last complains of a shape that the model's exporter declared, which a user cannot change.
_NOISE = (
    "Non-zero status code returned while running",
    "Exception during initialization",
    "Expected shape from model of",
)


def flush(raised: BaseException | None = None) -> None:
    """Deliver the queued records to the logger.

    If an error is being `raised`, the text of each error record is added to its message, since the
    log is often the only place where the runtime gives the cause. The record is then demoted.
    """
    while records:
        try:
            record = records.popleft()
        except IndexError:  # another thread took the last one
            return
        _deliver(record, raised)


def _deliver(record: Record, raised: BaseException | None) -> None:
    _, severity, _, raw_log_id, location, raw_message = record
    level = _PYTHON_LEVELS[LogLevel(severity)]
    message = one_line(decode(raw_message))
    if message.startswith(_NOISE):
        level = logging.DEBUG
    elif isinstance(raised, OnnxRuntimeError) and level >= logging.ERROR:
        level = logging.DEBUG
        cause = without_source(message)
        if cause not in str(raised):
            raised.args = (f"{raised} ({cause})",)
    log_id = printable(decode(raw_log_id or b""))
    extra = {"ort_log_id": log_id, "ort_location": decode(location or b"")}
    logger().log(level, "[%s] %s", log_id, message, extra=extra)
