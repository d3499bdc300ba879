"""Telling whether a file still has the contents that it had earlier.

That is how a load, the cache and a forked child each know that they have "the same model".
Comparing what `stat` reports is quick, but can miss a change, chiefly because a file's times move
only once in each *tick* of the file system's clock. Where it could, the contents are hashed.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from managed_ort.environment import process

_SECOND = 10**9  # all times here are in nanoseconds
_TICK = _SECOND // 50  # on a file system that keeps fractions of a second
_COARSE_TICK = 2 * _SECOND  # on one that does not, such as FAT
_BYTES_HASHED_IN_A_TICK = 8 << 20


class Fingerprint(NamedTuple):
    """What identifies a file's contents. At least one of the two fields is set."""

    digest: str | None  # the SHA-256. Without it, even touching the file counts as a change
    stat: list[int] | None  # None if a write to the file could leave these numbers as they are


Fingerprints = dict[str, Fingerprint]  # by path


class FileChangedError(ValueError):
    """A file no longer matches its fingerprint."""


def quick_fingerprint(path: Path) -> Fingerprint:
    """A fingerprint for use within this process. It hashes only a file that was just written.

    Unlike `full_fingerprint`, it does not notice a write through a memory map that leaves the
    file's times unchanged. Looking for one would mean reading every model twice.
    """
    status = path.stat()
    last_change = status.st_ctime_ns
    if status.st_size > _BYTES_HASHED_IN_A_TICK:
        # Waiting for the tick to pass is quicker than hashing a file of this size. Only mtime
        # matters here: rewriting such a file takes over a tick, so ctime is sure to show it.
        age = time.time_ns() - status.st_mtime_ns
        if 0 <= age < _TICK:
            time.sleep((_TICK - age) / _SECOND)
            status = path.stat()
        last_change = status.st_mtime_ns
    if _within_one_tick(last_change, time.time_ns()):
        return full_fingerprint(path)
    return Fingerprint(None, _stat_fields(status))


def full_fingerprint(path: Path) -> Fingerprint:
    """A fingerprint with a hash. It can be stored, and still matches after a touch or a copy."""
    # `hashlib` loads OpenSSL, which takes milliseconds, and most starts hash nothing. A fork waits
    # for native work, so a child never inherits the module half imported.
    with process.native_work():
        import hashlib

    with path.open("rb") as file:
        now = time.time_ns()
        status = os.fstat(file.fileno())
        reliable = _stat_is_reliable(file.fileno(), status, now)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Fingerprint(digest, _stat_fields(status) if reliable else None)


def confirm_unchanged(earlier: Fingerprints, folder: Path = Path()) -> Fingerprints:
    """Raise `FileChangedError` unless every file matches. Relative paths start at `folder`.

    Returns the fingerprints with an up-to-date `stat`, so that the next check need not hash.
    """
    present = {}
    for name, old in earlier.items():
        try:
            new = _matching_fingerprint(folder / name, old)
        except FileNotFoundError:
            raise FileChangedError(f"{name!r} has gone") from None
        if new is None:
            raise FileChangedError(f"{name!r} has changed")
        present[name] = new
    return present


def _matching_fingerprint(path: Path, old: Fingerprint) -> Fingerprint | None:
    """The file's present fingerprint, or None if its contents may differ from the old ones."""
    if old.stat == _stat_fields(path.stat()):
        return old
    if old.digest is None:
        return None
    new = full_fingerprint(path)
    return new if new.digest == old.digest else None


def _stat_fields(status: os.stat_result) -> list[int]:
    # A program can restore a file's size and modification time, but not its change time.
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _within_one_tick(last_change: int, now: int) -> bool:
    """Whether another write at this moment could leave the file's times as they are."""
    tick = _TICK if last_change % _SECOND else _COARSE_TICK
    return abs(now - last_change) < tick


def _stat_is_reliable(descriptor: int, status: os.stat_result, now: int) -> bool:
    """Whether every later write to this file will show in its `stat`."""
    if os.name != "posix":  # Windows reports the creation time in place of the change time
        return False
    if _within_one_tick(status.st_ctime_ns, now) or _is_tmpfs(status.st_dev):
        return False
    # A write through a memory map updates the times only if its page had been saved to disk.
    # Flushing the file now makes that true of every page.
    with contextlib.suppress(OSError):  # a read-only file system has nothing to flush
        os.fsync(descriptor)
    return True


def _is_tmpfs(device: int) -> bool:
    """On tmpfs, a write through a memory map never updates the file's times."""
    mounts = Path("/proc/self/mountinfo")
    lines = mounts.read_bytes().splitlines() if mounts.exists() else []
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    return any(line.split()[2] == number and b" - tmpfs " in line for line in lines)
