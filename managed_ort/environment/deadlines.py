"""The thread that stops work at its deadline. It starts on first use, and never polls."""

import contextlib
import functools
import math
from time import monotonic
from weakref import ref

from managed_ort.environment import process
from managed_ort.environment.os_threads import new_lock, start_thread
from managed_ort.errors import RunTimeoutError

_LONGEST_SLEEP = 3600.0


class _Timer:
    def __init__(self) -> None:
        self._deadlines: dict[ref[process.Cancellable], float] = {}
        # A lock and no queue, since a SimpleQueue waits for ever if its timeout ends too soon.
        self._nudge = new_lock()
        self._wakes_at = self._nudged_for = math.inf
        start_thread(self._keep_time, ())

    def add(self, deadline: float, work: process.Cancellable) -> None:
        self._deadlines[ref(work, self._deadlines.pop)] = deadline
        if deadline < self._wakes_at:
            self._nudged_for = deadline
            with contextlib.suppress(RuntimeError):  # a nudge is waiting already
                self._nudge.release()

    def _keep_time(self) -> None:
        """It sleeps to a deadline whose run has ended too, so that later ones need not wake it."""
        nudged = math.inf
        while True:
            self._wakes_at = math.inf  # so that a deadline added during the scan nudges
            self._wakes_at = wakes_at = min(self._stop_late_work(), nudged)
            wait = min(max(wakes_at - monotonic(), 0), _LONGEST_SLEEP)
            nudged = self._nudged_for if self._nudge.acquire(timeout=wait) else math.inf

    def _stop_late_work(self) -> float:
        """Returns the next deadline."""
        now, deadlines = monotonic(), self._deadlines.copy()
        for reference, deadline in deadlines.items():
            if deadline <= now and (work := reference()):
                work.cancel(RunTimeoutError)
        return min((due for due in deadlines.values() if due > now), default=math.inf)


_timer = functools.cache(_Timer)
process.after_fork(_timer.cache_clear)


def stop_at(deadline: float, work: process.Cancellable) -> None:
    """Stop some work at a time on the monotonic clock, if the object is still alive then."""
    _timer().add(deadline, work)
