"""`run` and `run_async`, which a session, a batcher and a stream all stand on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from managed_ort._cached import cached_property
from managed_ort._untyped import UserData
from managed_ort.errors import clear_our_frames
from managed_ort.execution.session_user import SessionUser

if TYPE_CHECKING:  # these are imported while the runtime starts, or on first use
    from managed_ort.execution.dispatcher import Dispatcher
    from managed_ort.execution.naming import Inputs, OutputNames
    from managed_ort.execution.run_queue import RunQueue
    from managed_ort.execution.stream import Stream
    from managed_ort.options.run import RunOptions
    from managed_ort.values.results import RunResults


class Runnable(SessionUser["Dispatcher"]):
    """An owner of a model that any number of threads and tasks may run."""

    def run(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        out: Mapping[str, UserData] | None = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """Run the model. The inputs are only borrowed, and the results never change afterwards.

        Args:
            inputs: A mapping by name, a table, or named values such as an earlier run's results.
            output_names: The outputs to compute, in this order. The default is all of them.
            out: Arrays or values, by output name, for the engine to fill. Their results view them.
            options: A tag, log level or cancellation token for this run.
            timeout: Seconds after which the run raises `RunTimeoutError`.
        """
        try:
            dispatcher: Dispatcher = self._held or self._use()
            names = None if output_names is None else dispatcher.names_of(output_names)
            # Most calls have the names of the last one. A small model's replay then serves them.
            control, replay = None, dispatcher.recent
            if options is not None or timeout is not None:
                control = dispatcher.control(options, timeout)
                if control.serials:
                    replay = dispatcher.adapter_replays.known.get((control.serials, names))
            if type(inputs) is not dict:
                inputs = dispatcher.feed_of(inputs)
            if replay is not None and replay.output_names == names:
                if (frames := replay.frame_cycle) is not None and out is None:
                    results = replay.repeat(frames, inputs, control)
                else:
                    results = replay.wrap_and_run(inputs, out, control)
                if results is not None:
                    return results
            return dispatcher.serve(dispatcher.accept(inputs, names, out), control)
        except BaseException as error:
            dispatcher = replay = frames = control = None  # type: ignore[assignment]
            clear_our_frames(error)
            raise

    async def run_async(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        out: Mapping[str, UserData] | None = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """`run`, without blocking the event loop. Cancelling the task stops the engine."""
        try:
            return await self._queue.run_async(
                self._held or self._use(), inputs, output_names, out, options, timeout
            )
        except BaseException as error:
            clear_our_frames(error)
            raise

    def stream(self, initial: Mapping[str, UserData], *, carry: Mapping[str, str]) -> Stream:
        """State for one caller, which each run passes on to the next.

        Args:
            initial: The starting state, and any inputs that never change. They are copied.
            carry: For each output that is state, the input that it becomes.
        """
        from managed_ort.execution.stream import Stream

        try:
            return Stream._create(self._for_a_stream(), initial, carry)
        except BaseException as error:
            clear_our_frames(error)
            raise

    @cached_property
    def _queue(self) -> RunQueue:
        from managed_ort.execution.run_queue import RunQueue  # asyncio is slow to import

        return RunQueue()

    def _for_a_stream(self) -> Runnable:
        """Another owner of the same model and queue, which goes on when this one is closed."""
        twin = object.__new__(Runnable)._hold(self._use())
        twin._queue = self._queue
        return twin
