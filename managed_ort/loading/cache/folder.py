"""Keeping the cache's folder tidy, while other processes use it too."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from managed_ort.loading.cache.entry import read_manifest, remove_entry, verify_entry

if sys.platform != "win32":
    import fcntl

# The name of an entry, of a draft of one, or of a draft's lock file. Nothing else is ever removed.
_OUR_NAME = re.compile(r"ort-[0-9a-f]{16}-[0-9a-f]{32}(-\d+)?(?P<draft>\.\w+(\.lock)?)?")


@contextlib.contextmanager
def draft_folder(entry: Path) -> Iterator[Path]:
    """Make a folder to build an entry in, and remove it afterwards unless it was renamed.

    A locked file beside the folder tells other processes that its builder is still alive. The
    drafts of builders that have died are removed first.
    """
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for leftover in _our_files(entry.parent, drafts=True):
        _remove_if_abandoned(leftover.with_name(leftover.name.removesuffix(".lock")))
    descriptor, lock_file = tempfile.mkstemp(".lock", f"{entry.name}.", entry.parent)
    draft = Path(lock_file.removesuffix(".lock"))
    try:
        with contextlib.suppress(OSError):  # this file system has no locks
            _lock(descriptor)
        draft.mkdir(mode=0o700)
        yield draft
    finally:
        remove_entry(draft)
        os.close(descriptor)
        Path(lock_file).unlink(missing_ok=True)


def prune(new_entry: Path, keep: int) -> None:
    """Remove outdated entries, and all but the `keep` most recently used of the same model."""
    same_model_by_last_use = []
    for entry in _our_files(new_entry.parent, drafts=False):
        if entry == new_entry:
            continue
        with contextlib.suppress(OSError):  # another process may be pruning too
            last_use = entry.stat().st_mtime
            same_model = _hash_of_model_path(entry) == _hash_of_model_path(new_entry)
            if _is_outdated(entry, check_contents=same_model):
                remove_entry(entry)
            elif same_model:
                same_model_by_last_use.append((last_use, entry))
    same_model_by_last_use.sort(reverse=True)
    for _, entry in same_model_by_last_use[keep - 1 :]:  # the new entry counts as one
        remove_entry(entry)


def _our_files(folder: Path, *, drafts: bool) -> list[Path]:
    """Either the finished entries in a folder, or the drafts and their lock files."""
    matches = {path: _OUR_NAME.fullmatch(path.name) for path in folder.iterdir()}
    return [path for path, match in matches.items() if match and bool(match["draft"]) == drafts]


def _hash_of_model_path(entry: Path) -> str:
    return entry.name.split("-")[1]


def _is_outdated(entry: Path, *, check_contents: bool) -> bool:
    """Whether a file of the entry or its source has gone or, with `check_contents`, changed."""
    try:
        manifest = verify_entry(entry) if check_contents else read_manifest(entry)
    except (FileNotFoundError, ValueError):
        return True
    return not all((entry / name).exists() for name in manifest.files)


def _remove_if_abandoned(draft: Path) -> None:
    lock_file = Path(f"{draft}.lock")
    with contextlib.suppress(OSError):  # the lock is held, so the builder is alive
        with contextlib.suppress(FileNotFoundError):
            with lock_file.open("r+b") as file:
                _lock(file.fileno())
            lock_file.unlink()
        remove_entry(draft)


def _lock(descriptor: int) -> None:
    """Lock a file until it is closed or the process dies. Raises OSError if it is locked already.

    Windows needs no lock, since it refuses to unlink a file that is open.
    """
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
