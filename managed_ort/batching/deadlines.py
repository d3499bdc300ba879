"""Telling, from the times of recent runs, which requests can no longer meet their deadlines.

Under overload the oldest request has always nearly run out of time. Serving it first would take
ever smaller batches, whose answers still come too late. So the batcher refuses the oldest requests
instead, until those at the front of the queue have time for a whole batch.
"""

import collections
from collections.abc import Collection, Iterator

from managed_ort.batching.jobs import BatchJob, Waiting
from managed_ort.batching.keys import MergeKey

_RECENT_RUNS = 9
_LEAST_RUNS = 3  # before any estimate, since the first runs of a session are slow
# The requests of a batch have nearly the same deadline, so one slow run could lose them all.
_MARGIN = 1.5


class RunTimes:
    """How long recent runs took. The lock of the batcher's queue guards it."""

    def __init__(self, *, is_predictable: bool) -> None:
        """The runs of a graph with loops are not predictable, and nothing is refused early."""
        length = _RECENT_RUNS if is_predictable else 0
        self._seconds_per_work = collections.deque[float](maxlen=length)
        # For requests without a plan we know only the size of their inputs, and their seconds.
        self._unplanned = collections.deque[tuple[int, float]](maxlen=length)

    def note(self, key: MergeKey, seconds: float, work: float | None = None) -> None:
        """Record a run of one request, or of a batch whose rows were this much work."""
        if key.plan:
            total = key.plan.fixed_work + (key.plan.work if work is None else work)
            self._seconds_per_work.append(seconds / total)
        else:
            self._unplanned.append((key.elements, seconds))

    def cautious_seconds_per_work(self) -> float:
        """The pace that a batch should be planned with. It is 0 while that is not known."""
        return _MARGIN * _median(self._seconds_per_work)

    def too_late(
        self, waiting: Waiting, now: float, max_batch: int, worker_slots: int
    ) -> Iterator[BatchJob]:
        """The oldest jobs, as far as they should be refused. The newest never is."""
        left = len(waiting)
        oldest = next(iter(waiting)).key
        size = min(_largest_batch(oldest, max_batch), left)
        backlog_seconds = _median(self._estimates(oldest, size)) * left / size / worker_slots
        is_overloaded = now + backlog_seconds > next(reversed(waiting)).deadline
        for job in waiting:
            if is_overloaded:
                size = min(_largest_batch(job.key, max_batch), left)
                needed = _MARGIN * _median(self._estimates(job.key, size))
            else:  # it may still get a small batch, or a run of its own
                needed = min(self._estimates(job.key, 1), default=0)
            if left == 1 or now + needed <= job.deadline:
                return
            yield job
            left -= 1

    def _estimates(self, key: MergeKey, requests: int) -> list[float]:
        """How long a run of so many requests would take, going by each recent run."""
        if key.plan:
            work = key.plan.fixed_work + requests * key.plan.work
            estimates = [work * pace for pace in self._seconds_per_work]
        else:
            # A larger input need not take longer, so the estimate never exceeds what was seen.
            estimates = [
                seconds * min(1, key.elements / max(elements, 1))
                for elements, seconds in self._unplanned
            ]
        return estimates if len(estimates) >= _LEAST_RUNS else []


def _largest_batch(key: MergeKey, max_batch: int) -> int:
    """How many requests like this one fill a batch."""
    if key.why_alone or not key.plan:
        return 1
    return max(1, int(min(max_batch / key.rows, key.plan.most_work / max(key.plan.work, 1))))


def _median(values: Collection[float]) -> float:
    return sorted(values)[len(values) // 2] if len(values) >= _LEAST_RUNS else 0
