"""`Batcher.map`: a window of requests in the queue, and their results in order."""

import collections
import functools
import math
import os
from collections.abc import Callable, Iterator
from time import perf_counter

import attrs
from numpy import ndarray

from managed_ort.batching.batch_queue import BatchQueue
from managed_ort.batching.jobs import BatchJob
from managed_ort.batching.keys import Keys
from managed_ort.errors import ObjectDisposedError, OnnxRuntimeError, clear_our_frames
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.job_queue import detached
from managed_ort.execution.naming import Inputs, Names
from managed_ort.execution.request import Request
from managed_ort.execution.runner import Runner
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.kinds.score_table import ScoreTable
from managed_ort.values.results import RunResults, payloads_of

_MOST_BYTES = 256 << 20
_STRING_BYTES = 256  # a guess, for each element of a value that is no array
# The queue would cost more than merging saves on a quick run. A small model's first runs are
# slower, so only several in a row, or one that is really slow, send the feeds to the queue.
_QUICK_SECONDS = 30e-6
_SLOW_SECONDS = 2e-3
_MOST_MISSES = 8


@attrs.frozen
class _Pending:
    """A feed that was read ahead."""

    job: BatchJob | BaseException
    """Its job, or why it has none."""
    input_bytes: int = 0
    expected_bytes: float = 0
    """For its inputs and its results together."""


class _ResultSizes:
    """Estimates the size of a feed's results from earlier ones, and errs on the high side."""

    def __init__(self) -> None:
        # By the power of two of the inputs' bytes: the largest results, and their inputs' bytes.
        self._largest: dict[int, tuple[int, int]] = {}

    def note(self, input_bytes: int, results: RunResults) -> None:
        result_bytes = sum(map(_bytes_of, payloads_of(results).values()))
        magnitude = input_bytes.bit_length()
        seen = (result_bytes, input_bytes)
        self._largest[magnitude] = max(self._largest.get(magnitude, seen), seen)

    def expected(self, input_bytes: int) -> float:
        """A shorter input may give as much as a longer one, and attention grows as the square."""
        if not self._largest:
            return _MOST_BYTES
        larger = [each for each in self._largest if each >= input_bytes.bit_length()]
        result_bytes, their_input_bytes = self._largest[min(larger, default=max(self._largest))]
        return result_bytes * max(1, input_bytes / their_input_bytes) ** 2


class MappedResults(Iterator[RunResults]):
    """An iterator and not a generator, so that it can go on after a feed that fails."""

    def __init__(
        self,
        feeds: Iterator[Inputs],
        names: Names,
        *,
        window: int,
        runner: Callable[[], Runner],
        keys: Keys,
        queue: BatchQueue,
    ) -> None:
        """`runner` raises once the batcher is closed."""
        self._feeds: Iterator[Inputs] | None = feeds  # None once they have ended
        self._names = names
        self._window = window
        self._runner = runner
        self._keys = keys
        self._queue = queue
        self._process = os.getpid()
        self._misses = 0  # runs in a row that were not quick
        self._pending = collections.deque[_Pending]()
        self._expected_bytes = 0.0
        self._result_sizes = _ResultSizes()

    def __next__(self) -> RunResults:
        try:
            return self._next_results()
        except BaseException as error:
            self._queue.count_error(error)
            clear_our_frames(error)
            raise

    def _next_results(self) -> RunResults:
        if self._feeds is not None:
            if self._misses < _MOST_MISSES:
                return self._run_here(next(self._feeds))
            # Half a window at a time, so that each request has others to be grouped with.
            if len(self._pending) <= self._window // 2 and self._expected_bytes < _MOST_BYTES / 2:
                self._read_ahead(self._feeds)
        if not self._pending:
            raise StopIteration
        self._wait_for_oldest()
        return self._take_oldest()

    def close(self) -> None:
        """Cancel the requests whose results you have not taken."""
        self._feeds = None
        while self._pending:
            job = self._pending.pop().job
            if isinstance(job, BatchJob):
                job.cancel_and_discard()

    __del__ = close

    def _run_here(self, feed: Inputs) -> RunResults:
        runner = self._runner()
        started = perf_counter()
        key = self._keys.known_key(feed, self._names)
        if key is None:
            request = runner.check(feed, self._names)
            key = self._keys.key_of(request, None)
            run = functools.partial(execute_to_results, request, None)
        else:
            run = functools.partial(runner.run, feed, self._names)
        results = self._queue.run_without_slot(key, run)
        seconds = perf_counter() - started
        if seconds < _QUICK_SECONDS:
            self._misses = 0
        else:
            self._misses = self._misses + 1 if seconds < _SLOW_SECONDS else _MOST_MISSES
        return results

    def _read_ahead(self, feeds: Iterator[Inputs]) -> None:
        jobs = []
        try:
            while len(self._pending) < self._window and self._expected_bytes < _MOST_BYTES:
                try:
                    feed = next(feeds)
                except StopIteration:
                    self._feeds = None
                    return
                except Exception as error:  # it is raised in its turn, so that no result is lost
                    self._pending.append(_Pending(error))
                    return
                try:
                    jobs.append(self._add(feed))
                except Exception as error:
                    self._pending.append(_Pending(detached(error)))
        finally:
            self._submit(jobs)

    def _add(self, feed: Inputs) -> BatchJob:
        request = self._runner().check(feed, self._names)
        for slot, value in enumerate(request.inputs):
            if type(value) is ndarray:  # a generator may fill the same array again
                request.inputs[slot] = value.copy()
        job = BatchJob(self._queue, request, None, self._keys.key_of(request, None))
        input_bytes = _input_bytes(request)
        expected_bytes = input_bytes + math.ceil(self._result_sizes.expected(input_bytes))
        self._pending.append(_Pending(job, input_bytes, expected_bytes))
        self._expected_bytes += expected_bytes
        return job

    def _submit(self, jobs: list[BatchJob]) -> None:
        try:
            self._queue.submit_all(jobs)
        except ObjectDisposedError:
            for job in jobs:
                job.cancel(ObjectDisposedError)

    def _wait_for_oldest(self) -> None:
        """If Ctrl-C ends the wait, the request keeps its turn."""
        job = self._pending[0].job
        if isinstance(job, BatchJob) and not job.finished:
            if self._process != os.getpid():
                self._runner()  # which raises in a forked child, where no worker would come
            if self._queue.would_deadlock():
                raise OnnxRuntimeError("map cannot wait in a handler that interrupted its batcher")
            self._submit([job])  # in case Ctrl-C kept it from the queue
            job.wait()

    def _take_oldest(self) -> RunResults:
        oldest = self._pending.popleft()
        self._expected_bytes = self._expected_bytes - oldest.expected_bytes if self._pending else 0
        try:
            if isinstance(oldest.job, BaseException):
                raise oldest.job
            results = oldest.job.result()
            self._result_sizes.note(oldest.input_bytes, results)
            return results
        finally:
            del oldest  # or an error and this frame would keep each other alive


def _input_bytes(request: Request) -> int:
    return max(sum(map(_bytes_of, request.inputs)), 1)


def _bytes_of(value: Payload) -> int:
    if type(value) is ndarray:
        return value.nbytes
    if isinstance(value, ScoreTable):
        return value.tensor.nbytes
    return _STRING_BYTES * math.prod((value and value.shape) or ())
