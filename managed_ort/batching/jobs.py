"""A request in a batcher's queue."""

import collections
import math
from time import perf_counter

from managed_ort.batching.keys import MergeKey
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.job_queue import THREAD_WAKER, Job, JobQueue, Waker
from managed_ort.execution.request import Request
from managed_ort.values.results import RunResults


class BatchJob(Job[Request, RunResults]):
    __slots__ = ("accepted_at", "deadline", "key")

    def __init__(
        self,
        queue: JobQueue,
        request: Request,
        control: RunControl | None,
        key: MergeKey,
        waker: Waker = THREAD_WAKER,
    ) -> None:
        Job.__init__(self, queue, execute_to_results, request, control, waker)
        self.key = key
        self.accepted_at = perf_counter()
        self.deadline = control.deadline if control else math.inf


Waiting = collections.OrderedDict[BatchJob, None]  # an ordered set, with the oldest first
