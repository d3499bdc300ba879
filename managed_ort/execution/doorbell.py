"""Waking asyncio tasks from another thread."""

import asyncio
import collections
import weakref

from managed_ort.environment import process
from managed_ort.environment.os_threads import get_ident


class Doorbell:
    """Wakes a loop once for all the runs that finish before it looks: each ring is a syscall."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._thread = loop, get_ident()
        self._finished: collections.deque[asyncio.Future[None]] = collections.deque()
        self._rung = False

    def ring(self, signals: list[asyncio.Future[None]]) -> None:
        if process.exiting and self._thread != process.main_thread:
            return  # a daemon thread's task would only report the exit as its error
        self._finished.extend(signals)
        if not self._rung:
            self._rung = True
            try:
                self._loop.call_soon_threadsafe(self._answer)
            except RuntimeError:  # the loop has closed
                self._finished.clear()
                self._rung = False

    def _answer(self) -> None:
        self._rung = False
        while self._finished:
            if not (done := self._finished.popleft()).done():
                done.set_result(None)


# By the id of their loop. Only its tasks keep one alive, so an abandoned loop takes it along.
_doorbells = weakref.WeakValueDictionary[int, Doorbell]()


def doorbell_of(loop: asyncio.AbstractEventLoop) -> Doorbell:
    try:
        return _doorbells[id(loop)]
    except KeyError:
        return _doorbells.setdefault(id(loop), Doorbell(loop))
