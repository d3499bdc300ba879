"""Making one native run stoppable: by a timeout, a token, Ctrl-C or the interpreter's exit."""

import time
from collections.abc import Callable
from signal import SIGINT, getsignal, set_wakeup_fd
from threading import get_ident

from managed_ort._native import api
from managed_ort._native.functions import error_of
from managed_ort._native.handles import Handle
from managed_ort._native.logs import records
from managed_ort.environment import logs, process
from managed_ort.errors import RunCancelledError, RunTimeoutError
from managed_ort.execution.limits import Limits, Switch, error_for
from managed_ort.execution.watcher import watcher

Invoke = Callable[[Handle], int | None]  # takes an OrtRunOptions, and returns an OrtStatus

# Runs with no limits share a switch: one for the main thread, which Ctrl-C trips, and one for
# all others, which only the exit trips.
_shared: dict[bool, Switch] = {}


def run(invoke: Invoke, limits: Limits | None) -> int:
    """Call the engine and raise its failure. Returns the nanoseconds that it took."""
    if limits is None:
        elapsed = _run(invoke, _shared_switch(get_ident() == process.main_thread))
    else:
        elapsed = _run_limited(invoke, limits)
    if elapsed is not None:
        return elapsed
    # Ctrl-C stopped it, and the handler did not raise. That of `asyncio.run` only cancels the
    # task, which is stuck here. For any other, start again, as with an interrupted system call.
    if getattr(getattr(getsignal(SIGINT), "func", None), "__module__", "") == "asyncio.runners":
        raise KeyboardInterrupt
    return run(invoke, limits)


def _shared_switch(on_main: bool) -> Switch:
    switch = _shared.get(on_main)
    if switch is None or switch.reason:
        switch = _shared[on_main] = Switch()
        api.RUN_OPTIONS.live.remove(switch.handle)
    return switch


def _run_limited(invoke: Invoke, limits: Limits) -> int | None:
    switch = Switch(limits.options)
    try:
        watch(switch, limits)
        return _run(invoke, switch)
    finally:
        unwatch(switch, limits)


def watch(work: process.Stoppable, limits: Limits) -> None:
    """Have the limits stop some work, or raise if they already would. `unwatch` must follow."""
    for token in limits.tokens:
        token._runs.add(work)
        if token._cancelled:
            raise error_for(RunCancelledError)
    if limits.deadline is not None:
        if limits.deadline <= time.monotonic():
            raise error_for(RunTimeoutError)
        watcher().stop_at(limits.deadline, work)


def unwatch(work: process.Stoppable, limits: Limits) -> None:
    for token in limits.tokens:
        token._runs.discard(work)
    if limits.deadline is not None:
        watcher().deadlines.pop(work, None)


def _run(invoke: Invoke, switch: Switch) -> int | None:
    thread, displaced = get_ident(), None
    try:
        process.in_flight[thread] = switch
        if thread == process.main_thread:
            watching = watcher()
            try:
                # Python looks for signals after a call, but not after unpacking. A plain call
                # could be interrupted before its result is stored, and lose the descriptor.
                (displaced,) = map(set_wakeup_fd, (watching.wakeup_fd,))
            except ValueError:  # an embedded interpreter, whose signals go to another thread
                process.main_thread = None
            else:
                if displaced != watching.wakeup_fd:
                    watching.displaced_fd = displaced
        elif process.exiting:
            raise SystemExit  # ends a daemon thread quietly
        started = time.perf_counter_ns()
        status = invoke(switch.handle)
        elapsed = time.perf_counter_ns() - started
    finally:
        try:
            if displaced is not None:
                set_wakeup_fd(displaced)
        except (OSError, ValueError):  # the application had closed it
            set_wakeup_fd(-1)
        finally:
            process.in_flight.pop(thread, None)
    if status or records or switch.reason:
        error = error_of(status) if status else None
        logs.flush(error)
        if switch.reason is KeyboardInterrupt:
            return None if error else elapsed
        if switch.reason:
            raise error_for(switch.reason)
        if error:
            raise error
    return elapsed
