"""A thread that cancels the main thread's run when Ctrl-C is pressed."""

import contextlib
import functools
import os
from _signal import SIGINT, set_wakeup_fd  # type: ignore[import-not-found]
from collections.abc import Callable
from typing import TypeVar

from managed_ort.environment import process
from managed_ort.environment.os_threads import start_thread
from managed_ort.execution.control import RunControl

T = TypeVar("T")

_MARK = b"\0"  # no signal has this number


class SignalWatcher:
    """Sleeps on a pipe, to which Python's C-level handler writes the number of each signal.

    The pipe is Python's wakeup descriptor (see `signal.set_wakeup_fd`) only during a run. If the
    application has a descriptor of its own, the watcher passes each signal on to it. Python cannot
    tell us the application's `warn_on_full_buffer` setting, so we restore its descriptor with that
    set to False.
    """

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        self._application_fd = -1
        self._watched: RunControl | None = None
        self._shared_control: RunControl | None = None
        # Once `KeyboardInterrupt` has been raised, its signal may still lie unread in the pipe,
        # and must not cancel the next run. So we write a mark behind it, and the thread cancels
        # nothing until it has read every mark.
        self._marks_written = 0
        self._marks_read = 0
        if os.name == "posix":
            os.set_blocking(self._writer, False)
        process.after_fork(self._close_in_child)
        with contextlib.suppress(RuntimeError):  # no thread can start during the exit
            start_thread(self._listen, ())

    def shared_control(self) -> RunControl:
        """The control for watched runs that have none of their own. Ctrl-C replaces it."""
        if self._shared_control is None:
            self._shared_control = RunControl.reusable()
        return self._shared_control

    def watch(self, control: RunControl, work: Callable[[], T]) -> T:
        """Call `work` on the main thread, and cancel `control` if SIGINT arrives meanwhile.

        Ctrl-C can raise after any call in here, so the descriptor is swapped and restored without
        helper functions.
        """
        outer = self._watched  # the handler of another signal may start a run inside a run
        previous_fd = None
        try:
            try:
                self._watched = control
                try:
                    # Python looks for signals after a call, but not after unpacking. A plain call
                    # could be interrupted before its result is stored, and lose the descriptor.
                    (previous_fd,) = map(set_wakeup_fd, (self._writer,))
                    if previous_fd != self._writer:
                        self._application_fd = previous_fd
                except (OSError, ValueError):  # an embedded interpreter, which gets no signals
                    pass
                return work()
            finally:
                self._watched = outer
                try:
                    if previous_fd is not None:
                        set_wakeup_fd(previous_fd, warn_on_full_buffer=False)
                except (OSError, ValueError):  # the application had closed its descriptor
                    set_wakeup_fd(-1)
        except KeyboardInterrupt:
            self._shared_control = None
            self._marks_written += 1
            os.write(self._writer, _MARK)
            raise

    def _listen(self) -> None:
        while byte := os.read(self._reader, 1):
            if byte == _MARK:
                self._marks_read += 1
            else:
                self._on_signal(byte)

    def _on_signal(self, number: bytes) -> None:
        # Read the control before the counts. A later run starts only after its mark is counted.
        watched = self._watched
        if number[0] == SIGINT and watched and self._marks_read == self._marks_written:
            watched.cancel(KeyboardInterrupt)
        # On Windows the application's descriptor only wakes its event loop, which is awake.
        if os.name == "posix":
            with contextlib.suppress(OSError):  # there is no descriptor, or it is full or closed
                os.write(self._application_fd, number)

    def _close_in_child(self) -> None:
        """A forked child has no watcher thread, and its signals must not reach the parent's."""
        if self._writer < 0:
            return
        signal_watcher.cache_clear()
        if self._watched:
            set_wakeup_fd(self._application_fd, warn_on_full_buffer=False)
        os.close(self._reader)
        os.close(self._writer)
        self._writer = -1


signal_watcher = functools.cache(SignalWatcher)  # the first run on the main thread starts it
