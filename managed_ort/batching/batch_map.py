"""`Batcher.map`: a window of requests in the queue, and their results in order."""

import collections
import math
import os
from collections.abc import Iterator
from time import perf_counter

from numpy import ndarray

from managed_ort.batching.batch_queue import BatchQueue
from managed_ort.errors import ObjectDisposedError
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.job_queue import (
    AnyJob,
    Job,
    detached,
)
from managed_ort.execution.naming import Inputs, Names
from managed_ort.execution.runner import Runner
from managed_ort.execution.session_user import SessionUser
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.kinds.score_table import ScoreTable
from managed_ort.values.results import RunResults, payloads_of

_MOST_BYTES = 256 << 20
# A run this quick is not worth a ticket. The first few of a small model are slower.
_QUICK_SECONDS, _SLOW_SECONDS, _WARM_UP_RUNS = 30e-6, 2e-3, 8
_STRING_BYTES = 256  # a guess, for each element of what is no array


class Window(Iterator[RunResults]):
    """An iterator, and no generator, so that it can go on after a feed that fails."""

    def __init__(
        self,
        feeds: Iterator[Inputs],
        names: Names,
        most: int,
        model: SessionUser[Runner],
        queue: BatchQueue,
    ) -> None:
        self._feeds: Iterator[Inputs] | None = feeds
        self._names, self._most, self._model, self._queue = names, most, model, queue
        self._quick_runs_left, self._process = _WARM_UP_RUNS, os.getpid()
        # A feed's ticket and the bytes of its inputs, or why it has none.
        self._pending: collections.deque[tuple[AnyJob | Exception, int]] = collections.deque()
        self._input_bytes = 0
        self._growth: float | None = None  # the most output bytes for an input byte so far

    def __next__(self) -> RunResults:
        if self._feeds is not None and self._quick_runs_left and not self._pending:
            return self._run_here(next(self._feeds))
        # Half a window at a time, so that a request has others to be grouped with.
        if (
            self._feeds is not None
            and len(self._pending) <= self._most // 2
            and self._has_room(0.5)
        ):
            self._read_ahead(self._feeds)
        if not self._pending:
            raise StopIteration
        try:
            if isinstance(ticket := self._pending[0][0], Job) and not ticket.finished:
                if self._process != os.getpid():
                    self._model._use()  # which raises in a forked child, where no worker would come
                self._submit([ticket])  # in case Ctrl-C kept it from the queue
                ticket.wait()  # if Ctrl-C ends this, the request keeps its turn
            self._input_bytes -= (size := self._pending.popleft()[1])
            if isinstance(ticket, Exception):
                raise ticket
            results: RunResults = ticket.result()
        finally:
            del ticket  # or an error and this frame would hold each other
        made = sum(map(_bytes_of, payloads_of(results).values()))
        self._growth = max(self._growth or 0, made / size)
        return results

    def _run_here(self, feed: Inputs) -> RunResults:
        """Until the runs prove long enough for merging to gain more than the queue costs."""
        started = perf_counter()
        results = self._model._use().run(feed, self._names)
        seconds = perf_counter() - started
        if seconds < _QUICK_SECONDS:
            self._quick_runs_left = _WARM_UP_RUNS
        else:
            self._quick_runs_left = self._quick_runs_left - 1 if seconds < _SLOW_SECONDS else 0
        self._queue.count_run_elsewhere()
        return results

    def _has_room(self, share: float) -> bool:
        if self._growth is None:  # one feed at a time, until the size of a result is known
            return not self._pending
        return self._input_bytes * (1 + self._growth) < share * _MOST_BYTES

    def _read_ahead(self, feeds: Iterator[Inputs]) -> None:
        tickets = []
        try:
            while len(self._pending) < self._most and self._has_room(1):
                try:
                    feed = next(feeds)
                except StopIteration:
                    self._feeds = None
                    return
                except Exception as error:  # it comes in its turn, so that no result is lost
                    self._pending.append((error, 0))
                    return
                try:
                    tickets.append(self._add(feed))
                except Exception as error:
                    self._pending.append((detached(error), 0))  # type: ignore[arg-type]
        finally:
            self._submit(tickets)

    def _submit(self, tickets: list[AnyJob]) -> None:
        try:
            self._queue.submit_all(tickets)
        except ObjectDisposedError:
            for ticket in tickets:
                ticket.cancel(ObjectDisposedError)

    def _add(self, feed: Inputs) -> AnyJob:
        runner, size = self._model._use(), 1
        request = runner.check(feed, self._names)
        for slot, value in enumerate(request.inputs):
            if type(value) is ndarray:  # a generator may fill the same array again
                request.inputs[slot] = value.copy()
            size += _bytes_of(value)
        ticket = Job(self._queue, execute_to_results, request, None)
        self._pending.append((ticket, size))
        self._input_bytes += size
        return ticket

    def close(self) -> None:
        """Withdraw the requests whose results you have not taken."""
        self._feeds = None
        while self._pending:
            if isinstance(ticket := self._pending.pop()[0], Job):
                ticket.cancel_and_discard()

    __del__ = close


def _bytes_of(value: Payload) -> int:
    if type(value) is ndarray:
        return value.nbytes
    if isinstance(value, ScoreTable):
        return value.tensor.nbytes
    return _STRING_BYTES * math.prod((value and value.shape) or ())
