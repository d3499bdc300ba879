"""The model cache: optimise once, then map the packed weights from disk."""

import contextlib
import hashlib
import itertools
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from managed_ort._native import api, library
from managed_ort.environment.logs import LogLevel, logger
from managed_ort.errors import OnnxRuntimeError, clear_our_frames
from managed_ort.loading import cache_entry, fingerprints, providers
from managed_ort.loading.files import data_files
from managed_ort.loading.opening import open_saved
from managed_ort.loading.plain import Loaded, open_and_describe
from managed_ort.loading.source import Source
from managed_ort.options.session import SessionOptions

_ENTRY = re.compile(r"ort-[0-9a-f]{16}-[0-9a-f]{32}(?P<draft>\.\w+)?")
_MOST_PER_PATH, _MOST_FROM_BYTES = 8, 32  # bytes have no name to tell versions from models
_ABANDONED_SECONDS = 24 * 3600
_FAILURES = (OSError, ValueError, OnnxRuntimeError)
_NOT_IN_KEY = ("cache_dir", "providers", "device", "profile_prefix", "log_id", "log_level")
_CPU_FACTS = (b"vendor_id", b"model", b"flags", b"Features", b"CPU ")


def load(source: Source, options: SessionOptions) -> Loaded:
    """A session from the cache, which is filled if need be, or failing that a plain one."""
    chosen, _ = providers.candidates(options)
    special = source.ort_format or options.shared_initializers or options.optimized_model_path
    if special or not (chosen and providers.only_cpu(chosen)):
        logger().info("cache_dir is not used with these options or this model format")
        return open_and_describe(source, options)
    try:
        entry = Path(options.cache_dir or "", _name(source, options))
        try:
            manifest = cache_entry.verify(entry)
        except _FAILURES as error:  # as text, since a handler may keep the record, and its frames
            logger().info("the cache has no usable entry for %s: %s", str(source), str(error))
            _build(entry, source, options)
            _prune(entry, _MOST_PER_PATH if source.path else _MOST_FROM_BYTES)
            manifest = cache_entry.verify(entry)
        # A whole entry that the runtime cannot load stays, so that it is not built again and again.
        return _open(entry, manifest, options)
    except _FAILURES as error:
        clear_our_frames(error)
        reason = str(error)
    loaded = open_and_describe(source, options)  # which raises if the model itself is at fault
    logger().warning("could not cache %s: %s", str(source), reason)
    return loaded


def _open(entry: Path, manifest: cache_entry.Manifest, options: SessionOptions) -> Loaded:
    opened = open_saved(entry / cache_entry.MODEL, options)
    if cache_entry.verify(entry).digests != manifest.digests:
        raise ValueError("it was replaced while it was being read")
    with contextlib.suppress(OSError):
        os.utime(entry)  # recently used
    return opened, manifest.description, manifest.facts


def _build(entry: Path, source: Source, options: SessionOptions) -> None:
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f"{entry.name}.", dir=entry.parent))
    try:
        # Taken first, so that a change during the build fails the check that follows it.
        files = {str(file): fingerprints.take(file) for file in _inputs(source, options)}
        saving = options._replace(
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
        description, facts = open_and_describe(source, saving)[1:]
        files |= {file.name: fingerprints.take(file) for file in sorted(draft.iterdir())}
        cache_entry.write(draft, cache_entry.Manifest(files, description, facts))
        with contextlib.suppress(*_FAILURES):
            cache_entry.verify(entry)
            return  # another process was faster
        cache_entry.remove(entry)
        with contextlib.suppress(OSError):  # or is faster just now
            draft.rename(entry)
    finally:
        cache_entry.remove(draft)


def _inputs(source: Source, options: SessionOptions) -> list[Path]:
    """The files that the optimised model depends on. Bytes are in the entry's name instead."""
    files = [Path(file) for file in options.custom_op_libraries]
    if source.path and source.data is None:
        files.append(source.path)
    files += data_files(source)
    if not all(file.is_file() for file in files):  # never read a pipe or a device
        raise ValueError("a file that it needs is missing")
    return files


def _name(source: Source, options: SessionOptions) -> str:
    """`ort-<which model>-<everything else that the optimised form depends on>`."""
    settings = {name: value for name, value in options._asdict().items() if name not in _NOT_IN_KEY}
    key = hashlib.sha256(ascii((cache_entry.FORMAT, settings, _runtime(), _processor())).encode())
    key.update(source.data or b"")
    model = hashlib.sha256(os.fsencode(source.path or ""))
    return f"ort-{model.hexdigest()[:16]}-{key.hexdigest()[:32]}"


def _runtime() -> object:
    runtime = library.load()
    return runtime.version, runtime.path.stat().st_size, api.GetBuildInfoString()


def _processor() -> object:
    """Weights are packed for the instruction set that the runtime finds."""
    if sys.platform != "linux":
        return platform.machine(), platform.processor(), np.show_config("dicts")["SIMD Extensions"]
    with Path("/proc/cpuinfo").open("rb") as file:
        first_core = itertools.takewhile(bytes.strip, file)
        return platform.machine(), [line for line in first_core if line.startswith(_CPU_FACTS)]


def _prune(fresh: Path, most: int) -> None:
    """Remove outdated entries, abandoned drafts, and all but the most recent for this model."""
    siblings = []
    for entry in fresh.parent.iterdir():
        if entry == fresh or not (match := _ENTRY.fullmatch(entry.name)):
            continue
        with contextlib.suppress(OSError):  # another process may be pruning too
            used = entry.stat().st_mtime
            same_model = entry.name.split("-")[1] == fresh.name.split("-")[1]
            if match["draft"]:
                if time.time() - used > _ABANDONED_SECONDS:
                    cache_entry.remove(entry)
            elif _outdated(entry, same_model):
                cache_entry.remove(entry)
            elif same_model:
                siblings.append((used, entry))
    for _, entry in sorted(siblings, reverse=True)[most - 1 :]:
        cache_entry.remove(entry)


def _outdated(entry: Path, same_model: bool) -> bool:
    """Another model's entry is checked only for files that have gone, which costs no hashing."""
    try:
        manifest = cache_entry.verify(entry) if same_model else cache_entry.read(entry)
    except (FileNotFoundError, ValueError):
        return True
    return not all((entry / name).exists() for name in manifest.files)
