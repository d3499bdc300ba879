"""What can stop a run, and the one switch that does it."""

import numbers
import time
from typing import NamedTuple

from managed_ort._native import api
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    RunCancelledError,
    RunTimeoutError,
)
from managed_ort.options.run import CancellationToken, RunOptions

_SETTERS = {
    "tag": "RunOptionsSetRunTag",
    "log_level": "RunOptionsSetRunLogSeverityLevel",
    "log_verbosity": "RunOptionsSetRunLogVerbosityLevel",
}
_MESSAGES: dict[type[BaseException], str] = {
    RunCancelledError: "the run was cancelled",
    RunTimeoutError: "the run took longer than its timeout",
}


class Limits(NamedTuple):
    """The `options` and `timeout` of one call."""

    options: RunOptions | None = None
    deadline: float | None = None  # on the monotonic clock
    tokens: tuple[CancellationToken, ...] = ()


def limits_of(options: object, timeout: object) -> Limits | None:
    if options is None and timeout is None:
        return None
    if not isinstance(options, RunOptions | None):
        raise InvalidTypeError(f"options: expected managed_ort.RunOptions, got {options!r}")
    deadline = None
    if timeout is not None:
        if not isinstance(timeout, float | int | numbers.Real) or not float(timeout) >= 0:
            raise InvalidArgumentError(f"timeout: expected seconds, 0 or more, got {timeout!r}")
        deadline = time.monotonic() + float(timeout)
    return Limits(
        options, deadline, (options.cancellation,) if options and options.cancellation else ()
    )


class Switch:
    """An OrtRunOptions, whose terminate flag stops its runs between two operators."""

    def __init__(self, options: RunOptions | None = None) -> None:
        self.handle = handle = api.CreateRunOptions()
        self.reason: type[BaseException] | None = None
        if options is not None:
            for field, setter in _SETTERS.items():
                if (value := getattr(options, field)) is not None:
                    getattr(api, setter)(handle, getattr(value, "value", value))
            shrink = (
                {"memory.enable_memory_arena_shrinkage": "cpu:0"} if options.shrink_arena else {}
            )
            for key, value in (shrink | dict(options.config)).items():
                api.AddRunConfigEntry(handle, key, value)

    def stop(self, reason: type[BaseException]) -> None:
        """The engine reports a generic failure, so the reason is kept here."""
        if self.reason in (None, KeyboardInterrupt):  # an interrupted run may be started again
            self.reason = reason
        api.RunOptionsSetTerminate(self.handle)


def error_for(reason: type[BaseException]) -> BaseException:
    return reason(_MESSAGES[reason]) if reason in _MESSAGES else reason()
