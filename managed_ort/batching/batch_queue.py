"""A batcher's queue: it merges what waits, has a bound, and counts what it does."""

import collections
import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping

import attrs

from managed_ort.batching.axes import Axes
from managed_ort.batching.batch import FAILS_MERGED, Batch
from managed_ort.batching.forms import MergeKey, Sorter
from managed_ort.environment.logs import logger
from managed_ort.environment.os_threads import new_reentrant_lock
from managed_ort.errors import ObjectDisposedError, QueueFullError
from managed_ort.execution.control import error_for
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.request import Request
from managed_ort.execution.run_queue import RunQueue
from managed_ort.execution.tickets import Alone, Ticket, Turn, wake
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.values.results import RunResults

_LOOK_AHEAD = 8  # times `max_batch`: how far down the queue a request's companions are sought


@attrs.frozen
class BatcherStatistics:
    """What a `Batcher` has done so far."""

    requests: int
    """The requests that reached the engine."""
    batches: int
    """The runs that answered them. A request that ran alone is a batch of one."""
    checks: int
    """The further runs that checked a batch, and merged runs that were given up."""
    waiting: int
    """The requests in the queue now."""
    refused: int
    """The requests that found the queue full."""
    ran_alone: Mapping[str, int]
    """The requests that could not be merged, by reason."""


class BatchQueue(RunQueue):
    def __init__(
        self,
        lanes: int,
        axes: Mapping[str, Axes],
        most_rows: int,
        most_waiting: int,
        unbatchable: str | None,
    ) -> None:
        super().__init__(lanes)
        self.most_rows, self._most_waiting, self._unbatchable = most_rows, most_waiting, unbatchable
        self._sorter: Sorter | None = Sorter(axes)  # None once it is closed
        self._requests = self._batches = self._checks = self._refused = 0
        self._ran_alone = collections.Counter[str]()
        self._unlogged: list[tuple[int, str]] = []

    def statistics(self) -> BatcherStatistics:
        with self._lock:
            counts = self._requests, self._batches, self._checks, len(self._waiting), self._refused
            return BatcherStatistics(*counts, FrozenMap(self._ran_alone))

    def close(self) -> None:
        with self._lock:
            self._sorter = None
            signals = self._fail_waiting(lambda: error_for(ObjectDisposedError))
        wake(signals)

    def forget_other_threads(self) -> None:
        """For a forked child, which has none of them, and may find the lock taken."""
        self._lock, self._sorter, self._waiting, self._busy = new_reentrant_lock(), None, {}, {}

    def run_here(self, run: Callable[[], RunResults]) -> RunResults | None:
        """Make a run on the caller's thread, if a lane is free and nobody waits for it."""
        try:
            with self._lock:
                if self._waiting or len(self._busy) >= self._lanes:
                    return None
                self._busy[run] = 1
                self._count(1, self._unbatchable, lasting=True)
            return run()
        finally:
            try:
                self._busy.pop(run, None)  # before anything that Ctrl-C could cut short
            finally:
                del run
                with self._lock:
                    self._call_a_worker()
                self._report()

    def count_run_elsewhere(self) -> None:
        """One that took no lane, since it was too brief to be worth it."""
        with self._lock:
            self._count(1, self._unbatchable, lasting=True)
        self._report()

    def _runs_on_the_loop(self, dispatcher: Dispatcher, request: Request) -> bool:
        if self._waiting or not dispatcher.is_brief(request):
            return False
        self.count_run_elsewhere()
        return True

    def submit_all(self, tickets: Iterable[Ticket]) -> None:
        """For a caller with a bound of its own. No worker takes one before the rest are there."""
        with self._lock:
            for ticket in tickets:
                self.submit(ticket, bounded=False)

    def _admit(self, ticket: Ticket, bounded: bool) -> None:
        if self._sorter is None:
            raise error_for(ObjectDisposedError)
        if bounded and len(self._waiting) >= self._most_waiting:
            self._refused += 1
            raise QueueFullError(
                f"the batcher's queue is full, with max_waiting={self._most_waiting}. "
                "Try again later, or use map() for a large job"
            )
        if self._unbatchable:
            ticket.key = self._unbatchable
        elif ticket.request.targets:
            ticket.key = "it has buffers of its own in `out`"
        elif ticket.control and ticket.control.is_for_one_run:
            ticket.key = "it has RunOptions of its own"
        else:
            ticket.key = self._sorter.key_of(ticket.request, ticket.control)

    def _next_turn(self) -> Turn:
        ahead = list(itertools.islice(self._waiting, _LOOK_AHEAD * self.most_rows))
        key = ahead[0].key
        if isinstance(key, str):
            self._count(1, key, lasting=key is self._unbatchable)
            return Alone(ahead[0])
        form = key.form
        allowed = form.setbacks.take_turn(key.size_class) if form.setbacks else math.inf
        if form.trust.refusal or allowed == 1:
            self._count(1, form.trust.refusal or FAILS_MERGED, lasting=True)
            return Alone(ahead[0])
        # Leave the other lanes their share.
        share = math.ceil((len(self._waiting) + sum(self._busy.values())) / self._lanes)
        tickets, keys = self._companions(
            ahead, key, int(min(share, allowed, form.trust.most_requests))
        )
        if len(tickets) == 1:
            self._count(1, None)
            return Alone(tickets[0])
        return Batch(tickets, keys)

    def _companions(
        self, ahead: list[Ticket], first: MergeKey, most_requests: int
    ) -> tuple[list[Ticket], list[MergeKey]]:
        form, context, sizes, _ = first
        padded, room = len(sizes) > 1, self.most_rows
        tickets: list[Ticket] = []
        keys: list[MergeKey] = []
        for ticket in ahead:
            key = ticket.key
            if isinstance(key, str) or key.form is not form or key.context != context:
                continue
            if padded or not tickets or key.sizes[0] <= room:
                tickets.append(ticket)
                keys.append(key)
                room -= key.sizes[0]
                if not padded and (room <= 0 or len(tickets) == most_requests):
                    break
        if not padded:
            return tickets, keys
        chosen = form.costs.choose([key.sizes for key in keys], self.most_rows, most_requests)
        return [tickets[at] for at in chosen], [keys[at] for at in chosen]

    def _ended(self, turn: Turn) -> None:
        super()._ended(turn)
        if isinstance(turn, Batch):
            for requests in turn.merged:
                self._count(requests, None)
            for reason in turn.ran_alone.values():
                lasting = reason in (FAILS_MERGED, turn.keys[0].form.trust.refusal)
                self._count(1, reason, lasting=lasting, cause=turn.failure)
            self._checks += max(turn.runs - len(turn.merged) - len(turn.ran_alone), 0)

    def _count(
        self, requests: int, why_alone: str | None, *, lasting: bool = False, cause: object = None
    ) -> None:
        """One run that gave answers. Only a `lasting` loss of merging is worth a warning."""
        self._requests += requests
        self._batches += 1
        if why_alone:
            if why_alone not in self._ran_alone:
                text = f"{why_alone} ({cause})" if cause else why_alone
                self._unlogged.append((logging.WARNING if lasting else logging.INFO, text))
            self._ran_alone[why_alone] += requests

    def _report(self) -> None:
        # Other threads report too, and a handler that raises must not end a worker.
        while self._unlogged:
            with contextlib.suppress(Exception):
                level, reason = self._unlogged.pop(0)
                logger().log(level, "a batcher runs requests alone: %s", reason)
