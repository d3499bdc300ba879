"""Ctrl-C during a run. No signal handler is replaced, and no run is started twice.

Python calls a signal's handler only between bytecodes of the main thread. So a run on that thread,
unless the graph proves it short, is made in one of two ways:

- Python's own SIGINT handler is sure to raise. The run stays on the main thread, and a watcher
  thread stops it when the signal comes.
- Any other handler may return, and the run must then go on. A worker makes the run, while the main
  thread waits where the handler can be called at once. That costs some 40 µs, so a run that is
  expected to be short stays on the main thread, and the handler follows it.
"""

import contextlib
import functools
import os
import sys
from _signal import SIGINT, default_int_handler, getsignal, set_wakeup_fd  # type: ignore[import-not-found]
from collections.abc import Callable
from typing import TypeVar

from managed_ort._native.call import Call
from managed_ort.environment import process
from managed_ort.environment.os_threads import Empty, Queue, get_ident, start_thread
from managed_ort.environment.workers import Job, pool
from managed_ort.execution.control import RunControl
from managed_ort.execution.request import SHORT_NANOSECONDS, Request

C = TypeVar("C", bound=RunControl)
W = TypeVar("W")
T = TypeVar("T")
POLL_SECONDS = 0.05  # a signal does not end a wait on Windows, nor one that has only just begun
_MARK = b"\0"  # no signal has this number
_exit_only = functools.cache(RunControl.unlimited)  # for runs that nothing but the exit stops


def guard(call: Call, control: RunControl | None, request: Request) -> int:
    """`RunControl.launch`, in the way that this thread and the SIGINT handler need."""
    if process.exiting:  # which stops the shared control, while the main thread may still run
        return (control or RunControl()).launch(call)
    if request.fastest < SHORT_NANOSECONDS or get_ident() != process.main_thread:
        return (control or _exit_only()).launch(call)
    handler = getsignal(SIGINT)
    if handler is default_int_handler:
        return _watcher().watch(RunControl.launch, call, control)
    if not callable(handler) or request.is_expected_short():
        elapsed = (control or _exit_only()).launch(call)
    else:
        elapsed = _hand_over(RunControl.launch, call, control or RunControl(), handler)
    request.note_duration(elapsed)
    return elapsed


def guard_long_work(launch: Callable[[C, W], T], work: W, control: C) -> T:
    """`launch(control, work)` in the same way, for what is never short: opening a model."""
    handler = None if process.exiting or get_ident() != process.main_thread else getsignal(SIGINT)
    if handler is default_int_handler:
        return _watcher().watch(launch, work, control)
    return (
        _hand_over(launch, work, control, handler) if callable(handler) else launch(control, work)
    )


class _Watcher:
    """A thread that sleeps on a pipe, to which Python's C handler writes each signal's number.

    The pipe is the "wakeup descriptor" only during a run. The application's own gets its signals
    passed on. Descriptors have a flag that cannot be read, so it comes back as the quiet choice.
    """

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        self._displaced = -1
        self._running: RunControl | None = None
        self._shared: RunControl | None = None  # for runs that have no control of their own
        self._marks_written = self._marks_read = 0
        if os.name == "posix":
            os.set_blocking(self._writer, False)
        process.after_fork(self._close_in_child)
        with contextlib.suppress(RuntimeError):  # no thread can start during the exit
            start_thread(self._listen, ())

    def watch(self, launch: Callable[[C, W], T], work: W, control: C | None) -> T:
        if control is None:
            self._shared = self._shared or RunControl.unlimited()
            control = self._shared  # type: ignore[assignment]
        outer, displaced = self._running, None  # another signal's handler may run a model too
        try:
            try:
                self._running = control
                try:
                    # Python handles signals after a call, but not after unpacking. A plain call
                    # could be interrupted before its result is stored, and lose the descriptor.
                    (displaced,) = map(set_wakeup_fd, (self._writer,))
                    if displaced != self._writer:
                        self._displaced = displaced
                except (OSError, ValueError):  # an embedded interpreter, which gets no signals
                    pass
                return launch(control, work)  # type: ignore[arg-type]
            finally:
                self._running = outer
                try:
                    if displaced is not None:
                        set_wakeup_fd(displaced, warn_on_full_buffer=False)
                except (OSError, ValueError):  # the application had closed it
                    set_wakeup_fd(-1)
        except KeyboardInterrupt:
            # The thread may not have read this signal yet. It ignores what comes before the mark,
            # and so cannot stop a later run for it.
            self._shared = None
            self._marks_written += 1
            os.write(self._writer, _MARK)
            raise

    def _listen(self) -> None:
        while byte := os.read(self._reader, 1):
            if byte == _MARK:
                self._marks_read += 1
            else:
                self._deliver(byte)

    def _deliver(self, signal: bytes) -> None:
        running = self._running  # first, since a later run starts only after the mark is counted
        if signal[0] == SIGINT and running and self._marks_read == self._marks_written:
            running.stop(KeyboardInterrupt)
        if os.name == "posix":  # on Windows it only wakes a loop, which is awake
            with contextlib.suppress(OSError):  # there is none, or it is full or closed
                os.write(self._displaced, signal)

    def _close_in_child(self) -> None:
        """A child has no such thread, and its signals must not reach the parent's."""
        if self._writer >= 0:
            _watcher.cache_clear()
            if self._running:
                set_wakeup_fd(self._displaced, warn_on_full_buffer=False)
            os.close(self._reader)
            os.close(self._writer)
            self._writer = -1


_watcher = functools.cache(_Watcher)


def _hand_over(launch: Callable[[C, W], T], work: W, control: C, handler: object) -> T:
    finished: Queue[None] = Queue()
    job = Job(functools.partial(launch, control, work), functools.partial(finished.put, None))
    presses = _asyncio_presses(handler)
    try:
        pool.submit(job.work)
        if presses and _cancellation_is_waiting():
            raise KeyboardInterrupt
        while not job.finished:
            with contextlib.suppress(Empty):
                finished.get(timeout=POLL_SECONDS)
            if not job.finished and _asyncio_presses(handler) > presses:
                raise KeyboardInterrupt
    except BaseException:  # whatever any signal's handler has raised
        while not job.finished:  # the engine still has the inputs, and any `out` buffers
            with contextlib.suppress(BaseException):
                control.stop(KeyboardInterrupt)
                job.withdraw(KeyboardInterrupt())
                finished.get(timeout=POLL_SECONDS)
        job.discard_result()
        raise
    return job.result()


def _asyncio_presses(handler: object) -> int:
    """How often the handler of `asyncio.run` was called. It cancels a task, which a run blocks."""
    runner = getattr(getattr(handler, "func", None), "__self__", None)
    return getattr(runner, "_interrupt_count", 0)


def _cancellation_is_waiting() -> bool:
    """Whether this task was cancelled just now, and will learn of it only at its next `await`."""
    with contextlib.suppress(RuntimeError):
        return getattr(sys.modules["asyncio"].current_task(), "_must_cancel", False)
    return False
