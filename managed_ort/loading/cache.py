"""The model cache: optimise once, then map the packed weights from disk."""

import contextlib
import hashlib
import os
from pathlib import Path

import attrs

from managed_ort.environment.logs import LogLevel, logger
from managed_ort.errors import OnnxRuntimeError, clear_our_frames
from managed_ort.loading import cache_entry, cache_folder, fingerprints, machine, plain, providers
from managed_ort.loading.files import files_read
from managed_ort.loading.opening import open_saved
from managed_ort.loading.plain import Loaded
from managed_ort.loading.source import Source
from managed_ort.options.session import SessionOptions

_PLACES = 8
_MOST_PER_PATH, _MOST_FROM_BYTES = 8, 32  # bytes have no name to tell versions from models
_FAILURES = (OSError, ValueError, OnnxRuntimeError)
_NOT_IN_KEY = ("cache_dir", "providers", "device", "profile_prefix", "log_id", "log_level")


def load(source: Source, options: SessionOptions) -> Loaded:
    """A session from the cache, which is filled if need be, or failing that a plain one."""
    chosen, _ = providers.candidates(options)
    special = source.ort_format or options.shared_initializers or options.optimized_model_path
    # Weights from memory may be secret, so they are never written.
    if special or options.external_data or not (chosen and providers.only_cpu(chosen)):
        logger().info("cache_dir is not used with these options or this model format")
        return plain.load(source, options)
    try:
        name = _name(source, options)
        # Windows cannot remove an outdated entry that a session has open, so there are spare names.
        places = [Path(options.cache_dir or "", f"{name}-{number}") for number in range(_PLACES)]
        try:
            entry, manifest = _find(places)
        except _FAILURES as error:  # as text, since a handler may keep the record, and its frames
            logger().info("the cache has no usable entry for %s: %s", str(source), str(error))
            _build(places, source, options)
            entry, manifest = _find(places)
            cache_folder.prune(entry, _MOST_PER_PATH if source.path else _MOST_FROM_BYTES)
        # A whole entry that the runtime cannot load stays, so that it is not built again and again.
        return _open(entry, manifest, source, options)
    except _FAILURES as error:
        clear_our_frames(error)
        reason = str(error)
    loaded = plain.load(source, options)  # which raises if the model itself is at fault
    logger().warning("could not cache %s: %s", str(source), reason)
    return loaded


def _find(places: list[Path]) -> tuple[Path, cache_entry.Manifest]:
    """An entry that is whole and up to date. Failing that, it raises the first one's fault."""
    for entry in places[1:]:  # first, since a spare is there only if the usual one is outdated
        with contextlib.suppress(*_FAILURES):
            return entry, cache_entry.verify(entry)
    return places[0], cache_entry.verify(places[0])


def _open(
    entry: Path, manifest: cache_entry.Manifest, source: Source, options: SessionOptions
) -> Loaded:
    opened = open_saved(entry / cache_entry.MODEL, options)
    if cache_entry.verify(entry).digests != manifest.digests:
        raise ValueError("it was replaced while it was being read")
    with contextlib.suppress(OSError):
        os.utime(entry)  # recently used
    read = {name: each for name, each in manifest.files.items() if Path(name).is_absolute()}
    return Loaded(opened, manifest.description, manifest.facts, source.files | read)


def _build(places: list[Path], source: Source, options: SessionOptions) -> None:
    with cache_folder.draft_of(places[0]) as draft:
        # Taken first, so that a change during the build fails the check that follows it.
        files = {str(file): fingerprints.take(file) for file in _inputs(source, options)}
        saving = attrs.evolve(
            options,
            optimized_model_path=draft / cache_entry.MODEL,
            profile_prefix=None,
            log_level=LogLevel.ERROR,  # it would warn that the file suits only this CPU
            config={
                **options.config,
                "session.optimized_model_external_initializers_file_name": cache_entry.WEIGHTS,
                "session.optimized_model_external_initializers_min_size_in_bytes": 1024,
                "session.save_external_prepacked_constant_initializers": True,
            },
        )
        description, facts = plain.load(source, saving)[1:3]
        files |= {file.name: fingerprints.take(file) for file in sorted(draft.iterdir())}
        cache_entry.write(draft, cache_entry.Manifest(files, description, facts))
        for entry in places:
            with contextlib.suppress(*_FAILURES):
                _find(places)
                return  # another process was faster
            cache_entry.remove(entry)
            with contextlib.suppress(OSError):  # it could not be removed, or was made just now
                draft.rename(entry)
                return


def _inputs(source: Source, options: SessionOptions) -> list[Path]:
    """The files that the optimised model depends on. Bytes are in the entry's name instead."""
    files = [
        each for each in files_read(source, options) if source.data is None or each != source.path
    ]
    if not all(file.is_file() for file in files):  # never read a pipe or a device
        raise ValueError("a file that it needs is missing")
    return files


def _name(source: Source, options: SessionOptions) -> str:
    """`ort-<which model>-<everything else that the optimised form depends on>`."""
    settings = {
        name: value
        for name, value in attrs.asdict(options, recurse=False).items()
        if name not in _NOT_IN_KEY
    }
    built_on = machine.runtime(), machine.processor()
    key = hashlib.sha256(ascii((cache_entry.FORMAT, settings, source.data_dir, *built_on)).encode())
    key.update(source.data or b"")
    model = hashlib.sha256(os.fsencode(source.path or ""))
    return f"ort-{model.hexdigest()[:16]}-{key.hexdigest()[:32]}"
