"""A batcher's queue: it has a bound, and its workers take several jobs at once."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from time import monotonic, perf_counter

from managed_ort.batching import choosing
from managed_ort.batching.batch import Alone, Batch, Context
from managed_ort.batching.jobs import BatchJob, Waiting
from managed_ort.batching.keys import MergeKey
from managed_ort.batching.plans import Planner
from managed_ort.batching.statistics import BatcherStatistics
from managed_ort.environment.os_threads import get_ident, is_held_here, new_reentrant_lock
from managed_ort.errors import (
    InvalidArgumentError,
    ObjectDisposedError,
    QueueFullError,
    RunTimeoutError,
)
from managed_ort.execution.control import Reason, error_for
from managed_ort.execution.job_queue import AnyJob, JobGroup, JobQueue, wake, wakeups_of
from managed_ort.graph.proof import Refusal
from managed_ort.values.results import RunResults

_LOOK_AHEAD = 8  # times `max_batch`: how far down the queue a request's companions are sought
_TOO_LARGE = "it is too large to gain from merging"


class BatchQueue(JobQueue):
    _waiting: Waiting  # type: ignore[assignment]

    def __init__(self, worker_slots: int, context: Context) -> None:
        super().__init__(worker_slots)
        self.settings = context.settings
        self._context = context
        self._counts = context.counts
        self._is_cancelled = False
        self._unproved: dict[MergeKey, None] = {}  # an ordered set
        self._has_just_proved = False
        self._proving = new_reentrant_lock()

    def statistics(self) -> BatcherStatistics:
        with self.lock:
            return self._counts.statistics(len(self._waiting))

    # What callers do

    def submit(self, job: BatchJob, is_bounded: bool = True) -> None:  # type: ignore[override]
        with self.lock:
            if job.finished or job.group:
                return
            if self._is_cancelled:
                raise error_for(ObjectDisposedError)
            if is_bounded and len(self._waiting) >= self.settings.max_waiting:
                self._counts.refused += 1
                raise QueueFullError(
                    f"the batcher's queue is full, with max_waiting={self.settings.max_waiting}. "
                    "Try again later, or use map() for a large job"
                )
            if job.key.plan is None and job.key.why_alone is None:
                self._unproved[job.key] = None
            self._waiting[job] = None
            self._start_worker_if_needed()

    def submit_all(self, jobs: Iterable[BatchJob]) -> None:
        """For a caller that has a bound of its own. No worker takes one before all are there."""
        with self.lock:
            for job in jobs:
                self.submit(job, is_bounded=False)

    def would_deadlock(self) -> bool:
        """Whether a job of this thread could wait for ever, on what the thread itself holds.

        That happens in a signal handler or a log handler which has interrupted the batcher.
        """
        return get_ident() in self._busy or is_held_here(self.lock)

    def run_here(self, key: MergeKey, run: Callable[[], RunResults]) -> RunResults | None:
        """Run a request on its caller's thread, if a worker slot is free and nobody waits."""
        thread = get_ident()
        if self.would_deadlock():
            return self.run_without_slot(key, run)
        try:
            with self.lock:
                if self._waiting or len(self._busy) >= self._worker_slots:
                    return None
                self._busy[thread] = 1
            if key.needs_proof:  # so that a model which cannot merge says so from the start
                self._prove([key])
            return self.run_without_slot(key, run)
        finally:
            try:
                self._busy.pop(thread, None)  # before anything that Ctrl-C could cut short
            finally:
                del run
                with self.lock:
                    if self._waiting:
                        self._start_worker_if_needed()

    def run_without_slot(self, key: MergeKey, run: Callable[[], RunResults]) -> RunResults:
        """Run a request on its caller's thread, whoever else waits, and count it."""
        started = perf_counter()
        reached_runtime = True
        try:
            return run()
        except InvalidArgumentError as error:
            reached_runtime = error.code is not None
            raise
        finally:
            del run
            if reached_runtime:
                with self.lock:
                    self._counts.add_single_run(key, perf_counter() - started)
                if key.why_alone:
                    self._counts.write_log()

    def count_error(self, error: BaseException) -> None:
        with self.lock:
            self._counts.add_error(error)

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def cancel_waiting(self) -> None:
        """Fail every job that waits, and every later one."""
        with self.lock:
            self._is_cancelled = True
            wakeups = self._fail_waiting(lambda: error_for(ObjectDisposedError))
        wake(wakeups)

    def forget_other_threads(self) -> None:
        """For a forked child, which has none of them, and may find the lock taken."""
        self.lock = new_reentrant_lock()
        self._is_cancelled = True
        self._waiting.clear()
        self._busy.clear()

    # What workers do

    def _next_group(self) -> JobGroup:
        now = monotonic()
        self._refuse_late_jobs(now)
        oldest = self._oldest()
        # New shapes may keep arriving, so proofs and batches take turns.
        if oldest.key.needs_proof or (self._unproved and not self._has_just_proved):
            keys = [oldest.key, *self._unproved]
            self._unproved = {}
            self._has_just_proved = True
            return _Proofs(self._prove, keys)
        self._has_just_proved = False
        jobs = self._choose(oldest, now)
        return Batch(jobs, self._context) if len(jobs) > 1 else Alone(oldest, self._context)

    def _oldest(self) -> BatchJob:
        return next(iter(self._waiting))

    def _refuse_late_jobs(self, now: float) -> None:
        if self._oldest().deadline == math.inf:
            return
        run_times = self._context.run_times
        late = list(
            run_times.too_late(self._waiting, now, self.settings.max_batch, self._worker_slots)
        )
        for job in late:
            del self._waiting[job]
            job.finish(RunTimeoutError("the batcher is too busy to answer within the timeout"))
        wake(wakeups_of(late))

    def _choose(self, oldest: BatchJob, now: float) -> list[BatchJob]:
        key = oldest.key
        if key.why_alone or len(self._waiting) == 1:
            return [oldest]
        assert key.plan
        assert key.family
        unanswered = len(self._waiting) + sum(self._busy.values())
        limits = choosing.Limits(
            rows=self.settings.max_batch,
            requests=math.ceil(unanswered / self._worker_slots),  # the other slots get their share
            work=min(key.plan.most_work, key.family.back_off.limit_for_next_batch()),
            seconds_per_work=self._context.run_times.cautious_seconds_per_work(),
            now=now,
        )
        others = itertools.islice(self._waiting, 1, _LOOK_AHEAD * self.settings.max_batch)
        if key.plan.can_be_padded and not self._context.padding_check.failure:
            return choosing.padded_companions(oldest, others, limits)
        return choosing.companions(oldest, others, limits)

    def _prove(self, keys: Iterable[MergeKey]) -> None:
        """Give each key its plan, or the reason that it has none. The queue's lock is not held."""
        with self._proving:  # or two workers would both analyse the graph
            for key in keys:
                if key.needs_proof:
                    _add_plan(key, self._context.planner)

    def _write_log(self) -> None:
        self._counts.write_log()


class _Proofs:
    """A group without jobs, so that proving takes a worker slot as a run does."""

    def __init__(self, prove: Callable[[list[MergeKey]], None], keys: list[MergeKey]) -> None:
        self.jobs: list[AnyJob] = []
        self._prove = prove
        self._keys = keys

    def run(self) -> Sequence[object]:
        self._prove(self._keys)
        return []

    def cancel(self, job: AnyJob, reason: Reason) -> bool:
        return True

    def end(self) -> None:
        pass


def _add_plan(key: MergeKey, planner: Planner) -> None:
    assert key.family
    assert key.feed
    try:
        plan = planner.plan(key.feed, key.family.outputs, key.family.adapted)
    except Exception as error:  # such as a lack of memory; the caller still gets its answer
        plan = Refusal(f"the analysis of the graph failed with {type(error).__name__}")
    if isinstance(plan, Refusal):
        key.is_refused = True
        key.why_alone = plan.reason
        return
    if 2 * plan.work > plan.most_work:
        key.why_alone = _TOO_LARGE
    key.plan = plan
