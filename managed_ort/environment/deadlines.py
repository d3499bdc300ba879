"""The thread that cancels work at its deadline. It starts on first use, and never polls."""

import contextlib
import functools
import math
from time import monotonic
from weakref import ref

from managed_ort.environment import process
from managed_ort.environment.os_threads import new_lock, start_thread
from managed_ort.errors import RunTimeoutError

_LONGEST_SLEEP = 3600.0  # seconds, since a lock cannot wait for an infinite time


def cancel_at(deadline: float, work: process.Cancellable) -> None:
    """Cancel some work at a time on the monotonic clock, if that object is still alive then."""
    _timer().add(deadline, work)


class _Timer:
    def __init__(self) -> None:
        self._deadlines: dict[ref[process.Cancellable], float] = {}
        # The thread sleeps by waiting for this lock, so releasing the lock wakes it. We do not use
        # a SimpleQueue, whose `get` can wait for ever when it is given a very short timeout.
        self._wake_up = new_lock()
        self._sleeps_until = math.inf
        self._woken_for = math.inf  # the deadline for which `add` last woke the thread
        start_thread(self._keep_time, ())

    def add(self, deadline: float, work: process.Cancellable) -> None:
        reference = ref(work, self._deadlines.pop)  # the entry goes when the work does
        self._deadlines[reference] = deadline
        if deadline < self._sleeps_until:
            self._woken_for = deadline
            with contextlib.suppress(RuntimeError):  # another thread has just released it
                self._wake_up.release()

    def _keep_time(self) -> None:
        """Cancel late work, sleep until the next deadline, and repeat.

        A short run has usually ended before the thread that it woke gets to look. The thread sleeps
        until that run's deadline all the same. Later runs with the same timeout have later
        deadlines, so they need not wake it again.
        """
        woken_for = math.inf
        while True:
            self._sleeps_until = math.inf  # so that any deadline added from now on wakes us
            sleeps_until = min(self._cancel_late_work(), woken_for)
            self._sleeps_until = sleeps_until
            seconds = min(max(sleeps_until - monotonic(), 0), _LONGEST_SLEEP)
            was_woken = self._wake_up.acquire(timeout=seconds)
            woken_for = self._woken_for if was_woken else math.inf

    def _cancel_late_work(self) -> float:
        """Cancel all work whose deadline has passed, and return the next deadline."""
        now = monotonic()
        deadlines = self._deadlines.copy()  # other threads change the original
        for reference, deadline in deadlines.items():
            if deadline <= now and (work := reference()):
                work.cancel(RunTimeoutError)
        return min((due for due in deadlines.values() if due > now), default=math.inf)


_timer = functools.cache(_Timer)
process.after_fork(_timer.cache_clear)  # a child does not have the parent's thread
