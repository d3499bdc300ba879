"""InferenceSession: a model, opened and ready to run."""

import functools
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Never, Self

import attrs

import managed_ort
from managed_ort._cached import cached_property
from managed_ort._untyped import UserData
from managed_ort.environment.devices import Device
from managed_ort.environment.os_threads import safely_entered
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    clear_our_frames,
    clears_frames,
    listing,
)
from managed_ort.execution.device_state import stream_on
from managed_ort.execution.io_binding import IoBinding, new_io_binding
from managed_ort.execution.load_control import LoadControl
from managed_ort.execution.naming import Inputs, OutputNames
from managed_ort.execution.prepared import PreparedRun, prepare_run
from managed_ort.execution.runner import Runner
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.stream import Stream
from managed_ort.loading import loader
from managed_ort.loading.model_input import ModelLike
from managed_ort.loading.placing import placement_of
from managed_ort.metadata.model import ModelMetadata
from managed_ort.metadata.node import NodeMetadata
from managed_ort.metadata.placement import Placement
from managed_ort.metadata.usage import MemoryUsage
from managed_ort.options.run import RunOptions
from managed_ort.options.session import SessionOptions, session_options
from managed_ort.values.owner import CLOSED
from managed_ort.values.results import RunResults


class InferenceSession(SessionUser[Runner]):
    """A loaded model, which any number of threads and tasks may run at once.

    You own the session. Close it, or use `with` or `async with`. Its names and metadata stay
    readable afterwards, and so do its results. Releasing it also returns the C heap's free pages
    to the system, unless its model and its arena were both small. With glibc that takes some
    milliseconds in a large process.

    Args:
        model: A path, bytes, a binary file or an `onnx.ModelProto`. Bytes are not kept.
        options: Providers, threads and everything else that is settled while loading.
        timeout: The time limit for loading, in seconds. The runtime checks it only between loading
            steps, so the error may come late.

    Raises:
        ModelNotFoundError: There is no file at the path.
        InvalidModelError: The model is damaged, or needs something that the runtime lacks.
        ProviderUnavailableError: None of the providers in `options` can run the model.
        RunTimeoutError: Loading took longer than `timeout`.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     print(session.input_metadata["x"])
        x: float32[batch, 4]
    """

    @clears_frames
    def __init__(
        self,
        model: ModelLike,
        options: SessionOptions | None = None,
        *,
        timeout: float | None = None,
        **unknown: Never,
    ) -> None:
        self._held = CLOSED
        if unknown:  # such as the official binding's `providers`
            raise InvalidTypeError(
                f"unknown argument {listing(unknown)}. "
                "Settings go in InferenceSession(model, SessionOptions(...))"
            )
        load = functools.partial(loader.open_model, model, session_options(options))
        native_session, self._origin = LoadControl.for_constructor(timeout).call(load)
        self._options = session_options(options)._without_buffers()
        self._description = native_session.description
        self._providers = native_session.providers
        self._hold(Runner(native_session))

    @classmethod
    async def open_async(
        cls,
        model: ModelLike,
        options: SessionOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> Self:
        """Open a session without blocking the event loop. Cancelling the task cancels the load.

        It takes and raises what the constructor does.

        Returns:
            A session that you own.
        """
        from managed_ort.execution import async_jobs  # asyncio is slow to import

        return await async_jobs.open_session(functools.partial(cls, model, options), timeout)

    # Running

    def run(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        out: Mapping[str, UserData] | None = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """Run the model once.

        Args:
            inputs: A mapping by name, a table, or named values such as an earlier run's results.
                They are borrowed for the run.
            output_names: The outputs to compute, in this order. The default is all of them.
            out: Arrays or values, by output name, for the runtime to fill. A `Device` in place of
                one leaves that output in new memory there.
            options: A tag, a log level, LoRA adapters or a cancellation token for this run.
            timeout: The time limit, in seconds. The runtime checks it between two operators.

        Returns:
            The outputs, by position and by name. You own them, and no later run changes them
            unless they view a buffer from `out`. Closing them is optional.

        Raises:
            InvalidArgumentError: A name, an element type or a shape does not fit the model.
            RunTimeoutError: The run took longer than `timeout`.
            RunCancelledError: The token in `options` was cancelled.
            ObjectDisposedError: The session or an input was closed.
            OnnxRuntimeError: An operator failed. The session stays usable.

        Example:
            >>> with InferenceSession("model.onnx") as session:
            ...     results = session.run({"x": np.ones((1, 4), np.float32)})
            >>> results["y"].numpy().tolist()
            [[2.0, 2.0, 2.0, 2.0]]
        """
        try:
            return (self._held or self._use()).run(inputs, output_names, out, options, timeout)
        except BaseException as error:  # `clears_frames`, written out to save a call
            clear_our_frames(error)
            raise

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
        """Run the model without blocking the event loop. Cancelling the task cancels the run.

        It takes, returns and raises what `run` does. The timeout includes the wait for a worker
        thread.

        Example:
            >>> import asyncio
            >>> with InferenceSession("model.onnx") as session:
            ...     results = asyncio.run(session.run_async({"x": [[1, 2, 3, 4]]}))
            >>> results["y"].numpy().tolist()
            [[2.0, 4.0, 6.0, 8.0]]
        """
        return await self._use().run_async(inputs, output_names, out, options, timeout)

    @clears_frames
    def prepare(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        carry: Mapping[str, str] | None = None,
    ) -> PreparedRun:
        """Fix the shapes of a run, for the least overhead when it is repeated.

        The model runs once here, to find the shapes of the outputs.

        Args:
            inputs: Numeric host tensors. The input buffers start as copies of them.
            output_names: The outputs to compute. The default is all of them.
            carry: For each output that is state, the input that it becomes in the next run.

        Returns:
            A `PreparedRun` that you own.

        Raises:
            InvalidTypeError: An input or an output is not a numeric host tensor.
            InvalidArgumentError: A name or a shape does not fit the model, or `carry`.

        Example:
            >>> feed = {"x": np.ones(4, np.float32), "state_in": np.zeros(4, np.float32)}
            >>> with InferenceSession("recurrent.onnx") as session:
            ...     with session.prepare(feed, carry={"state_out": "state_in"}) as step:
            ...         step.run()
            ...         step.run()
            ...         print(step.outputs["state_out"])
            [2. 2. 2. 2.]
        """
        return prepare_run(self._use(), inputs, output_names, carry)

    @clears_frames
    def stream(
        self,
        initial: Mapping[str, UserData],
        *,
        carry: Mapping[str, str],
        state_on: Device | str | None = None,
    ) -> Stream:
        """Keep state for one caller, which each run passes on to the next.

        Args:
            initial: The starting state, and any inputs that never change. They are copied.
            carry: For each output that is state, the input that it becomes.
            state_on: A device of this session, such as `"cuda"`, in whose memory the state stays.
                Carried outputs are then on that device in the results too.

        Returns:
            A `Stream` that you own.

        Raises:
            InvalidArgumentError: A name or a value does not fit the model, or `initial` lacks an
                input that `carry` names, or the session does not use the device.
            ProviderUnavailableError: There is no such device.

        Example:
            >>> initial = {"state_in": np.zeros(4, np.float32)}
            >>> with InferenceSession("recurrent.onnx") as session:
            ...     with session.stream(initial, carry={"state_out": "state_in"}) as stream:
            ...         for sample in range(4):
            ...             stream.run({"x": [sample] * 4}).close()
            ...         print(stream.state["state_in"])
            [6. 6. 6. 6.]
        """
        return stream_on(state_on, self._use(), initial, carry)

    @clears_frames
    def batcher(
        self,
        *,
        max_batch: int = 32,
        axes: Mapping[str, int | None] | None = None,
        pad: Mapping[str, UserData] | None = None,
        pad_side: Literal["left", "right"] = "right",
        assume_independent: bool = False,
        max_waiting: int = 4096,
    ) -> "managed_ort.Batcher":
        """Merge the requests of many callers into few runs.

        By default, requests merge only if the graph proves that their rows are independent.

        The first three padded batches are compared with runs of their requests alone. float32 and
        float64 outputs must agree within 1e-4 of the largest value, not counting masks such as
        -1e4. That becomes 1e-2 for float16 and for floats on a device, and 3e-2 for bfloat16. Other
        types must be equal. For requests that merge only by `assume_independent`, floats may differ
        by 40% of their norm, and other types in 40% of their elements.

        Args:
            max_batch: The most rows in a merged run. A request with more runs alone.
            axes: The batch axis of an input, where that is not its first free dimension. None
                means that it has none, and must be equal in the requests of a batch.
            pad: The value to pad an input with, so that requests of similar length merge. Other
                inputs that have the same named dimension get zeros. This is your promise that
                such padding changes no answer.
            pad_side: Which end of an axis gets the padding, and is cut from the outputs.
            assume_independent: Merge without a proof, as for a dynamically quantised model. This
                is your promise that the rows do not affect each other more than you can accept.
            max_waiting: The most requests in the queue. One more raises `QueueFullError`.

        Returns:
            A `Batcher` that you own.

        Raises:
            InvalidArgumentError: A setting does not fit the model.

        Example:
            >>> with InferenceSession("model.onnx") as session, session.batcher() as batcher:
            ...     feeds = [{"x": [[n] * 4]} for n in range(3)]
            ...     print([results["y"].numpy().item(0) for results in batcher.map(feeds)])
            [0.0, 2.0, 4.0]
        """
        # `batching` is a higher layer, so this module does not import it. The package does so when
        # `managed_ort.Batcher` is first used.
        return managed_ort.Batcher._for_runner(
            self._use(),
            max_batch=max_batch,
            axes=axes,
            pad=pad,
            pad_side=pad_side,
            assume_independent=assume_independent,
            max_waiting=max_waiting,
        )

    def create_io_binding(self) -> IoBinding:
        """Make a binding, in which inputs and outputs stay in place from run to run.

        Returns:
            An empty `IoBinding` that you own.
        """
        return new_io_binding(self._use())

    # What the session says about its model

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the inputs, in model order."""
        return tuple(self._description.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the outputs, in model order."""
        return tuple(self._description.outputs)

    @property
    def input_metadata(self) -> Mapping[str, NodeMetadata]:
        """Each input's description, by name."""
        return self._description.inputs

    @property
    def output_metadata(self) -> Mapping[str, NodeMetadata]:
        """Each output's description, by name."""
        return self._description.outputs

    @property
    def overridable_initializer_metadata(self) -> Mapping[str, NodeMetadata]:
        """The initializers that a run may replace, by naming them among its inputs."""
        return self._description.initializers

    @property
    def model_metadata(self) -> ModelMetadata:
        """What the model says about itself."""
        return self._description.model

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that were read: the model, its external data and its operator libraries."""
        return tuple(map(Path, self._origin.files))

    @property
    def providers(self) -> tuple[str, ...]:
        """The full names of the providers in use, in priority order."""
        return self._providers

    @property
    def rewrites(self) -> Mapping[str, int]:
        """How often each of our graph rewrites was applied, by its name. Empty if none was."""
        return self._description.rewrites

    # The native session's state

    @cached_property
    def placement(self) -> Placement:
        """Which provider took each node, and where each input and output lives.

        Collecting this takes time for a large graph, so it happens on the first read. Unlike the
        metadata, it therefore raises `ObjectDisposedError` if it is first read after `close`.
        """
        return placement_of(self._use().session.handle, self._description)

    def memory_usage(self) -> MemoryUsage:
        """What the session's arena of host memory holds now, and the most that it has held.

        Raises:
            InvalidArgumentError: The session has no arena, because `cpu_arena` is off.
        """
        if not self._options.cpu_arena:
            raise InvalidArgumentError("only an arena counts memory, and cpu_arena is off")
        return MemoryUsage(*self._use().session.arena.usage())

    def trim(self) -> None:
        """Give the unused memory of the session's arenas back, as after a peak.

        That covers host memory, and a CUDA GPU's unless the session has captured a graph.

        A region that holds a live result still counts as `reserved` in `memory_usage`, but its free
        pages go back too if no run is in flight. After that, `peak` rises only when the memory in
        use exceeds what was reserved.
        """
        self._use().trim()

    @clears_frames
    def end_profiling(self) -> Path:
        """Stop the profiling that `SessionOptions.profile_prefix` has started.

        Returns:
            The path of the trace, which is in Chrome's JSON format.

        Raises:
            InvalidArgumentError: The session is not being profiled.
        """
        return self._use().session.end_profiling()

    def close(self) -> None:
        """Close the session. Its results stay valid.

        The model is released once its runs in flight have ended, and its prepared runs, bindings,
        streams and batchers are closed.
        """
        super().close()

    # Python's protocols, and fork

    def __repr__(self) -> str:
        origin = repr(str(self._origin.path)) if self._origin.path else "from memory"
        state = ", closed" if self.closed else ""
        return f"<InferenceSession {origin}{state}>"

    def __reduce_ex__(self, _: object) -> UserData:
        if self.closed:
            self._use()  # raises ObjectDisposedError
        if self._origin.path is None:
            raise InvalidTypeError(
                "a session pickles as its path and options, and this one was opened from bytes "
                "or with external_data, and keeps neither. Open it from files alone, or send the "
                "bytes instead."
            )
        # The optimized model is saved already. Several workers would overwrite it at once.
        options = attrs.evolve(self._options, optimized_model_path=None)
        return type(self), (self._origin.path, options)

    def __del__(self, warn: UserData = warnings.warn) -> None:
        # `warn` is a default argument because this module's globals may be gone at the exit.
        if getattr(self, "_held", None):
            warn(f"unclosed {self!r}", ResourceWarning, source=self)

    def _after_fork(self) -> None:
        """In a forked child the session stays open, but holds nothing until its first use."""
        self._held = None
        self._reopening = safely_entered(threading.Lock())
        vars(self).pop("placement", None)  # the child may not get the parent's devices

    def _use(self) -> Runner:
        """The session's runner. In a forked child, the first call loads the model again."""
        if self._held is None:
            with self._reopening:
                self._reopen()
        return self._held or super()._use()

    def _reopen(self) -> None:
        if self._held is not None:  # another thread has reopened the session
            return
        native_session = loader.reopen_after_fork(self._origin, self._options)
        runner = Runner(native_session)
        # The child may have skipped a device that the parent uses.
        self._providers = native_session.providers
        if self._held is None:  # unless another thread has closed the session meanwhile
            self._held = runner
