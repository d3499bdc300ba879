"""InferenceSession: a model, opened and ready to run."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Never, Self

from managed_ort._cached import cached_property
from managed_ort._native import memory
from managed_ort._untyped import UserData
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.os_threads import safely_entered
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, clear_our_frames, listing
from managed_ort.execution.runnable import Runnable
from managed_ort.values.owner import CLOSED

if TYPE_CHECKING:  # these are imported while the runtime starts; see _deferred.py
    from managed_ort.batching.batcher import Batcher
    from managed_ort.execution.dispatcher import Dispatcher
    from managed_ort.execution.io_binding import IoBinding
    from managed_ort.execution.naming import Inputs, OutputNames
    from managed_ort.execution.prepared import PreparedRun
    from managed_ort.loading.model_input import ModelLike
    from managed_ort.metadata.model import ModelMetadata
    from managed_ort.metadata.node import NodeMetadata
    from managed_ort.metadata.placement import Placement
    from managed_ort.metadata.usage import MemoryUsage
    from managed_ort.options.session import SessionOptions


class InferenceSession(Runnable):
    """A loaded model, which any number of threads may run at once.

    Close it, or use `with` or `async with`. Its metadata stays readable afterwards.

    Args:
        model: A path, bytes, a binary file or an `onnx.ModelProto`. Bytes are not kept.
        options: Providers, threads and everything else that is settled while loading.
        timeout: Seconds after which opening raises `RunTimeoutError`, when its stage ends.
    """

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
        OrtEnv.instance()
        from managed_ort.execution.dispatcher import Dispatcher
        from managed_ort.execution.load_control import LoadControl
        from managed_ort.loading import loader
        from managed_ort.options.session import session_options

        options = session_options(options)
        try:
            control = LoadControl.for_constructor(timeout)
            loaded, self._origin = control.guarded(functools.partial(loader.load, model, options))
        except BaseException as error:
            clear_our_frames(error)
            raise
        self._options = options._without_buffers()
        self._description, self._providers = loaded.description, loaded.providers
        self._hold(Dispatcher(loaded))

    @classmethod
    async def open_async(
        cls,
        model: ModelLike,
        options: SessionOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> Self:
        """Open a session without blocking the event loop. Cancelling the task stops the load."""
        from managed_ort.execution.open_async import open_async

        return await open_async(functools.partial(cls, model, options), timeout)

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
        """The files that it was read from: the model, its external data and operator libraries."""
        return tuple(map(Path, self._origin.files))

    @property
    def providers(self) -> tuple[str, ...]:
        """The full names of the providers in use, in priority order."""
        return self._providers

    @cached_property
    def placement(self) -> Placement:
        """Which provider took each node, and where each input and output lives."""
        from managed_ort.loading.placing import placement_of

        return placement_of(self._use().model.handle, self._description)

    def memory_usage(self) -> MemoryUsage:
        """What the session's arena of host memory holds now, and the most that it has held."""
        from managed_ort.metadata.usage import MemoryUsage

        if not self._options.cpu_arena:
            raise InvalidArgumentError("only an arena counts memory, and cpu_arena is off")
        return MemoryUsage(*self._use().model.arena.usage())

    def trim(self) -> None:
        """Give the arena's unused host memory back to the system, as after a peak."""
        self._use().model.trim()

    def prepare(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        *,
        carry: Mapping[str, str] | None = None,
    ) -> PreparedRun:
        """Fix the shapes of a run, for the least overhead when it is repeated.

        The buffers start as copies of `inputs`. `carry={"state_out": "state_in"}` feeds an output
        to the next run. The model runs once here, to find the shapes of the outputs.
        """
        from managed_ort.execution.prepared import PreparedRun

        try:
            return PreparedRun._prepare(self._use(), inputs, output_names, carry)
        except BaseException as error:
            clear_our_frames(error)
            raise

    def batcher(
        self,
        *,
        max_batch: int = 32,
        axes: Mapping[str, int | None] | None = None,
        pad: Mapping[str, UserData] | None = None,
        max_waiting: int = 4096,
    ) -> Batcher:
        """A `Batcher`, which you own, to merge the requests of many callers.

        Args:
            max_batch: The most rows in a merged run. A request with more runs alone.
            axes: The batch axis of an input, where that is not its first free dimension. None
                means that it has none, and must be equal in the requests of a batch.
            pad: The value to pad an input with, so that requests of similar length merge. Other
                inputs that have the same named dimension get zeros.
            max_waiting: The most requests in the queue. One more raises `QueueFullError`.
        """
        from managed_ort.batching.batcher import Batcher

        try:
            return Batcher._create(self._use(), max_batch, axes, pad, max_waiting)
        except BaseException as error:
            clear_our_frames(error)
            raise

    def create_io_binding(self) -> IoBinding:
        """An empty `IoBinding`, which you own."""
        from managed_ort.execution.io_binding import IoBinding

        return IoBinding._create(self._use())

    def end_profiling(self) -> Path:
        """Stop profiling, and return the path of the trace, which is in Chrome's JSON format."""
        return self._use().model.end_profiling()

    def close(self) -> None:
        """Release the model, once runs in flight, prepared runs and bindings are done with it."""
        if not self.closed:
            super().close()
            memory.trim_heap()

    def __repr__(self) -> str:
        origin = repr(str(self._origin.path)) if self._origin.path else "from bytes"
        return f"<InferenceSession {origin}{', closed' * self.closed}>"

    def __reduce_ex__(self, _: object) -> UserData:
        if self.closed:
            self._use()
        if self._origin.path is None:
            raise InvalidTypeError(
                "a session pickles as its path and options, and this one was opened from bytes, "
                "its own or its weights', which it does not keep. Open it from a path, or send the "
                "bytes instead."
            )
        return type(self), (self._origin.path, self._options)

    def __del__(self, warn: UserData = warnings.warn) -> None:  # modules may be gone at exit
        if getattr(self, "_held", None):
            warn(f"unclosed {self!r}", ResourceWarning, source=self)

    def _forked(self) -> None:
        self._held = None  # still open, and loaded again on first use
        self._reopening = safely_entered(threading.Lock())
        for name in "_queue", "placement":  # the parent's workers, and perhaps its devices
            vars(self).pop(name, None)

    def _use(self) -> Dispatcher:
        if self._held is None:
            with self._reopening:
                reopened = self._held is None and self._reopen()
                if self._held is None:  # unless another thread closed it meanwhile
                    self._held = reopened
        return self._held or super()._use()

    def _reopen(self) -> Dispatcher:
        from managed_ort.execution.dispatcher import Dispatcher
        from managed_ort.loading import loader

        loaded = loader.load_again(self._origin, self._options)
        self._providers = loaded.providers  # a device of the parent's may have been skipped
        return Dispatcher(loaded)
