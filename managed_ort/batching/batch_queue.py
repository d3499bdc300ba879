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
from managed_ort.execution import async_jobs
from managed_ort.execution.control import RunControl, error_for
from managed_ort.execution.job_queue import (
    AnyJob,
    JobGroup,
    JobQueue,
    SingleJob,
    wake,
)
from managed_ort.execution.request import Request
from managed_ort.execution.runner import Runner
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


class BatchQueue(JobQueue):
    def __init__(
        self,
        runner: Runner,
        lanes: int,
        axes: Mapping[str, Axes],
        most_rows: int,
        most_waiting: int,
        unbatchable: str | None,
    ) -> None:
        super().__init__(lanes)
        self._runner: Runner | None = runner  # until it is closed
        self.most_rows, self._most_waiting, self._unbatchable = most_rows, most_waiting, unbatchable
        self._sorter: Sorter | None = Sorter(axes)  # None once it is closed
        self._requests = self._batches = self._checks = self._refused = 0
        self._ran_alone = collections.Counter[str]()
        self._unlogged: list[tuple[int, str]] = []

    def statistics(self) -> BatcherStatistics:
        with self.lock:
            counts = self._requests, self._batches, self._checks, len(self._waiting), self._refused
            return BatcherStatistics(*counts, FrozenMap(self._ran_alone))

    def close(self) -> None:
        with self.lock:
            self._sorter = self._runner = None
            signals = self._fail_waiting(lambda: error_for(ObjectDisposedError))
        wake(signals)

    def forget_other_threads(self) -> None:
        """For a forked child, which has none of them, and may find the lock taken."""
        self.lock = new_reentrant_lock()
        self._sorter = self._runner = None
        self._waiting.clear()
        self._busy.clear()

    def run_here(self, run: Callable[[], RunResults]) -> RunResults | None:
        """Make a run on the caller's thread, if a lane is free and nobody waits for it."""
        try:
            with self.lock:
                if self._waiting or len(self._busy) >= self._worker_slots:
                    return None
                self._busy[run] = 1
                self._count(1, self._unbatchable, lasting=True)
            return run()
        finally:
            try:
                self._busy.pop(run, None)  # before anything that Ctrl-C could cut short
            finally:
                del run
                with self.lock:
                    self._start_worker_if_needed()
                self._write_log()

    def count_run_elsewhere(self) -> None:
        """One that took no lane, since it was too brief to be worth it."""
        with self.lock:
            self._count(1, self._unbatchable, lasting=True)
        self._write_log()

    async def run_async(self, request: Request, control: RunControl | None) -> RunResults:
        if request.is_brief:
            if not self._waiting:
                self.count_run_elsewhere()
                return await async_jobs.run_request(self, request, control)
            request.is_brief = False
        return await async_jobs.run_request(self, request, control)

    def submit_all(self, tickets: Iterable[AnyJob]) -> None:
        """For a caller with a bound of its own. No worker takes one before the rest are there."""
        with self.lock:
            for ticket in tickets:
                self.submit(ticket, bounded=False)

    def submit(self, job: AnyJob, bounded: bool = True) -> None:
        with self.lock:
            if not (job.finished or job.group):
                self._admit(job, bounded)
                super().submit(job)

    def _admit(self, ticket: AnyJob, bounded: bool) -> None:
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
        elif ticket.argument.targets:
            ticket.key = "it has buffers of its own in `out`"
        elif ticket.control and ticket.control.has_settings:
            ticket.key = "it has RunOptions of its own"
        else:
            ticket.key = self._sorter.key_of(ticket.argument, ticket.control)

    def _next_group(self) -> JobGroup:
        ahead = list(itertools.islice(self._waiting, _LOOK_AHEAD * self.most_rows))
        key = ahead[0].key
        if isinstance(key, str):
            self._count(1, key, lasting=key is self._unbatchable)
            return SingleJob(ahead[0])
        form = key.form
        allowed = form.setbacks.take_turn(key.size_class) if form.setbacks else math.inf
        if form.trust.refusal or allowed == 1:
            self._count(1, form.trust.refusal or FAILS_MERGED, lasting=True)
            return SingleJob(ahead[0])
        # Leave the other lanes their share.
        share = math.ceil((len(self._waiting) + sum(self._busy.values())) / self._worker_slots)
        tickets, keys = self._companions(
            ahead, key, int(min(share, allowed, form.trust.most_requests))
        )
        if len(tickets) == 1:
            self._count(1, None)
            return SingleJob(tickets[0])
        assert self._runner
        return Batch(self._runner, tickets, keys)

    def _companions(
        self, ahead: list[AnyJob], first: MergeKey, most_requests: int
    ) -> tuple[list[AnyJob], list[MergeKey]]:
        form, context, sizes, _ = first
        padded, room = len(sizes) > 1, self.most_rows
        tickets: list[AnyJob] = []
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

    def _end_group(self, turn: JobGroup) -> None:
        super()._end_group(turn)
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

    def _write_log(self) -> None:
        # Other threads report too, and a handler that raises must not end a worker.
        while self._unlogged:
            with contextlib.suppress(Exception):
                level, reason = self._unlogged.pop(0)
                logger().log(level, "a batcher runs requests alone: %s", reason)
