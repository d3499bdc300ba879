"""`Batcher.map`: a window of requests in the queue, and their results in order."""

import collections
import math
from collections.abc import Callable, Iterator

from numpy import ndarray

from managed_ort.errors import ObjectDisposedError, RunCancelledError
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.serving.batch_queue import BatchQueue
from managed_ort.serving.tickets import BlockingTicket, detached
from managed_ort.values.base import held_by
from managed_ort.values.naming import Inputs, Names
from managed_ort.values.payload import Payload
from managed_ort.values.results import RunResults
from managed_ort.values.score_table import ScoreTable

_MOST_BYTES = 256 << 20
_STRING_BYTES = 256  # a guess, for each element of what is no array


class Window(Iterator[RunResults]):
    """An iterator, and no generator, so that it can go on after a feed that fails."""

    def __init__(
        self,
        feeds: Iterator[Inputs],
        names: Names,
        most: int,
        use: Callable[[], Dispatcher],
        queue: BatchQueue,
    ) -> None:
        self._feeds: Iterator[Inputs] | None = feeds
        self._names, self._most, self._use, self._queue = names, most, use, queue
        # A feed's ticket and the bytes of its inputs, or why it has none.
        self._pending: collections.deque[tuple[BlockingTicket | Exception, int]] = (
            collections.deque()
        )
        self._input_bytes = 0
        self._growth: float | None = None  # the most output bytes for an input byte so far

    def __next__(self) -> RunResults:
        # Half a window at a time, so that a request has others to be grouped with.
        if self._feeds and len(self._pending) <= self._most // 2 and self._has_room(0.5):
            self._read_ahead(self._feeds)
        if not self._pending:
            raise StopIteration
        if isinstance(ticket := self._pending[0][0], BlockingTicket) and not ticket.finished:
            self._use()  # which raises in a forked child, where no worker would come
            ticket.wait()  # if Ctrl-C ends this, the request keeps its turn
        self._input_bytes -= (size := self._pending.popleft()[1])
        if isinstance(ticket, Exception):
            raise ticket
        results = ticket.result()
        made = sum([_bytes_of(held_by(output)) for output in results])
        self._growth = max(self._growth or 0, made / size)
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
                except Exception as error:  # it comes in its turn, so that no result is lost
                    self._feeds = None
                    if not isinstance(error, StopIteration):
                        self._pending.append((error, 0))
                    return
                try:
                    tickets.append(self._add(feed))
                except Exception as error:
                    self._pending.append((detached(error), 0))  # type: ignore[arg-type]
        finally:
            try:
                self._queue.submit_all(tickets)
            except ObjectDisposedError:
                for ticket in tickets:
                    ticket.stop(ObjectDisposedError)

    def _add(self, feed: Inputs) -> BlockingTicket:
        dispatcher, size = self._use(), 1
        request = dispatcher.accept(feed, self._names)
        for slot, value in enumerate(request.inputs):
            if type(value) is ndarray:  # a generator may fill the same array again
                request.inputs[slot] = value.copy()
            size += _bytes_of(value)
        ticket = BlockingTicket(self._queue, dispatcher, request, None)
        self._pending.append((ticket, size))
        self._input_bytes += size
        return ticket

    def close(self) -> None:
        """Withdraw the requests whose results you have not taken."""
        self._feeds = None
        while self._pending:
            if isinstance(ticket := self._pending.pop()[0], BlockingTicket):
                ticket.stop(RunCancelledError)
                ticket.outcome = None

    __del__ = close


def _bytes_of(value: Payload) -> int:
    if type(value) is ndarray:
        return value.nbytes
    if isinstance(value, ScoreTable):
        return value.scores.nbytes
    return _STRING_BYTES * math.prod((value and value.shape) or ())
