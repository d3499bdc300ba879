"""The whole way from a source to a session that is ready to run."""

import os
from pathlib import Path
from typing import NamedTuple

from managed_ort._native import api, library, memory
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator, take_text
from managed_ort.environment import process
from managed_ort.environment.devices import CPU_PROVIDER, Device
from managed_ort.errors import ForkError, InvalidArgumentError, InvalidModelError, listing
from managed_ort.loading import shared_weights
from managed_ort.loading.arena import Arena, OnDrop
from managed_ort.loading.files import Version, external_files, files_of
from managed_ort.loading.plain import open_and_describe
from managed_ort.loading.source import ModelLike, Source, read_source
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
    before_release: OnDrop | None

    @property
    def is_cpu_only(self) -> bool:
        return self.providers == (CPU_PROVIDER,)

    @property
    def allows_shortcuts(self) -> bool:
        """Whether the graph's cost is fixed, and no other thread needs the GIL to finish a run."""
        options = self.options
        return (
            self.facts.steered_by is not None
            and self.is_cpu_only
            and options.execution_mode is ExecutionMode.SEQUENTIAL
            and not (options.custom_op_libraries or options.log_level)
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

    def reaches(self, device: Device | None) -> bool:
        """A session would take the memory of a provider that it lacks for host memory."""
        return device is None or device.provider in self.providers


class Origin(NamedTuple):
    """Where a model came from."""

    path: Path | None
    version: Version


def load(model: ModelLike, options: SessionOptions) -> tuple[Model, Origin]:
    source = read_source(model, options)
    origin = Origin(source.path, Version.of(source))
    return _load(source, options), origin


def load_again(origin: Origin, options: SessionOptions) -> Model:
    """For a forked child, which must run the very model that its parent opened."""
    if origin.path is None:
        raise ForkError(
            "this session was opened from bytes before a fork. Open it from a path, which a "
            "child reopens by itself, or open it in the child."
        )
    options = options._replace(optimized_model_path=None)  # the parent's file
    source = read_source(origin.path, options)
    if not origin.version.still_holds(source):
        raise ForkError(f"{source} has changed since the parent opened it; open it again")
    return _load(source, options)


def _load(source: Source, options: SessionOptions) -> Model:
    options = vetted(options, source)
    if options.cache_dir:
        from managed_ort.loading import cache  # its imports would slow every other start

        opened, description, facts = cache.load(source, options)
    else:
        opened, description, facts = open_and_describe(source, options)
    if source.size > _WORTH_TRIMMING:
        memory.trim_heap()  # the parsed file, which has been freed
    arena, before_release = Arena(opened.session), None
    if opened.providers == (CPU_PROVIDER,) and (output := next(iter(description.outputs), "")):
        before_release = OnDrop(lambda: arena.drop_unused_regions(opened.session, output))
    return Model(*opened, description, facts, options, arena, before_release)


def vetted(options: SessionOptions, source: Source) -> SessionOptions:
    """Refuse what the options forbid or would destroy, before the runtime sees the model."""
    for field in "optimized_model_path", "profile_prefix":
        if (path := getattr(options, field)) and not path.parent.is_dir():
            raise InvalidArgumentError(f"{field}: there is no folder {str(path.parent)!r}")
    try:
        saved = Path(options.optimized_model_path or "")
        if saved.is_file() and any(f.exists() and f.samefile(saved) for f in files_of(source)):
            raise InvalidArgumentError(f"optimized_model_path would overwrite part of {source}")
        if not options.allow_external_data and (names := external_files(source)):
            raise InvalidModelError(
                f"it refers to {listing(names)}, and allow_external_data is off"
            )
        return shared_weights.reconcile(options, source) if options.shared_initializers else options
    except InvalidModelError as error:
        raise error._about(f"cannot load {source}") from None
