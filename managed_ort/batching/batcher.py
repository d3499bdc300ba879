"""Batcher: many callers' requests, merged into few runs."""

import asyncio
import functools
from collections.abc import Iterable, Iterator, Mapping

from managed_ort._untyped import UserData
from managed_ort.batching.batch import Context
from managed_ort.batching.batch_map import MappedResults
from managed_ort.batching.batch_queue import BatchQueue
from managed_ort.batching.deadlines import RunTimes
from managed_ort.batching.jobs import BatchJob
from managed_ort.batching.keys import Keys
from managed_ort.batching.padding_check import PaddingCheck
from managed_ort.batching.plans import Planner
from managed_ort.batching.settings import checked_settings
from managed_ort.batching.statistics import BatcherStatistics, Counts
from managed_ort.environment import fields, native_env
from managed_ort.environment.threads import core_count, default_thread_count
from managed_ort.errors import InvalidTypeError, clear_our_frames, clears_frames
from managed_ort.execution import async_jobs, naming
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.naming import Inputs, OutputNames
from managed_ort.execution.runner import Runner
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.stream import Stream, new_stream
from managed_ort.loading.native_session import NativeSession
from managed_ort.options.run import RunOptions
from managed_ort.values.results import RunResults

_WINDOW_IN_BATCHES = 8


class Batcher(SessionUser[Runner]):
    """Merges the requests that wait while a batch runs, and gives each caller its part.

    Requests merge only if the graph proves that their rows are independent, so each gets the
    session's own answer. Any number of threads and tasks may call a batcher at once.

    It comes from `InferenceSession.batcher`. It keeps the native session alive until it is closed,
    and has answered the requests that it accepted.
    """

    _COMES_FROM = "InferenceSession.batcher()"
    _queue: BatchQueue
    _keys: Keys

    @classmethod
    def _for_runner(cls, runner: Runner, **arguments: object) -> "Batcher":
        session = runner.session
        settings = checked_settings(session.description, **arguments)
        context = Context(
            settings=settings,
            planner=Planner(session, settings),
            padding_check=PaddingCheck(is_on_device=not session.is_cpu_only),
            run_times=RunTimes(is_predictable=not session.facts.loops),
            counts=Counts(),
            has_loops=session.facts.loops,
        )
        batcher = object.__new__(cls)
        batcher._queue = BatchQueue(_worker_slots_for(session), context)
        batcher._keys = Keys(settings)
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
        """Run one request, together with any others that are waiting.

        Args:
            inputs: As for `InferenceSession.run`. A request may have any number of rows.
            output_names: The outputs to compute, in this order. The default is all of them.
            out: Arrays or values for the runtime to fill. Such a request runs alone.
            options: With more than LoRA adapters or a cancellation token, the request runs alone.
            timeout: The time limit in seconds, which includes the wait in the queue.

        Returns:
            The request's outputs, which you own. A numeric one views its part of the batch's
            output and keeps all of that alive, so copy one that you keep for long.

        Raises:
            QueueFullError: `max_waiting` requests are waiting already.
            RunTimeoutError: The timeout has passed, or the batcher is too busy to meet it.
            ObjectDisposedError: The batcher was closed.
            OnnxRuntimeError: `InferenceSession.run` would raise it for this request.

        Example:
            >>> with InferenceSession("model.onnx") as session, session.batcher() as batcher:
            ...     results = batcher.run({"x": [[1, 2, 3, 4]]})
            >>> results["y"].numpy().tolist()
            [[2.0, 4.0, 6.0, 8.0]]
        """
        try:
            return self._run(inputs, output_names, out, options, timeout)
        except BaseException as error:
            self._queue.count_error(error)
            clear_our_frames(error)
            raise

    def _run(
        self,
        inputs: Inputs,
        output_names: OutputNames,
        out: object,
        options: RunOptions | None,
        timeout: float | None,
    ) -> RunResults:
        runner = self._held or self._use()
        names = naming.names_of(output_names)
        key = self._keys.known_key(inputs, names) if out is None and options is None else None
        if key is not None:
            run = functools.partial(runner.run, inputs, names, None, None, timeout)
            if (results := self._queue.run_here(key, run)) is not None:
                return results

        control = RunControl.of(runner.session, options, timeout)
        request = runner.check(inputs, names, out, control)
        key = self._keys.key_of(request, control)
        run = functools.partial(execute_to_results, request, control)
        if (results := self._queue.run_here(key, run)) is not None:
            return results
        job = BatchJob(self._queue, request, control, key)
        try:
            if control:
                control.register(job)
            self._queue.submit(job)
            job.wait()
        except BaseException:
            job.cancel_and_wait()
            raise
        return job.result()

    async def run_async(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        out: Mapping[str, UserData] | None = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """Run one request without blocking the event loop. Cancelling the task cancels it.

        It takes, returns and raises what `run` does.

        Example:
            >>> import asyncio
            >>> async def first_elements(batcher):
            ...     calls = [batcher.run_async({"x": [[n] * 4]}) for n in range(3)]
            ...     return [each["y"].numpy().item(0) for each in await asyncio.gather(*calls)]
            >>> with InferenceSession("model.onnx") as session, session.batcher() as batcher:
            ...     asyncio.run(first_elements(batcher))
            [0.0, 2.0, 4.0]
        """
        try:
            return await self._run_async(inputs, output_names, out, options, timeout)
        except BaseException as error:
            self._queue.count_error(error)
            clear_our_frames(error)
            raise

    async def _run_async(
        self, inputs: Inputs, names: OutputNames, out: object, options: object, timeout: object
    ) -> RunResults:
        runner = self._held or self._use()
        queue = self._queue
        control = RunControl.of(runner.session, options, timeout)
        request = runner.check(inputs, naming.names_of(names), out, control)
        key = self._keys.key_of(request, control)
        if request.is_brief and queue.is_empty:
            # This run blocks the loop for less time than handing it to a worker would. Other tasks
            # still get their turn first.
            await asyncio.sleep(0)
            return queue.run_without_slot(
                key, functools.partial(execute_to_results, request, control)
            )
        job = BatchJob(queue, request, control, key, async_jobs.loop_waker())
        if control:
            control.register(job)
        queue.submit(job)
        return await async_jobs.result_of(job)

    @clears_frames
    def stream(self, initial: Mapping[str, UserData], *, carry: Mapping[str, str]) -> Stream:
        """Keep state for one caller, whose runs merge with those of other callers.

        Args:
            initial: The starting state, and any inputs that never change. They are copied.
            carry: For each output that is state, the input that it becomes.

        Returns:
            A `Stream` that you own. It can run until the batcher is closed.

        Raises:
            InvalidArgumentError: A name or a value does not fit the model, or `initial` lacks an
                input that `carry` names.

        Example:
            >>> initial = {"state_in": np.zeros(4, np.float32)}
            >>> with InferenceSession("recurrent.onnx") as session, session.batcher() as batcher:
            ...     with batcher.stream(initial, carry={"state_out": "state_in"}) as stream:
            ...         stream.run({"x": [1, 2, 3, 4]}).close()
            ...         print(stream.state["state_in"])
            [1. 2. 3. 4.]
        """
        return new_stream(self, self._use().session.description, initial, carry)

    def map(
        self,
        feeds: Iterable[Inputs],
        output_names: OutputNames = None,
        *,
        window: int | None = None,
    ) -> Iterator[RunResults]:
        """Run many requests, and give their results in order.

        Feeds are read, and copied, a little ahead of you. As with the built-in `map`, a feed that
        fails raises in its turn, and you may go on. Runs that take under 30 microseconds are made
        one by one, since the queue would cost more.

        Args:
            feeds: The inputs of each request.
            output_names: The outputs to compute for each.
            window: The most feeds to read ahead, among which similar lengths are grouped. The
                default is eight times `max_batch`. It shrinks to what fits in 256 MB.

        Returns:
            An iterator of results that you own. Dropping it cancels what was read ahead.

        Raises:
            InvalidTypeError: `feeds` is one feed, and not an iterable of them.
            ObjectDisposedError: The batcher was closed.

        Example:
            >>> feeds = ({"x": [[n] * 4]} for n in range(100))
            >>> with InferenceSession("model.onnx") as session, session.batcher() as batcher:
            ...     sum(results["y"].numpy().item(0) for results in batcher.map(feeds))
            9900.0
        """
        self._use()
        is_one_feed = isinstance(feeds, Mapping) or hasattr(feeds, "columns")
        if is_one_feed or not hasattr(feeds, "__iter__"):
            raise InvalidTypeError("map takes an iterable of feeds; for one feed, use run")
        if window is None:
            window = _WINDOW_IN_BATCHES * self._queue.settings.max_batch
        return MappedResults(
            iter(feeds),
            naming.names_of(output_names),
            window=fields.checked("window", fields.integer(1), window),
            runner=self._use,
            keys=self._keys,
            queue=self._queue,
        )

    def close(self, cancel_waiting: bool = False) -> None:
        """Refuse new requests. Those that were accepted still get their answers.

        This returns at once. The batcher lets go of the model when its last request has ended.

        Args:
            cancel_waiting: Make the requests in the queue raise `ObjectDisposedError` instead.
                Runs in flight still finish. It works on a batcher that is closed already, too.

        Example:
            >>> with InferenceSession("model.onnx") as session:
            ...     batcher = session.batcher()
            >>> batcher.close()
            >>> batcher.closed
            True
        """
        cancels = fields.checked("cancel_waiting", fields.flag, cancel_waiting)
        super().close()
        if cancels:
            self._queue.cancel_waiting()

    async def __aexit__(self, *_: object) -> None:
        try:
            # A task that was made for a request starts only in the loop's next turn.
            await asyncio.sleep(0)
        finally:
            self.close()

    def _after_fork(self) -> None:
        super()._after_fork()
        self._queue.forget_other_threads()


def _worker_slots_for(session: NativeSession) -> int:
    """As many runs at once as it takes to use every core. A device gets one at a time."""
    if not session.is_cpu_only:
        return 1
    shared_pool = native_env.settings.thread_pool
    threads = session.options.intra_op_threads or (shared_pool and shared_pool.intra_op_threads)
    cores = core_count()
    return max(1, cores // (threads or default_thread_count() or cores))
