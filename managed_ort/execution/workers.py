"""The threads that run jobs for asyncio.

The loop's default executor would serve, at three times the cost for each job, and long runs
would hold up its other users, such as name lookups.
"""

import os
import queue
import threading
from collections.abc import Callable

from managed_ort.environment import process

_MOST = min(32, (os.cpu_count() or 1) + 4)


class _Workers:
    """Daemon threads, started as the jobs in hand outnumber them. They sleep when idle."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[Callable[[], None]]()
        self._free = queue.SimpleQueue[None]()  # one for each finished job that none has replaced
        self._places = [None] * _MOST

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must not raise."""
        self._jobs.put(job)
        if self._places:
            try:
                self._free.get_nowait()
            except queue.Empty:
                del self._places[-1:]
                threading.Thread(target=self._serve, name="managed_ort worker", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            if self._places:
                self._free.put(None)


workers = _Workers()
process.after_fork(workers.__init__)  # type: ignore[misc]
