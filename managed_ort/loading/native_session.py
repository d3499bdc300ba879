"""What loading produces: the runtime's session, and what is known about it."""

import os
from pathlib import Path
from typing import NamedTuple

from managed_ort._native import api, library
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator, take_text
from managed_ort.environment import process
from managed_ort.environment.devices import CPU_PROVIDER, Device
from managed_ort.environment.logs import LogLevel
from managed_ort.errors import (
    InvalidArgumentError,
)
from managed_ort.loading.arena import Arena
from managed_ort.metadata.model import Description
from managed_ort.model_file.facts import Facts
from managed_ort.options.session import ExecutionMode, SessionOptions

_NO_SHORTCUT_VARIABLE = "MANAGED_ORT_NO_SHORTCUT"


class NativeSession(NamedTuple):
    """A native session, and what is known about it."""

    handle: Handle
    providers: tuple[str, ...]
    description: Description
    facts: Facts
    options: SessionOptions
    arena: Arena
    before_release: object = None  # acts when it is dropped

    @property
    def is_cpu_only(self) -> bool:
        return self.providers == (CPU_PROVIDER,) and not self.handle.lock

    @property
    def allows_shortcuts(self) -> bool:
        """Whether the graph's cost is fixed, and no other thread needs the GIL to finish a run."""
        options = self.options
        return (
            self.facts.steered_by is not None
            and self.is_cpu_only
            and options.execution_mode is ExecutionMode.SEQUENTIAL
            and not options.custom_op_libraries
            and options.log_level not in (LogLevel.VERBOSE, LogLevel.INFO)
            and not library.Settings.always_release_gil
            and not os.environ.get(_NO_SHORTCUT_VARIABLE)
        )

    def end_profiling(self) -> Path:
        with process.native_work():
            trace = take_text(api.SessionEndProfiling(self.handle, allocator()))
        if not trace:
            raise InvalidArgumentError(
                "nothing is being profiled; see SessionOptions.profile_prefix"
            )
        return Path(trace)

    def trim(self) -> None:
        with process.native_work():
            if self.is_cpu_only and (output := next(iter(self.description.outputs), "")):
                self.arena.drop_unused_regions(self.handle, output)
            self.arena.discard_free_pages()

    def reaches(self, device: Device | None) -> bool:
        """A session would take the memory of a provider that it lacks for host memory."""
        return device is None or device.provider in self.providers
