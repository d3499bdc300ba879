"""The one background thread, which stops runs on a deadline or on Ctrl-C.

Python runs signal handlers only between bytecodes of the main thread, which is stuck in the
engine. But its C handler also writes the signal's number to the "wakeup fd". A run on the main
thread points that at this thread's socket, and back afterwards; no handler is replaced.
"""

import contextlib
import math
import os
import signal
import socket
import threading
import time

from managed_ort.environment import process
from managed_ort.errors import RunTimeoutError

_LONGEST_SLEEP = 3600.0


class Watcher:
    """Sleeps in `recv` until a signal, a deadline or a nudge; it never polls."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self.wakeup_fd = self._writer.fileno()
        self.displaced_fd = -1  # the application's own wakeup fd, which still gets its signals
        self.deadlines: dict[process.Stoppable, float] = {}
        self._wakes_at = math.inf
        self._thread = threading.Thread(target=self._watch, name="managed_ort watcher", daemon=True)
        with contextlib.suppress(RuntimeError):  # as at exit; only a deadline cannot do without it
            self._thread.start()

    def stop_at(self, deadline: float, work: process.Stoppable) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self.deadlines[work] = deadline
        if deadline < self._wakes_at:
            with contextlib.suppress(BlockingIOError):  # then it has been nudged enough
                self._writer.send(b"\0")

    def _watch(self) -> None:
        while True:
            self._wakes_at = math.inf  # so that a deadline added during the scan nudges
            self._wakes_at = wakes_at = self._expire()
            wait = min(max(wakes_at - time.monotonic(), 1e-4), _LONGEST_SLEEP)
            self._reader.settimeout(None if wakes_at == math.inf else wait)
            with contextlib.suppress(TimeoutError):
                if signals := self._reader.recv(4096).replace(b"\0", b""):
                    self._deliver(signals)

    def _expire(self) -> float:
        """Stop the runs that are late, and return the next deadline."""
        now, deadlines = time.monotonic(), self.deadlines.copy()
        for work, deadline in deadlines.items():
            if deadline <= now:
                work.stop(RunTimeoutError)
        return min((due for due in deadlines.values() if due > now), default=math.inf)

    def _deliver(self, signals: bytes) -> None:
        if signal.SIGINT in signals and (run := process.in_flight.get(process.main_thread or 0)):
            run.stop(KeyboardInterrupt)
        with contextlib.suppress(OSError):  # there is none, or it is full or closed
            if os.name == "nt":
                with socket.fromfd(self.displaced_fd, socket.AF_INET, socket.SOCK_STREAM) as peer:
                    peer.send(signals)
            else:
                os.write(self.displaced_fd, signals)

    def _disown(self) -> None:
        """In a child: it has no such thread, and its signals must not reach the parent's."""
        previous = signal.set_wakeup_fd(-1)
        if previous not in (-1, self.wakeup_fd):
            signal.set_wakeup_fd(previous)
        self._reader.close()
        self._writer.close()


_watcher: Watcher | None = None
_starting = threading.RLock()


def watcher() -> Watcher:
    """The watcher, started on first use."""
    global _watcher
    if _watcher is None:
        with _starting:
            _watcher = _watcher or Watcher()
    return _watcher


def _forget_in_child() -> None:
    global _watcher, _starting
    inherited, _watcher, _starting = _watcher, None, threading.RLock()
    if inherited:
        inherited._disown()


process.after_fork(_forget_in_child)
