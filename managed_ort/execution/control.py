"""RunControl: the options and the time limit of one run, and the means to cancel it."""

import math
import numbers
import sys
from collections.abc import Mapping
from time import monotonic
from typing import Protocol

from managed_ort._native import api
from managed_ort._native.functions import error_of
from managed_ort._native.handles import DeviceLock, Handle
from managed_ort._native.logs import records
from managed_ort.environment import deadlines, logs, process
from managed_ort.environment.os_threads import get_ident
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    ObjectDisposedError,
    RunCancelledError,
    RunTimeoutError,
)
from managed_ort.loading.native_options import for_run
from managed_ort.loading.native_session import NativeSession
from managed_ort.options.run import RunOptions
from managed_ort.values.adapter import Adapter

# Why work was cancelled, as the class of the exception that its caller gets.
Reason = type[BaseException]

_MESSAGES: dict[Reason, str] = {
    RunCancelledError: "the run was cancelled",
    ObjectDisposedError: "its Batcher was closed before the run",
    RunTimeoutError: "the run took longer than its timeout",
}
_LOCK_POLL_SECONDS = 0.005


class Runnable(Protocol):
    """A native `Call`, or what stands in for one on a session that captures graphs."""

    lock: DeviceLock | None

    def run(self, options: Handle) -> int | None: ...


class RunControl:
    """Holds the OrtRunOptions of a run, whose terminate flag is the only way to end it early.

    A timeout, a `CancellationToken`, Ctrl-C and the interpreter's exit all call `cancel`. The
    timer and the token refer to a control weakly, so a run that ends has nothing to unregister.
    """

    __slots__ = (
        "__weakref__",
        "_handle",
        "_has_arena",
        "_options",
        "adapters",
        "deadline",
        "reason",
    )

    def __init__(
        self, options: object = None, timeout: object = None, has_arena: bool = True
    ) -> None:
        if options is not None and not isinstance(options, RunOptions):
            raise InvalidTypeError(f"options: expected managed_ort.RunOptions, got {options!r}")
        self._options = options
        self._has_arena = has_arena
        self._handle: Handle | None = None  # made when a run first needs it
        self.deadline = math.inf if timeout is None else monotonic() + _seconds(timeout)
        self.reason: Reason | None = None
        # The control holds the native adapters, so closing a `LoraAdapter` cannot harm this run.
        self.adapters: tuple[Adapter, ...] = ()
        if options is not None and options.adapters:
            self.adapters = tuple(owner._use() for owner in options.adapters)

    @staticmethod
    def of(session: NativeSession, options: object, timeout: object) -> "RunControl | None":
        """The control for the arguments of a run. Most runs give neither, and need none."""
        if options is None and timeout is None:
            return None
        control = RunControl(options, timeout, session.options.cpu_arena)
        if control.adapters and session.device_adapters:
            control.adapters = tuple(map(session.device_adapters.on_device, control.adapters))
        return control

    @staticmethod
    def reusable() -> "RunControl":
        """A control for runs that have none of their own. It serves until it is cancelled."""
        control = RunControl()
        # It may last as long as the process, which `live_handles` must not report as a leak.
        api.RUN_OPTIONS.live.remove(control._create_options_and_register())
        return control

    @property
    def has_settings(self) -> bool:
        """Whether the options set more than a token and adapters, such as a tag or a log level."""
        return self._options is not None and self._options._has_native_settings

    @property
    def raw_settings(self) -> Mapping[str, object]:
        return self._options.config if self._options else {}

    def add_setting(self, key: str, value: str) -> None:
        """Add a raw setting, to a control that no other thread is using."""
        api.AddRunConfigEntry(self._handle or self._create_options_and_register(), key, value)

    def cancel(self, reason: Reason) -> None:
        """End the run before its next operator. Any thread may call this."""
        self.reason = self.reason or reason
        if self._handle:
            api.RunOptionsSetTerminate(self._handle)

    def register(self, work: process.Cancellable) -> None:
        """Have the token and the deadline cancel some work. Raises if it is too late to start."""
        if self._options and self._options.cancellation:
            self._options.cancellation._add_run(work)
        self.raise_if_cancelled()
        if self.deadline < math.inf:
            deadlines.cancel_at(self.deadline, work)

    def run(self, call: Runnable) -> int | None:
        """Call the runtime on this thread, without the GIL, and return the call's OrtStatus.

        If the run is cancelled, this raises the error for that reason instead.
        """
        options = self._handle or self._create_options_and_register()
        thread = get_ident()
        try:
            process.in_flight[thread] = self  # which lets the interpreter's exit cancel it
            if process.exiting and thread != process.main_thread:
                raise SystemExit  # which ends a daemon thread quietly
            if call.lock:
                status = self._run_with_lock(call, call.lock, options)
            else:
                status = call.run(options)
        finally:
            process.in_flight.pop(thread, None)
        if self.reason:
            # The runtime reports a cancelled run as a generic failure, which we discard.
            logs.flush(error_of(status) if status else None)
            raise error_for(self.reason)
        if records and not status:
            logs.flush()
        return status

    def _run_with_lock(self, call: Runnable, lock: DeviceLock, options: Handle) -> int | None:
        """Run on a device that takes one thread at a time. Cancelling ends the wait for it."""
        try:
            while not self.reason:
                if lock.acquire(timeout=_LOCK_POLL_SECONDS):
                    return call.run(options)
            return None
        finally:
            # Ctrl-C can strike in any Python call, so none may come before the release.
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # it was never acquired
                pass

    def _create_options_and_register(self) -> Handle:
        handle = for_run(self._options, self._has_arena)
        for adapter in self.adapters:
            api.RunOptionsAddActiveLoraAdapter(handle, adapter.handle)
        # The order matters. A `cancel` from another thread either finds the handle, or has set
        # `reason` in time for `register` to see it.
        self._handle = handle
        self.register(self)
        return handle

    def raise_if_cancelled(self) -> None:
        token = self._options and self._options.cancellation
        if token and token.cancelled:
            raise error_for(RunCancelledError)
        if self.deadline < math.inf and self.deadline <= monotonic():
            raise error_for(RunTimeoutError)
        if self.reason:
            raise error_for(self.reason)


def error_for(reason: Reason) -> BaseException:
    return reason(_MESSAGES[reason]) if reason in _MESSAGES else reason()


def _seconds(timeout: object) -> float:
    # `float` and `int` come first, because the check for an abstract class is slow.
    is_number = isinstance(timeout, (float, int, numbers.Real))
    if not is_number or not timeout >= 0:  # type: ignore[operator]
        raise InvalidArgumentError(f"timeout: expected seconds, 0 or more, got {timeout!r:.60}")
    try:
        return float(timeout)  # type: ignore[arg-type]
    except OverflowError:
        raise InvalidArgumentError(f"timeout: more than {sys.float_info.max:g} seconds") from None
