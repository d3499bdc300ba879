"""The threads on which a capturing CUDA session runs.

CUDA's provider keeps graphs, and library handles in GPU memory, for each thread that has run such a
session. It frees them only with the session, so a server with short-lived threads would fill the
GPU. The main thread never ends, so it runs the session itself. One more does so for all the others.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

from managed_ort.environment import process
from managed_ort.environment.on_drop import on_drop
from managed_ort.environment.os_threads import Queue, get_ident, start_thread

T = TypeVar("T")


class CudaThreads:
    """One caller at a time. The second thread starts on first use, and ends with this object."""

    def __init__(self) -> None:
        self._calls: Queue[Callable[[], None] | None] = Queue()
        self._has_started = False
        self._stop = on_drop(functools.partial(self._calls.put, None))

    def call(self, function: Callable[[], T]) -> T:
        """Call a function on the thread that serves this one, and wait for its result."""
        if get_ident() == process.main_thread:
            return function()
        if not self._has_started:
            start_thread(_serve, (self._calls,))
            self._has_started = True
        # The function travels in a list that the other thread empties, as does a failure. So that
        # thread holds nothing by the time that we return, and a `close` releases the session.
        pending = [function]
        results: list[T] = []
        failures: list[BaseException] = []
        done: Queue[None] = Queue()
        self._calls.put(functools.partial(_answer, pending, results, failures, done))
        done.get()
        if failures:
            raise failures.pop()
        return results.pop()


def _serve(calls: Queue[Callable[[], None] | None]) -> None:
    while call := calls.get():
        call()


def _answer(
    pending: list[Callable[[], T]],
    results: list[T],
    failures: list[BaseException],
    done: Queue[None],
) -> None:
    try:
        results.append(pending.pop()())
    except BaseException as error:
        failures.append(error)
    done.put(None)
