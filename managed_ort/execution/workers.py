"""The worker threads that all queues share.

The runtime's own `RunAsync` fails with one intra-op thread. The standard library's executor joins
its threads at the exit, before anything can cancel their runs. So the package has its own pool.
"""

from collections.abc import Callable

from managed_ort.environment import process
from managed_ort.environment.os_threads import (
    HAS_GIL,
    Empty,
    Queue,
    new_reentrant_lock,
    start_thread,
)

# Without the GIL, an object that another thread drops is freed only when the thread that made it
# next runs Python code, or has ended. A sleeping worker would thus hold results and their session.
_IDLE_SECONDS = 10.0 if HAS_GIL else 0.05


class WorkerPool:
    """Starts a thread whenever all are busy, and ends those that stay idle.

    No function ever waits for a thread here. Each `JobQueue` limits its own share.
    """

    def __init__(self) -> None:
        self._reset()
        process.after_fork(self._reset)

    def submit(self, function: Callable[[], None]) -> None:
        with self._lock:
            if self.threads <= self.unfinished:
                start_thread(self._serve, ())  # if this fails, nothing has been queued
                self.threads += 1
            self.unfinished += 1
            self._functions.put(function)

    def _reset(self) -> None:
        self._functions: Queue[Callable[[], None]] = Queue()
        self._lock = new_reentrant_lock()  # a signal handler may submit inside `submit`
        self.threads = 0
        self.unfinished = 0

    def _serve(self) -> None:
        while True:
            try:
                self._functions.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if self.unfinished < self.threads:
                        self.threads -= 1
                        return
            else:
                with self._lock:
                    self.unfinished -= 1


pool = WorkerPool()
