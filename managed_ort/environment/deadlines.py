"""The thread that stops work at its deadline. It starts on first use, and never polls."""

import functools
import math
from time import monotonic
from weakref import ref

from managed_ort.environment import process
from managed_ort.environment.os_threads import Empty, Queue, start_thread
from managed_ort.errors import RunTimeoutError

_LONGEST_SLEEP = 3600.0


class _Timer:
    def __init__(self) -> None:
        self._deadlines: dict[ref[process.Stoppable], float] = {}
        self._nudges: Queue[float] = Queue()
        self._wakes_at = math.inf
        start_thread(self._keep_time, ())

    def add(self, deadline: float, work: process.Stoppable) -> None:
        self._deadlines[ref(work, self._deadlines.pop)] = deadline
        if deadline < self._wakes_at:
            self._nudges.put(deadline)

    def _keep_time(self) -> None:
        """It sleeps to a deadline whose run has ended too, so that later ones need not wake it."""
        nudged = math.inf
        while True:
            self._wakes_at = math.inf  # so that a deadline added during the scan nudges
            self._wakes_at = wakes_at = min(self._stop_late_work(), nudged)
            try:
                wait = min(max(wakes_at - monotonic(), 0), _LONGEST_SLEEP)
                nudged = self._nudges.get(timeout=wait)
            except Empty:
                nudged = math.inf

    def _stop_late_work(self) -> float:
        """Returns the next deadline."""
        now, deadlines = monotonic(), self._deadlines.copy()
        for reference, deadline in deadlines.items():
            if deadline <= now and (work := reference()):
                work.stop(RunTimeoutError)
        return min((due for due in deadlines.values() if due > now), default=math.inf)


_timer = functools.cache(_Timer)
process.after_fork(_timer.cache_clear)


def stop_at(deadline: float, work: process.Stoppable) -> None:
    """Stop some work at a time on the monotonic clock, if the object is still alive then."""
    _timer().add(deadline, work)
