"""Keeping the cache's folder tidy, while other processes use it too."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from managed_ort.loading import cache_entry

_ENTRY = re.compile(r"ort-[0-9a-f]{16}-[0-9a-f]{32}(-\d+)?(?P<draft>\.\w+(\.lock)?)?")


@contextlib.contextmanager
def draft_of(entry: Path) -> Iterator[Path]:
    """A folder to build an entry in. A lock beside it shows that its builder is alive."""
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for leftover, match in _contents(entry.parent):
        if match["draft"]:
            _remove_if_abandoned(leftover.with_name(leftover.name.removesuffix(".lock")))
    descriptor, lock = tempfile.mkstemp(".lock", f"{entry.name}.", entry.parent)
    draft = Path(lock.removesuffix(".lock"))
    try:
        with contextlib.suppress(OSError):  # a file system that has no locks
            _lock(descriptor)
        draft.mkdir(mode=0o700)
        yield draft
    finally:
        cache_entry.remove(draft)
        os.close(descriptor)
        Path(lock).unlink(missing_ok=True)


def _remove_if_abandoned(draft: Path) -> None:
    lock = Path(f"{draft}.lock")
    with contextlib.suppress(OSError):  # its builder is alive
        with contextlib.suppress(FileNotFoundError):
            with lock.open("r+b") as file:
                _lock(file.fileno())
            lock.unlink()
        cache_entry.remove(draft)


def _lock(descriptor: int) -> None:
    """Until it is closed, or its process dies. On Windows, an open file cannot be unlinked."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def prune(fresh: Path, most: int) -> None:
    """Remove outdated entries, and all but the most recently used for this model."""
    siblings = []
    for entry, match in _contents(fresh.parent):
        if entry == fresh or match["draft"]:
            continue
        with contextlib.suppress(OSError):  # another process may be pruning too
            used = entry.stat().st_mtime
            same_model = entry.name.split("-")[1] == fresh.name.split("-")[1]
            if _outdated(entry, same_model):
                cache_entry.remove(entry)
            elif same_model:
                siblings.append((used, entry))
    for _, entry in sorted(siblings, reverse=True)[most - 1 :]:
        cache_entry.remove(entry)


def _contents(folder: Path) -> list[tuple[Path, re.Match[str]]]:
    return [(path, match) for path in folder.iterdir() if (match := _ENTRY.fullmatch(path.name))]


def _outdated(entry: Path, same_model: bool) -> bool:
    """Another model's entry is checked only for files that have gone, which costs no hashing."""
    try:
        manifest = cache_entry.verify(entry) if same_model else cache_entry.read(entry)
    except (FileNotFoundError, ValueError):
        return True
    return not all((entry / name).exists() for name in manifest.files)
