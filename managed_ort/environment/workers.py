"""Threads that do jobs for a caller who must stay responsive."""

from collections.abc import Callable
from typing import Generic, TypeVar

from managed_ort.environment import process
from managed_ort.environment.os_threads import (
    HAS_GIL,
    Empty,
    Queue,
    new_reentrant_lock,
    start_thread,
)
from managed_ort.errors import clear_our_frames

T = TypeVar("T")
# Without the GIL, an object that another thread drops is freed only when the thread that made it
# takes its next step, or has ended. A sleeping worker would hold results, and their session.
_IDLE_SECONDS = 10.0 if HAS_GIL else 0.05


class Job(Generic[T]):
    """A function for another thread to call, which can be withdrawn until it starts."""

    def __init__(self, function: Callable[[], T], on_finished: Callable[[], object]) -> None:
        self._unclaimed = [function]  # whoever removes this decides whether it is called
        self._on_finished = on_finished
        self._outcome: list[T | BaseException] = []
        self.finished = False

    def work(self) -> None:
        try:
            function = self._unclaimed.pop()
        except IndexError:
            return
        try:
            self._outcome.append(function())
        except BaseException as error:
            clear_our_frames(error)
            self._outcome.append(error)
        del function  # with all that it holds, before the caller goes on to close their owners
        self.finished = True
        self._on_finished()

    def withdraw(self, error: BaseException) -> None:
        """Finish with an error, unless the job has started."""
        try:
            del self._unclaimed[0]  # no call, so no signal can leave it claimed but not finished
        except IndexError:
            return
        self._outcome, self.finished = [error], True
        self._on_finished()

    def result(self) -> T:
        """What a finished job returned or raised. The job lets go of it."""
        if isinstance(self._outcome[0], BaseException):
            raise self._outcome.pop()  # type: ignore[misc]
        return self._outcome.pop()  # type: ignore[return-value]

    def discard_result(self) -> None:
        self._outcome.clear()


class Pool:
    """Threads that start as the jobs in hand outnumber them, and end after some idle time."""

    def __init__(self) -> None:
        self._empty()
        process.after_fork(self._empty)

    def submit(self, work: Callable[[], None]) -> None:
        with self._counting:
            if self._threads <= self._in_hand:
                start_thread(self._serve, ())  # first, so that no job is left behind if it fails
                self._threads += 1
            self._in_hand += 1
            self._jobs.put(work)

    def _empty(self) -> None:
        self._jobs: Queue[Callable[[], None]] = Queue()
        self._counting = new_reentrant_lock()  # a signal's handler may submit too
        self._in_hand = self._threads = 0

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._counting:
                    if self._in_hand < self._threads:
                        self._threads -= 1
                        return
            else:
                with self._counting:
                    self._in_hand -= 1


pool = Pool()  # no job ever waits for a thread, so each user sets its own bound
