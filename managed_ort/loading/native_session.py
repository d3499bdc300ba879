"""What loading produces: the runtime's session, and what we know about it."""

import functools
import os
from pathlib import Path

from managed_ort._native import api, library
from managed_ort._native.handles import Handle, holding
from managed_ort._native.pointers import allocator, take_text
from managed_ort._untyped import Array
from managed_ort.environment import process
from managed_ort.environment.devices import CPU_PROVIDER, Device
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.on_drop import on_drop
from managed_ort.errors import InvalidArgumentError
from managed_ort.graph.facts import Facts
from managed_ort.loading.arena import Arena
from managed_ort.loading.device_adapters import DeviceAdapters
from managed_ort.loading.fingerprints import Fingerprints
from managed_ort.loading.native_options import shared_arena_limit
from managed_ort.loading.source import Source
from managed_ort.metadata.element_types import element_type_of
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.options.session import ExecutionMode, SessionOptions

_NO_FAST_PATH_VARIABLE = "MANAGED_ORT_NO_SHORTCUT"


class NativeSession:
    """An OrtSession, and what we know about it. It is released when its last reference goes.

    Attributes:
        handle: The OrtSession.
        providers: The full names of the providers in use, in priority order.
        description: The model's inputs, outputs and metadata.
        fixed_inputs: The value of each input that the options have made a constant.
        facts: What the graph proves about its runs.
        outline: The loaded graph without its weights, for `graph.proof.prover_for`. It is None
            for a `.ort` file.
        files: The fingerprint of each file that the session was read from.
        options: The options that it was opened with.
        arena: The host memory that its runs and their results use.
        is_cpu_only: Whether no device has any part in its runs.
        capture_device: The device on which it may capture graphs, if any.
        device_adapters: Its copies of LoRA adapters, if it keeps them on a GPU.
    """

    def __init__(
        self,
        *,
        handle: Handle,
        providers: tuple[str, ...],
        description: Description,
        facts: Facts,
        outline: bytes | None,
        files: Fingerprints,
        source: Source,
        options: SessionOptions,
        cuda_index: int | None = None,
        capture_device: Device | None = None,
    ) -> None:
        self.handle = handle
        self.providers = providers
        self.description = description._replace(fixed_inputs=_described(source.fixed_inputs))
        self.fixed_inputs = source.fixed_inputs
        self.facts = facts
        self.outline = outline
        self.files = files
        self.options = options._without_buffers()
        self.is_cpu_only = providers == (CPU_PROVIDER,) and not handle.lock
        self.capture_device = capture_device
        self._cuda_index = cuda_index
        self.device_adapters: DeviceAdapters | None = None
        # A captured graph writes over the GPU's arena, so nothing lasting may lie there.
        if cuda_index is not None and capture_device is None:
            self.device_adapters = DeviceAdapters(handle, cuda_index)

        has_external_data = bool(source.buffers or files.keys() - source.fingerprints.keys())
        self.arena = Arena(
            handle,
            limit=shared_arena_limit(options),
            uses_heap=source.is_large or has_external_data or not options.cpu_arena,
        )
        # Shrinking the arena takes a run that is cancelled from the start, and a run must name an
        # output. On a device, only `trim_device` starts such a run.
        self._output_for_shrinking = next(iter(description.outputs), "") if self.is_cpu_only else ""
        if self._output_for_shrinking:
            # This refers to the handle, so the call comes before the OrtSession is released.
            self._before_release = on_drop(
                functools.partial(self.arena.before_release, handle, self._output_for_shrinking)
            )

    @property
    def allows_brief_runs(self) -> bool:
        """Whether a run may keep the GIL (see `durations.py`) or reuse tensors (`fast_path/`).

        The graph must prove that the input shapes decide its cost. And no other thread may need
        the GIL to finish the run, as one would that logs or calls a custom operator.
        """
        options = self.options
        return (
            self.facts.steered_by is not None
            and self.is_cpu_only
            and options.execution_mode is ExecutionMode.SEQUENTIAL
            and not options.custom_op_libraries
            and options.log_level not in (LogLevel.VERBOSE, LogLevel.INFO)
            and not library.Settings.always_release_gil
            and not os.environ.get(_NO_FAST_PATH_VARIABLE)
        )

    def reaches(self, device: Device | None) -> bool:
        """Whether this session can use tensors on `device`, where None means host memory.

        Without that device's provider, the runtime would read a device pointer as a CPU pointer.
        """
        return device is None or device.provider in self.providers

    def trim(self) -> None:
        """Give the arena's unused memory back to the system."""
        with process.native_work():
            if self._output_for_shrinking:
                self.arena.drop_unused_regions(self.handle, self._output_for_shrinking)
            self.arena.discard_free_pages()

    def trim_device(self) -> None:
        """Give the unused regions of CUDA's arena back to the GPU. Other devices have no arena."""
        any_output = next(iter(self.description.outputs), None)
        if self._cuda_index is not None and any_output:
            with process.native_work(), holding(self.handle.lock):
                self.arena.drop_unused_regions(self.handle, any_output, f"gpu:{self._cuda_index}")

    def end_profiling(self) -> Path:
        """Stop profiling, and return the path of the trace."""
        with process.native_work():
            trace = take_text(api.SessionEndProfiling(self.handle, allocator()))
        if not trace:
            raise InvalidArgumentError(
                "nothing is being profiled; see SessionOptions.profile_prefix"
            )
        return Path(trace)


def _described(values: dict[str, Array]) -> FrozenMap[NodeMetadata]:
    return FrozenMap(
        (name, NodeMetadata(name, OnnxValueType.TENSOR, element_type_of(value.dtype), value.shape))
        for name, value in values.items()
    )
