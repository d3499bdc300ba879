"""Batcher: many callers' requests, merged into few runs."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from managed_ort._untyped import UserData
from managed_ort.batching.axes import axes_of
from managed_ort.batching.batch_map import Window
from managed_ort.batching.batch_queue import BatcherStatistics, BatchQueue
from managed_ort.environment import fields
from managed_ort.environment.native_env import settings
from managed_ort.environment.threads import core_count, default_thread_count
from managed_ort.errors import InvalidTypeError, clear_our_frames, clears_frames
from managed_ort.execution import naming
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.job_queue import (
    AnyJob,
    Job,
)
from managed_ort.execution.naming import Inputs, OutputNames
from managed_ort.execution.runner import Runner
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.stream import Stream, new_stream
from managed_ort.loading.native_session import NativeSession
from managed_ort.options.run import RunOptions
from managed_ort.values.results import RunResults


class Batcher(SessionUser[Runner]):
    """Runs what waits while the previous batch runs as one batch, and gives each caller its part.

    It comes from `InferenceSession.batcher`, and keeps the native session alive until it is
    closed. `run` and `run_async` take and return what the session's do, from any thread or task.
    """

    _COMES_FROM = "InferenceSession.batcher()"
    _queue: BatchQueue

    @classmethod
    def _for_runner(
        cls, runner: Runner, max_batch: int, axes: object, pad: object, max_waiting: int
    ) -> "Batcher":
        model, batcher = runner.session, object.__new__(cls)
        custom = "a custom operator may be random, or mix rows"
        batcher._queue = BatchQueue(
            runner,
            _lanes_for(model),
            axes_of(model.description, axes, pad),
            fields.checked("max_batch", fields.integer(1), max_batch),
            fields.checked("max_waiting", fields.integer(1), max_waiting),
            custom if model.options.custom_op_libraries else model.facts.unbatchable,
        )
        return batcher._hold(runner)

    @property
    def statistics(self) -> BatcherStatistics:
        """The counts so far, and why anything ran alone. They stay readable after `close`."""
        return self._queue.statistics()

    def run(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        out: Mapping[str, UserData] | None = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """As `InferenceSession.run`. The timeout includes the wait in the queue."""
        ticket = None
        try:
            results = self._queue.run_here(
                functools.partial(self._use().run, inputs, output_names, out, options, timeout)
            )
            if results is not None:
                return results
            ticket = self._ticket(inputs, output_names, out, options, timeout)
            self._queue.submit(ticket)
            ticket.wait()
            answer: RunResults = ticket.result()
            return answer
        except BaseException as error:
            if ticket:
                ticket.cancel_and_wait()
            clear_our_frames(error)
            raise

    def _ticket(
        self, inputs: Inputs, names: OutputNames, out: object, options: object, timeout: object
    ) -> AnyJob:
        runner = self._use()
        control = RunControl.of(runner.session, options, timeout)
        request = runner.check(inputs, naming.names_of(names), out, control)
        job = Job(self._queue, execute_to_results, request, control)
        if control:
            control.register(job)
        return job

    @clears_frames
    async def run_async(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        out: Mapping[str, UserData] | None = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """As `InferenceSession.run_async`. The timeout includes the wait in the queue."""
        runner = self._use()
        control = RunControl.of(runner.session, options, timeout)
        request = runner.check(inputs, naming.names_of(output_names), out, control)
        return await self._queue.run_async(request, control)

    @clears_frames
    def stream(self, initial: Mapping[str, UserData], *, carry: Mapping[str, str]) -> Stream:
        """As `InferenceSession.stream`, but its runs merge with those of other callers."""
        return new_stream(self, self._use().session.description, initial, carry)

    def map(
        self,
        feeds: Iterable[Inputs],
        output_names: OutputNames = None,
        *,
        window: int | None = None,
    ) -> Iterator[RunResults]:
        """Each feed's results, in order. Feeds are read, and copied, a little ahead of you.

        As with the built-in `map`, a feed that fails raises in its turn, and you may go on.
        Dropping the iterator withdraws what was read ahead.

        Args:
            feeds: The inputs of each request.
            output_names: The outputs to compute for each.
            window: The most feeds to read ahead, among which similar lengths are grouped. The
                default is eight times `max_batch`. It shrinks to what fits in 256 MB.
        """
        self._use()
        if (
            isinstance(feeds, Mapping)
            or hasattr(feeds, "columns")
            or not hasattr(feeds, "__iter__")
        ):
            raise InvalidTypeError("map takes an iterable of feeds; for one feed, use run")
        most = 8 * self._queue.most_rows if window is None else window
        return Window(
            iter(feeds),
            naming.names_of(output_names),
            fields.checked("window", fields.integer(1), most),
            self,
            self._queue,
        )

    def close(self) -> None:
        """Let the runs in flight finish. Each waiting request raises `ObjectDisposedError`."""
        if not self.closed:
            super().close()
            self._queue.close()

    def _after_fork(self) -> None:
        super()._after_fork()
        self._queue.forget_other_threads()


def _lanes_for(model: NativeSession) -> int:
    """As many runs at once as it takes to use every core. A device gets one at a time."""
    shared = settings.thread_pool
    threads = model.options.intra_op_threads or (shared and shared.intra_op_threads)
    cores = core_count()
    return max(1, cores // (threads or default_thread_count() or cores)) if model.is_cpu_only else 1
