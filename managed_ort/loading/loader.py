"""The entry to this package. Its `__init__.py` lists the steps of opening a model."""

from pathlib import Path
from typing import NamedTuple

import attrs

from managed_ort._native import memory
from managed_ort.environment import fields, process
from managed_ort.errors import (
    ForkError,
    InvalidModelError,
    MemoryLimitError,
    clear_our_frames,
    listing,
)
from managed_ort.loading.checks import check_options
from managed_ort.loading.fingerprints import FileChangedError, Fingerprints, confirm_unchanged
from managed_ort.loading.from_source import open_from_source
from managed_ort.loading.model_input import ModelLike
from managed_ort.loading.native_session import NativeSession
from managed_ort.loading.source import Source, read_source
from managed_ort.options.session import SessionOptions

_RETRIES = 2


class Origin(NamedTuple):
    """Where a model came from. The paths are None if it cannot be opened a second time."""

    path: Path | None  # as the user gave it, but absolute
    real_path: Path | None  # with the symbolic links to its folder resolved
    files: Fingerprints  # of every file that was read


def open_model(model: ModelLike, options: SessionOptions) -> tuple[NativeSession, Origin]:
    """Open a model. If a deployment replaces its files meanwhile, open the new ones instead."""
    retries_left = _RETRIES
    while True:
        source = read_source(model, options)
        try:
            session = _check_and_open(source, options)
            break
        except FileChangedError as error:
            clear_our_frames(error)  # releases the session that read the old files
            if not (retries_left and source.path):
                raise InvalidModelError(f"cannot load {source}: {error} meanwhile") from None
            retries_left -= 1
    # A session keeps neither the model's bytes nor the buffers of `external_data`.
    if source.path is None or options.external_data:
        return session, Origin(None, None, session.files)
    return session, Origin(fields.path(model), source.path, session.files)


def reopen_after_fork(origin: Origin, options: SessionOptions) -> NativeSession:
    """Open a model in a forked child, provided that its files are still those the parent read."""
    if origin.real_path is None:
        raise ForkError(
            "this session was opened from bytes or with external_data before a fork. Open it "
            "from files alone, which a child reopens by itself, or open it in the child."
        )
    options = attrs.evolve(options, optimized_model_path=None)  # the parent has written that file
    try:
        parents_files = confirm_unchanged(origin.files)
        session = _check_and_open(read_source(origin.real_path, options), options)
        confirm_unchanged(parents_files)
        if other_files := session.files.keys() - parents_files.keys():
            raise FileChangedError(f"its files have changed to {listing(other_files)}")
    except (FileChangedError, OSError) as error:
        raise ForkError(f"{error} since the parent opened the model; open it again") from None
    return session


def _check_and_open(source: Source, options: SessionOptions) -> NativeSession:
    options = check_options(source, options)
    if options.cache_dir:
        # The cache is large and optional, so it is imported on first use. A fork waits for
        # native work, so a child never inherits it half imported.
        with process.native_work():
            from managed_ort.loading.cache.lookup import open_from_cache
        session = open_from_cache(source, options)
    else:
        session = open_from_source(source, options)
    if source.is_large:
        memory.trim_heap()  # the runtime has just freed its parsed copy of the file
    _enforce_arena_limit(session, source)
    return session


def _enforce_arena_limit(session: NativeSession, source: Source) -> None:
    """Refuse a model whose weights have taken the shared arena past `arena_limit`.

    The runtime does not apply the limit to weights. Once the arena is past its limit, the runtime
    stops applying the limit to runs as well.
    """
    limit = session.arena.limit
    if not limit or session.arena.usage().reserved <= limit:
        return
    session.trim()
    needed = session.arena.usage().reserved
    if needed > limit:
        raise MemoryLimitError(
            f"cannot load {source}: with its weights the shared arena would hold "
            f"{needed:,} bytes, and arena_limit is {limit:,}"
        )
