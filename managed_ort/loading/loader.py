"""The whole way from a source to a session that is ready to run."""

from pathlib import Path
from typing import NamedTuple

import attrs

from managed_ort._native import memory
from managed_ort.environment import fields
from managed_ort.errors import (
    ForkError,
    InvalidModelError,
    MemoryLimitError,
    clear_our_frames,
    listing,
)
from managed_ort.loading import cache, fingerprints, plain, shared_weights
from managed_ort.loading.arena import Arena, on_drop
from managed_ort.loading.files import check_writers
from managed_ort.loading.fingerprints import ChangedError, Fingerprints
from managed_ort.loading.model_input import ModelLike
from managed_ort.loading.native_options import arena_limit
from managed_ort.loading.native_session import NativeSession
from managed_ort.loading.source import Source, read_source
from managed_ort.options.session import SessionOptions

_WORTH_TRIMMING = 1 << 20


class Origin(NamedTuple):
    """Where a model came from."""

    path: Path | None  # as it was given, but absolute
    real_path: Path | None  # in the folder that any links led to at the time
    files: Fingerprints


def load(model: ModelLike, options: SessionOptions) -> tuple[NativeSession, Origin]:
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


def load_again(origin: Origin, options: SessionOptions) -> NativeSession:
    """For a forked child, which must run the very model that its parent opened."""
    if origin.real_path is None:
        raise ForkError(
            "this session was opened from bytes before a fork. Open it from a path, which a "
            "child reopens by itself, or open it in the child."
        )
    options = attrs.evolve(options, optimized_model_path=None)  # the parent's file
    try:
        files = fingerprints.confirm(origin.files)
        loaded, present = _load(read_source(origin.real_path, options), options)
        fingerprints.confirm(files)
        if others := present.keys() - files.keys():
            raise ChangedError(f"its files have changed to {listing(others)}")
    except (ChangedError, OSError) as error:
        raise ForkError(f"{error} since the parent opened the model; open it again") from None
    return loaded


def _load(source: Source, options: SessionOptions) -> tuple[NativeSession, Fingerprints]:
    options = vetted(options, source)
    if options.cache_dir:
        opened, description, facts, files = cache.load(source, options)
    else:
        opened, description, facts, files = plain.load(source, options)
    if source.size > _WORTH_TRIMMING:
        memory.trim_heap()  # the parsed file, which has been freed
    arena = Arena(opened.session, arena_limit(options))
    model = NativeSession(*opened, description, facts, options._without_buffers(), arena)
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
