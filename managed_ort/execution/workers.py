"""The threads that run jobs for asyncio.

The loop's default executor would serve, but it does more work for each job, and long runs
would hold up its other users, such as name lookups.
"""

import functools
import os
import queue
import threading
from collections.abc import Callable

from managed_ort.environment import process

_MOST = min(32, (os.cpu_count() or 1) + 4)


class _Pool:
    """Daemon threads, started as the jobs in hand outnumber them. They sleep when idle."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[Callable[[], None]]()
        self._free = queue.SimpleQueue[None]()  # an entry for each thread that has nothing to do
        self._threads = 0

    def submit(self, job: Callable[[], None]) -> None:
        if self._threads < _MOST:
            try:
                self._free.get_nowait()
            except queue.Empty:
                threading.Thread(target=self._serve, name="managed_ort worker", daemon=True).start()
                self._threads += 1
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            if self._threads < _MOST:
                self._free.put(None)


_pool = functools.cache(_Pool)
process.after_fork(_pool.cache_clear)


def submit(job: Callable[[], None]) -> None:
    """Have a thread call `job`, which must not raise."""
    _pool().submit(job)
