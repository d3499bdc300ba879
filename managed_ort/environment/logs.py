"""Passing the runtime's log to Python's `logging`."""

import contextlib
import functools
import logging

from managed_ort._native.functions import decode
from managed_ort._native.logs import records
from managed_ort._native.messages import one_line, without_source
from managed_ort.environment.fields import Choice
from managed_ort.errors import OnnxRuntimeError, printable


@functools.cache
def logger() -> logging.Logger:
    ours = logging.getLogger("managed_ort")
    ours.addHandler(logging.NullHandler())  # or `logging` itself would print warnings
    return ours


class LogLevel(Choice):
    """The least severity that the runtime reports."""

    VERBOSE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4


_PYTHON_LEVELS = (10, 20, 30, 40, 50)  # from logging.DEBUG to logging.CRITICAL
# Failures that the runtime also returns, and a complaint about exporters that nobody can act on.
_NOISE = (
    "Non-zero status code returned while running",
    "Exception during initialization",
    "Expected shape from model of",
)


def flush(raised: BaseException | None = None) -> None:
    """Deliver the queued records. An error record goes into what is being `raised` instead."""
    with contextlib.suppress(IndexError):  # other threads drain the queue too
        while True:
            _, severity, _, log_id, place, raw_message = records.popleft()
            message = one_line(decode(raw_message))
            if message.startswith(_NOISE):
                severity = 0
            elif isinstance(raised, OnnxRuntimeError) and severity >= LogLevel.ERROR.value:
                severity = 0
                cause = without_source(message)
                if cause not in str(raised):  # this is often the only place that has it
                    raised.args = (f"{raised} ({cause})",)
            source = printable(decode(log_id or b""))
            extra = {"ort_log_id": source, "ort_location": decode(place or b"")}
            logger().log(_PYTHON_LEVELS[severity], "[%s] %s", source, message, extra=extra)
