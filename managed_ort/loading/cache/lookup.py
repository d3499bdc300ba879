"""Finding, building and opening the cache's entry for a model."""

import contextlib
import hashlib
import os
from pathlib import Path

import attrs

from managed_ort.environment.logs import LogLevel, logger
from managed_ort.errors import OnnxRuntimeError, clear_our_frames
from managed_ort.loading import config_keys, machine, providers, with_rewrites
from managed_ort.loading.cache.entry import (
    FORMAT,
    MODEL_FILE,
    OUTLINE_FILE,
    WEIGHTS_FILE,
    Manifest,
    remove_entry,
    verify_entry,
    write_manifest,
)
from managed_ort.loading.cache.folder import draft_folder, prune
from managed_ort.loading.checks import files_read
from managed_ort.loading.fallback import open_optimized_file
from managed_ort.loading.fingerprints import full_fingerprint
from managed_ort.loading.from_source import open_from_source
from managed_ort.loading.native_session import NativeSession
from managed_ort.loading.source import Source
from managed_ort.model_file.reader import Graph, ModelFile
from managed_ort.options.session import SessionOptions

# Windows cannot remove an outdated entry while a session has it open. Its successor then needs
# another name, so each entry has this many possible paths, which end in a number.
_PATHS_PER_ENTRY = 8
_MOST_ENTRIES_PER_MODEL = 8
_MOST_ENTRIES_FROM_BYTES = 32  # for all such models together, since they have no names
_PACKED_ALIGNMENT = 64  # bytes, which is the width of the widest vector
_CACHE_FAILURES = (OSError, ValueError, OnnxRuntimeError)
_OPTIONS_NOT_IN_KEY = ("cache_dir", "providers", "device", "profile_prefix", "log_id", "log_level")


def open_from_cache(source: Source, options: SessionOptions) -> NativeSession:
    """Open the model's entry, after building it if need be. Failing that, open the source."""
    if not _can_be_cached(source, options):
        logger().info("cache_dir is not used with these options or this model format")
        return open_from_source(source, options)
    try:
        entry, manifest = _find_or_build_entry(source, options)
        # If the runtime cannot load an intact entry, the entry stays. Removing it would only make
        # every later start build the same one again.
        return _open_entry(entry, manifest, source, options)
    except _CACHE_FAILURES as error:
        clear_our_frames(error)
        reason = str(error)
    session = open_from_source(source, options)  # this raises if the model itself is at fault
    logger().warning("could not cache %s: %s", str(source), reason)
    return session


def _can_be_cached(source: Source, options: SessionOptions) -> bool:
    candidates, _ = providers.find_candidates(options)
    if not (candidates and providers.only_cpu(candidates)):
        return False
    if options.external_data:  # weights from memory may be secret, so they are never written
        return False
    return not (source.ort_format or options.shared_initializers or options.optimized_model_path)


def _find_or_build_entry(source: Source, options: SessionOptions) -> tuple[Path, Manifest]:
    name = _entry_name(source, options)
    folder = Path(options.cache_dir or "")
    paths = [folder / f"{name}-{number}" for number in range(_PATHS_PER_ENTRY)]
    try:
        return _find_entry(paths)
    except _CACHE_FAILURES as error:
        # The arguments are strings, since a log handler may keep them for a long time.
        logger().info("the cache has no usable entry for %s: %s", str(source), str(error))
    _build_entry(paths, source, options)
    entry, manifest = _find_entry(paths)
    prune(entry, keep=_MOST_ENTRIES_PER_MODEL if source.path else _MOST_ENTRIES_FROM_BYTES)
    return entry, manifest


def _entry_name(source: Source, options: SessionOptions) -> str:
    """`ort-<hash of the model's path>-<hash of all else that the optimised model depends on>`."""
    settings = {
        name: value
        for name, value in attrs.asdict(options, recurse=False).items()
        if name not in _OPTIONS_NOT_IN_KEY
    }
    dependencies = FORMAT, settings, source.data_dir, machine.runtime(), machine.processor()
    key = hashlib.sha256(ascii(dependencies).encode())
    key.update(ascii(with_rewrites.cache_key(options)).encode())
    key.update(source.data or b"")
    path_hash = hashlib.sha256(os.fsencode(source.path or ""))
    return f"ort-{path_hash.hexdigest()[:16]}-{key.hexdigest()[:32]}"


def _find_entry(paths: list[Path]) -> tuple[Path, Manifest]:
    """Return an entry that is intact and up to date, or raise what is wrong with the first."""
    usual, *spares = paths
    # A spare exists only if the usual entry is outdated, which could take a hash to find out.
    for spare in spares:
        with contextlib.suppress(*_CACHE_FAILURES):
            return spare, verify_entry(spare)
    return usual, verify_entry(usual)


def _open_entry(
    entry: Path, manifest: Manifest, source: Source, options: SessionOptions
) -> NativeSession:
    opened = open_optimized_file(entry / MODEL_FILE, options)
    outline = (entry / OUTLINE_FILE).read_bytes()
    if verify_entry(entry).digests != manifest.digests:
        raise ValueError("it was replaced while it was being read")
    with contextlib.suppress(OSError):
        os.utime(entry)  # `prune` keeps the entries that were used most recently
    return NativeSession(
        handle=opened.handle,
        providers=opened.providers,
        description=manifest.description,
        facts=manifest.facts,
        outline=outline,
        files=source.fingerprints | manifest.source_files,
        source=source,
        options=options,
    )


def _build_entry(paths: list[Path], source: Source, options: SessionOptions) -> None:
    """Have the runtime optimise the model into a draft folder, and rename that into place."""
    with draft_folder(paths[0]) as draft:
        # The source is hashed first. If it changes during the build, the entry is then outdated.
        files = {str(file): full_fingerprint(file) for file in _source_files(source, options)}
        session = open_from_source(source, _options_that_save_to(draft, options, saves_packed=True))
        if not _packed_weights_are_aligned(draft / MODEL_FILE):
            del session
            session = open_from_source(
                source, _options_that_save_to(draft, options, saves_packed=False)
            )
        manifest = Manifest(files, session.description, session.facts)
        (draft / OUTLINE_FILE).write_bytes(session.outline or b"")
        del session  # Windows cannot rename a folder while a session has files open in it
        for file in sorted(draft.iterdir()):
            manifest.files[file.name] = full_fingerprint(file)
        write_manifest(draft, manifest)
        _publish(draft, paths)


def _packed_weights_are_aligned(saved: Path) -> bool:
    """Runtimes before 1.32 may save them unaligned, and then crash in a run that reads them.

    A packed form is an entry of its tensor's external data, as `key|offset;length;checksum|...`.
    """
    with saved.open("rb") as file:
        graphs = (part for part in ModelFile(file).walk(b"prepacked") if isinstance(part, Graph))
        return all(
            int(buffer.partition(";")[0]) % _PACKED_ALIGNMENT == 0
            for graph in graphs
            for tensor in graph.initializers()
            for key, entry in tensor.external.items()
            if key.startswith("prepacked")
            for buffer in entry.split("|")[1:]
        )


def _source_files(source: Source, options: SessionOptions) -> list[Path]:
    """The files that an entry depends on. Bytes that we hold are hashed into its name instead."""
    files = files_read(source, options)
    if source.data is not None:
        files = [file for file in files if file != source.path]
    if not all(file.is_file() for file in files):  # hashing a pipe or a device might never end
        raise ValueError("a file that it needs is missing")
    return files


def _options_that_save_to(
    draft: Path, options: SessionOptions, *, saves_packed: bool
) -> SessionOptions:
    return attrs.evolve(
        options,
        optimized_model_path=draft / MODEL_FILE,
        profile_prefix=None,
        log_level=LogLevel.ERROR,  # the runtime would warn that the file suits only this CPU
        config={
            **options.config,
            config_keys.OPTIMIZED_WEIGHTS_FILE: WEIGHTS_FILE,
            config_keys.OPTIMIZED_WEIGHTS_MIN_BYTES: 1024,
            "session.save_external_prepacked_constant_initializers": saves_packed,
        },
    )


def _publish(draft: Path, paths: list[Path]) -> None:
    """Rename a finished draft to the first of the paths that can be cleared for it."""
    for path in paths:
        with contextlib.suppress(*_CACHE_FAILURES):
            _find_entry(paths)
            return  # another process has built the same entry in the meantime
        remove_entry(path)
        with contextlib.suppress(OSError):  # the old entry is in use, or a new one has just come
            draft.rename(path)
            return
