"""Keeping the threads that are inside the runtime from meeting a `fork` or the interpreter's exit.

A child that is forked while another thread loads a model inherits the runtime's process-wide locks
in their locked state, and hangs. A process that exits while a daemon thread is inside the runtime
destroys the runtime under that thread, and aborts. So each thread that enters the runtime without
the GIL is listed in `in_flight`, and hooks here make a fork and the exit wait for such threads.
"""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from managed_ort._native import api, handles
from managed_ort._native.logs import records
from managed_ort.environment import logs
from managed_ort.environment.os_threads import get_ident, get_native_id, safely_entered
from managed_ort.errors import ForkError


class Cancellable(Protocol):
    """A run or a load that another thread can end early."""

    def cancel(self, reason: type[BaseException]) -> None:
        """Make the work raise `reason` as soon as it can."""


# The threads that are inside the runtime without the GIL, by their ids. A thread in a run has the
# object that cancels that run. A thread in `native_work` has None.
in_flight: dict[int, Cancellable | None] = {}

# The id of the main thread. gevent replaces `ident` with a greenlet's id, so we ask the system
# ourselves if this is the main thread. gevent leaves `native_id` as it is.
_main = threading.main_thread()
main_thread = get_ident() if _main.native_id == get_native_id() else _main.ident

exiting = False  # once it is True, only the main thread may enter the runtime
_pid_that_uses_accelerator: int | None = None
_fork_gate = safely_entered(threading.RLock())  # whoever holds it keeps `native_work` from starting
_held_across_fork: list[handles.Handle] = []


@contextlib.contextmanager
def native_work() -> Iterator[None]:
    """Enclose a slow call into the runtime other than a run, such as loading a model.

    A fork or the exit waits for the block to end. What the runtime has logged is delivered after
    it. Blocks may be nested.
    """
    thread = get_ident()
    outermost = thread not in in_flight
    try:
        if outermost:
            with _fork_gate:
                in_flight[thread] = None
        if exiting and thread != main_thread:
            raise SystemExit  # ends a daemon thread without a traceback
        yield
    except Exception as error:
        logs.flush(error)
        raise
    finally:
        if outermost:
            in_flight.pop(thread, None)
    logs.flush()


@contextlib.contextmanager
def alone_in_the_runtime() -> Iterator[None]:
    """Like `native_work`, but no other thread is in such a block at the same time."""
    with _fork_gate:
        _wait_for_native_work()
        with native_work():
            yield


def others() -> list[Cancellable | None]:
    """The entries of `in_flight` for all threads but this one."""
    return [work for thread, work in in_flight.copy().items() if thread != get_ident()]


def use_accelerator() -> None:
    """Record that this process uses a device's driver. It raises if its parent already did."""
    global _pid_that_uses_accelerator
    if _pid_that_uses_accelerator not in (None, os.getpid()):
        raise ForkError(
            "the parent process used a provider other than the CPU, and device drivers do not "
            "survive a fork. Start workers with the 'spawn' or 'forkserver' method."
        )
    _pid_that_uses_accelerator = os.getpid()


def after_fork(callback: Callable[[], object]) -> None:
    """Have a function called in each forked child, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def _wait_for_native_work() -> None:
    """Wait for the other threads' `native_work`. Runs take no process-wide lock, and may go on."""
    while None in others():
        time.sleep(0.001)


def _before_fork() -> None:
    _fork_gate.acquire()
    _wait_for_native_work()
    # A child drops the other threads' `threading.local` data before it calls any hook of ours.
    # Releasing a session there would hang, so we hold every handle until the child has disowned it.
    for kind in api.SESSION, api.IO_BINDING, api.DEVICE_VALUE, api.VALUE:
        _held_across_fork.extend(kind.live.members())


def _resume_in_parent() -> None:
    held = _held_across_fork.copy()
    _held_across_fork.clear()
    _fork_gate.release()
    del held  # after the gate is open, since this may release a session, which is slow


def _reset_in_child() -> None:
    global main_thread, _fork_gate
    main_thread = get_ident()
    _fork_gate = safely_entered(threading.RLock())
    handles.disown_all()
    _held_across_fork.clear()
    in_flight.clear()
    records.clear()


class _AfterExitHandlers:
    """At exit, cancels the runs of daemon threads and waits until they have left the runtime.

    This must come after the application's own `atexit` handlers, which may still need their threads
    to run models. `atexit` first calls all handlers and then drops them, so we act in `__del__`.
    """

    # `multiprocessing` drops the handlers in each child without calling them. That is no exit.
    _was_called = False

    def __call__(self) -> None:
        self._was_called = True

    def __del__(self) -> None:
        global exiting
        exiting = self._was_called
        while exiting and (working := others()):
            for work in filter(None, working):
                work.cancel(SystemExit)
            time.sleep(0.001)
        logs.flush()


atexit.register(_AfterExitHandlers())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_resume_in_parent,
        after_in_child=_reset_in_child,
    )
