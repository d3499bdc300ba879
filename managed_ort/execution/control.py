"""Stopping a run: a timeout, a token, Ctrl-C and the exit all set one native flag."""

import functools
import math
import numbers
import sys
from time import monotonic, perf_counter_ns

from managed_ort._native import api
from managed_ort._native.call import Call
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
from managed_ort.options.run import RunOptions
from managed_ort.values.adapter import Adapter

_MESSAGES: dict[type[BaseException], str] = {
    RunCancelledError: "the run was cancelled",
    ObjectDisposedError: "its Batcher was closed before the run",
    RunTimeoutError: "the run took longer than its timeout",
}


class RunControl:
    """The `options` and `timeout` of one call, and the OrtRunOptions that stands for them.

    A token and the timer refer to it weakly, so nothing has to be undone when the call ends.
    """

    __slots__ = (
        "__weakref__",
        "_deadline",
        "_handle",
        "_has_arena",
        "_options",
        "adapters",
        "reason",
        "serials",
    )

    def __init__(
        self, options: object = None, timeout: object = None, has_arena: bool = True
    ) -> None:
        if options is not None and not isinstance(options, RunOptions):
            raise InvalidTypeError(f"options: expected managed_ort.RunOptions, got {options!r}")
        self._options, self._has_arena = options, has_arena
        self._deadline = math.inf if timeout is None else monotonic() + _seconds(timeout)
        self._handle: Handle | None = None
        self.adapters: tuple[Adapter, ...] = ()  # held, so that closing one does not harm this run
        self.serials: tuple[int, ...] = ()  # theirs
        for owner in () if options is None else options.adapters:
            self.adapters += (adapter := owner._use(),)
            self.serials += (adapter.serial,)
        self.reason: type[BaseException] | None = None  # why it was stopped

    @classmethod
    def unlimited(
        cls, options: RunOptions | None = None, adapters: "tuple[Adapter, ...]" = ()
    ) -> "RunControl":
        """A control that many runs share, and that `live_handles` leaves out."""
        control = cls(options)
        control.adapters = adapters
        api.RUN_OPTIONS.live.remove(control.native_options())
        return control

    @property
    def is_for_one_run(self) -> bool:
        """Whether it does more than choose adapters and stop the run."""
        return self._options is not None and self._options._is_for_one_run

    def allows_a_brief_run(self) -> bool:
        """Whether a run too brief to stop may go without this. Raises if it must not start."""
        self._raise_if_stopped()
        return self._options is None or not self._options._is_for_one_run

    def _raise_if_stopped(self) -> None:
        if self._options and (token := self._options.cancellation) and token._cancelled:
            raise error_for(RunCancelledError)
        if self._deadline < math.inf and self._deadline <= monotonic():
            raise error_for(RunTimeoutError)
        if self.reason:
            raise error_for(self.reason)

    def watch(self, work: process.Stoppable) -> None:
        """Have the token and the deadline stop some work, or raise if they already would."""
        if self._options and self._options.cancellation:
            self._options.cancellation._stops(work)
        self._raise_if_stopped()
        if self._deadline < math.inf:
            deadlines.stop_at(self._deadline, work)

    def stop(self, reason: type[BaseException]) -> None:
        """Stop the run at its next operator. The engine reports a generic failure for that."""
        self.reason = self.reason or reason
        if self._handle:
            api.RunOptionsSetTerminate(self._handle)

    def native_options(self) -> Handle:
        if self._handle is None:
            handle = for_run(self._options, self._has_arena)
            for adapter in self.adapters:
                api.RunOptionsAddActiveLoraAdapter(handle, adapter.handle)
            self._handle = handle
            self.watch(self)  # after that, so that a `stop` either finds the handle or is seen here
        return self._handle

    def launch(self, call: Call) -> int:
        """Call the engine on this thread, and raise its failure. Returns the nanoseconds taken."""
        thread, options = get_ident(), self._handle or self.native_options()
        try:
            process.in_flight[thread] = self
            if process.exiting and thread != process.main_thread:
                raise SystemExit  # ends a daemon thread quietly
            started = perf_counter_ns()
            status = self._locked(call.lock, call, options) if call.lock else call.invoke(options)
            elapsed = perf_counter_ns() - started
        finally:
            process.in_flight.pop(thread, None)
        if status or records or self.reason:
            error = error_of(status) if status else None
            logs.flush(error)
            if self.reason:
                raise error_for(self.reason)
            if error:
                raise error
        return elapsed

    def _locked(self, lock: DeviceLock, call: Call, options: Handle) -> int | None:
        """`invoke` with a device's lock. The wait for that ends when the run is stopped."""
        try:
            while not self.reason:
                if lock.acquire(timeout=0.005):
                    return call.invoke(options)
            return None
        finally:
            try:  # noqa: SIM105 (Ctrl-C could land in any call before the release)
                lock.release()
            except RuntimeError:  # it was never acquired
                pass


def brief_options(adapters: "tuple[Adapter, ...]") -> Handle:
    """For runs that keep the GIL. A worker thread that logged would wait for it for ever.

    They do not keep the adapters alive, so only a run that holds those may use them.
    """
    config = {"disable_synchronize_execution_providers": True}  # they have no device to wait for
    options = RunOptions(log_level="fatal", config=config)
    return RunControl.unlimited(options, adapters).native_options()


plain_brief_options = functools.cache(lambda: brief_options(()))


def error_for(reason: type[BaseException]) -> BaseException:
    return reason(_MESSAGES[reason]) if reason in _MESSAGES else reason()


def _seconds(timeout: object) -> float:
    if not isinstance(timeout, (float, int, numbers.Real)) or not timeout >= 0:  # type: ignore[operator]
        raise InvalidArgumentError(f"timeout: expected seconds, 0 or more, got {timeout!r:.60}")
    try:
        return float(timeout)
    except OverflowError:
        raise InvalidArgumentError(f"timeout: more than {sys.float_info.max:g} seconds") from None
