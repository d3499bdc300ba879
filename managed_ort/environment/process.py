"""Keeping native work out of the way of `fork` and of the interpreter's exit."""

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
    def cancel(self, reason: type[BaseException]) -> None: ...


# The threads that are inside the runtime without the GIL, each with the control that stops its
# run, or with None for work that cannot be stopped.
in_flight: dict[int, Cancellable | None] = {}
# gevent replaces the `ident` of the main thread, but not its `native_id`.
_main = threading.main_thread()
main_thread = get_ident() if _main.native_id == get_native_id() else _main.ident
exiting = False
_accelerator_process: int | None = None
_fork_gate = safely_entered(threading.RLock())
_held_across_fork: list[handles.Handle] = []


@contextlib.contextmanager
def native_work() -> Iterator[None]:
    """Around loading and other slow calls: a fork or exit waits, and the log is delivered."""
    thread = get_ident()
    outermost = thread not in in_flight
    try:
        if outermost:
            with _fork_gate:
                in_flight[thread] = None
        if exiting and thread != main_thread:
            raise SystemExit  # ends a daemon thread quietly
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
    """`native_work` that waits for that of every other thread, and keeps more from starting."""
    with _fork_gate:
        _wait_for_native_work()
        with native_work():
            yield


def _wait_for_native_work() -> None:
    while None in others():
        time.sleep(0.001)


def use_accelerator() -> None:
    """Note that a device driver is in use, or refuse if that was the parent of a fork."""
    global _accelerator_process
    if _accelerator_process not in (None, os.getpid()):
        raise ForkError(
            "the parent process used a provider other than the CPU, and device drivers do not "
            "survive a fork. Start workers with the 'spawn' or 'forkserver' method."
        )
    _accelerator_process = os.getpid()


def after_fork(callback: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def others() -> list[Cancellable | None]:
    """What other threads are doing inside the runtime."""
    return [work for thread, work in in_flight.copy().items() if thread != get_ident()]


def _before_fork() -> None:
    """Loading takes process-wide native locks, which a child would inherit locked for good."""
    _fork_gate.acquire()
    _wait_for_native_work()
    # A child drops the other threads' `threading.local` data before it calls any hook of ours.
    for kind in api.SESSION, api.IO_BINDING, api.DEVICE_VALUE, api.VALUE:
        _held_across_fork.extend(kind.live.members())


def _resume_in_parent() -> None:
    held, _held_across_fork[:] = _held_across_fork[:], []
    _fork_gate.release()
    del held  # only now, since a release may take long


def _reset_in_child() -> None:
    global main_thread, _fork_gate
    main_thread, _fork_gate = get_ident(), safely_entered(threading.RLock())
    handles.disown_all()
    _held_across_fork.clear()
    in_flight.clear()
    records.clear()


class _LastWord:
    """Gets daemon threads out of the engine before the process destroys it under them.

    `atexit` drops its handlers only after calling them all, so `__del__` comes after those of the
    application, which may still need their threads to run models.
    """

    _due = False  # multiprocessing also drops the handlers, uncalled, in each child

    def __call__(self) -> None:
        self._due = True

    def __del__(self) -> None:
        global exiting
        exiting = self._due
        while exiting and (working := others()):
            for work in filter(None, working):
                work.cancel(SystemExit)
            time.sleep(0.001)
        logs.flush()


atexit.register(_LastWord())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_resume_in_parent,
        after_in_child=_reset_in_child,
    )
