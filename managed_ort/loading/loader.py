"""The whole way from a source to a session that is ready to run."""

import os
from pathlib import Path
from typing import NamedTuple

from managed_ort._native import api, library, memory
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator, take_text
from managed_ort.environment import fields, process
from managed_ort.environment.devices import CPU_PROVIDER, Device
from managed_ort.environment.logs import LogLevel
from managed_ort.errors import (
    ForkError,
    InvalidArgumentError,
    InvalidModelError,
    MemoryLimitError,
    clear_our_frames,
    listing,
)
from managed_ort.loading import fingerprints, plain, shared_weights
from managed_ort.loading.arena import Arena, on_drop
from managed_ort.loading.files import check_writers
from managed_ort.loading.fingerprints import ChangedError, Fingerprints
from managed_ort.loading.model_input import ModelLike
from managed_ort.loading.native_options import arena_limit
from managed_ort.loading.source import Source, read_source
from managed_ort.metadata.model import Description
from managed_ort.model_file.facts import Facts
from managed_ort.options.session import ExecutionMode, SessionOptions

_NO_SHORTCUT_VARIABLE = "MANAGED_ORT_NO_SHORTCUT"
_WORTH_TRIMMING = 1 << 20


class Model(NamedTuple):
    """A native session, and what is known about it."""

    session: Handle
    providers: tuple[str, ...]
    description: Description
    facts: Facts
    options: SessionOptions
    arena: Arena
    before_release: object = None  # acts when it is dropped

    @property
    def is_cpu_only(self) -> bool:
        return self.providers == (CPU_PROVIDER,) and not self.session.lock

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
            trace = take_text(api.SessionEndProfiling(self.session, allocator()))
        if not trace:
            raise InvalidArgumentError(
                "nothing is being profiled; see SessionOptions.profile_prefix"
            )
        return Path(trace)

    def trim(self) -> None:
        with process.native_work():
            if self.is_cpu_only and (output := next(iter(self.description.outputs), "")):
                self.arena.drop_unused_regions(self.session, output)
            self.arena.discard_free_pages()

    def reaches(self, device: Device | None) -> bool:
        """A session would take the memory of a provider that it lacks for host memory."""
        return device is None or device.provider in self.providers


class Origin(NamedTuple):
    """Where a model came from."""

    path: Path | None  # as it was given, but absolute
    real_path: Path | None  # in the folder that any links led to at the time
    files: Fingerprints


def load(model: ModelLike, options: SessionOptions) -> tuple[Model, Origin]:
    """A model whose files are replaced while it opens is opened again, if it has a path."""
    for attempts_left in 2, 1, 0:
        source = read_source(model, options)
        try:
            loaded, files = _load(source, options)
            break
        except ChangedError as error:
            clear_our_frames(error)
            if not (attempts_left and source.path):
                raise InvalidModelError(f"cannot load {source}: {error} meanwhile") from None
    if options.external_data:  # which is not kept, so it cannot be opened again
        return loaded, Origin(None, None, files)
    return loaded, Origin(source.path and fields.path(model), source.path, files)


def load_again(origin: Origin, options: SessionOptions) -> Model:
    """For a forked child, which must run the very model that its parent opened."""
    if origin.real_path is None:
        raise ForkError(
            "this session was opened from bytes before a fork. Open it from a path, which a "
            "child reopens by itself, or open it in the child."
        )
    options = options._replace(optimized_model_path=None)  # the parent's file
    try:
        files = fingerprints.confirm(origin.files)
        loaded, present = _load(read_source(origin.real_path, options), options)
        fingerprints.confirm(files)
        if others := present.keys() - files.keys():
            raise ChangedError(f"its files have changed to {listing(others)}")
    except (ChangedError, OSError) as error:
        raise ForkError(f"{error} since the parent opened the model; open it again") from None
    return loaded


def _load(source: Source, options: SessionOptions) -> tuple[Model, Fingerprints]:
    options = vetted(options, source)
    if options.cache_dir:
        from managed_ort.loading import cache  # its imports would slow every other start

        opened, description, facts, files = cache.load(source, options)
    else:
        opened, description, facts, files = plain.load(source, options)
    if source.size > _WORTH_TRIMMING:
        memory.trim_heap()  # the parsed file, which has been freed
    arena = Arena(opened.session, arena_limit(options))
    model = Model(*opened, description, facts, options._without_buffers(), arena)
    if model.is_cpu_only and (output := next(iter(description.outputs), "")):
        shrinking = on_drop(lambda: arena.before_release(opened.session, output))
        model = model._replace(before_release=shrinking)
    # The runtime lets weights pass the limit, and from then on would keep to none.
    if arena.limit and arena.usage()[1] > arena.limit:
        model.trim()
        if (needed := arena.usage()[1]) > arena.limit:
            raise MemoryLimitError(
                f"cannot load {source}: with its weights the shared arena would hold "
                f"{needed:,} bytes, and arena_limit is {arena.limit:,}"
            )
    return model, files


def vetted(options: SessionOptions, source: Source) -> SessionOptions:
    """Refuse what the options forbid or would destroy, before the runtime sees the model."""
    check_writers(source, options)
    if not (options.allow_external_data or options.external_data) and source.external_files:
        raise InvalidModelError(
            f"cannot load {source}: it refers to {listing(source.external_files)}, "
            "and allow_external_data is off"
        )
    return shared_weights.reconcile(options, source) if options.shared_initializers else options
