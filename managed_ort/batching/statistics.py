"""What a batcher counts, and what it logs."""

import collections
import contextlib
import logging
from collections.abc import Mapping

import attrs

from managed_ort.batching.keys import MergeKey
from managed_ort.environment.logs import logger
from managed_ort.errors import OnnxRuntimeError, RunCancelledError, RunTimeoutError
from managed_ort.metadata.frozen_map import FrozenMap


@attrs.frozen
class BatcherStatistics:
    """What a `Batcher` has done so far. All but `waiting` and `padding_share` only grow."""

    requests: int
    """The requests that reached the runtime."""
    batches: int
    """The runs that answered them. A request that ran alone is a batch of one."""
    checks: int
    """The further runs: those that checked the padding, and merged runs that failed."""
    waiting: int
    """The requests in the queue now."""
    refused: int
    """The requests that found the queue full."""
    ran_alone: Mapping[str, int]
    """The requests that could not be merged, by reason.

    Each reason is logged once: as a warning, or at the info level if it concerns only one request
    or batch.
    """
    rows: int = 0
    """The rows of all `requests`."""
    failures: int = 0
    """The requests whose run failed. Timeouts and cancelled requests are not among them."""
    timeouts: int = 0
    """The requests that raised `RunTimeoutError`, in the queue or in their run."""
    wait_seconds: float = 0.0
    """The time that all `requests` together spent in the queue."""
    run_seconds: float = 0.0
    """The time that all runs together took, with merging and splitting."""
    padding_share: float = 0.0
    """How much of all the inputs' elements was padding, from 0 to 1."""

    def to_dict(self) -> dict[str, float | dict[str, int]]:
        """Give the fields by name, in a form that `json.dumps` accepts.

        Returns:
            A new dict, which you own.

        Example:
            >>> with InferenceSession("model.onnx") as session, session.batcher() as batcher:
            ...     batcher.run({"x": np.ones((3, 4), np.float32)}).close()
            >>> batcher.statistics.to_dict()["rows"]
            3
        """
        return attrs.asdict(self, recurse=False) | {"ran_alone": dict(self.ran_alone)}


class Counts:
    """The running totals. The lock of the batcher's queue guards all but `write_log`."""

    def __init__(self) -> None:
        self.requests = 0
        self.batches = 0
        self.checks = 0
        self.refused = 0
        self.rows = 0
        self.failures = 0
        self.timeouts = 0
        self.wait_seconds = 0.0
        self.run_seconds = 0.0
        self.given_elements = 0
        self.padding_elements = 0
        self._ran_alone = collections.Counter[str]()
        self._unlogged = collections.deque[tuple[int, str]]()

    def add_single_run(self, key: MergeKey, seconds: float) -> None:
        self.requests += 1
        self.batches += 1
        self.rows += key.rows
        self.given_elements += key.elements
        self.run_seconds += seconds
        if key.why_alone:
            self.add_reason(key.why_alone, is_warning=key.is_refused)

    def add_error(self, error: BaseException) -> None:
        if isinstance(error, RunTimeoutError):
            self.timeouts += 1
        elif isinstance(error, OnnxRuntimeError) and not isinstance(error, RunCancelledError):
            self.failures += error.code is not None

    def add_reason(self, reason: str, *, is_warning: bool, cause: object = None) -> None:
        """Count a request that could not be merged. Each reason is logged once."""
        if reason not in self._ran_alone:
            level = logging.WARNING if is_warning else logging.INFO
            self._unlogged.append((level, f"{reason} ({cause})" if cause else reason))
        self._ran_alone[reason] += 1

    def write_log(self) -> None:
        while self._unlogged:
            # Another thread may take the last entry, and a handler's error must not end a worker.
            with contextlib.suppress(Exception):
                level, reason = self._unlogged.popleft()
                logger().log(level, "a batcher runs requests alone: %s", reason)

    def statistics(self, waiting: int) -> BatcherStatistics:
        elements = self.given_elements + self.padding_elements
        return BatcherStatistics(
            requests=self.requests,
            batches=self.batches,
            checks=self.checks,
            waiting=waiting,
            refused=self.refused,
            ran_alone=FrozenMap(self._ran_alone),
            rows=self.rows,
            failures=self.failures,
            timeouts=self.timeouts,
            wait_seconds=self.wait_seconds,
            run_seconds=self.run_seconds,
            padding_share=self.padding_elements / max(elements, 1),
        )
