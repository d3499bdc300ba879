"""What "the same model" means, for the cache and for a fork: each of its files is unchanged."""

import contextlib
import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

_TICK = 20_000_000  # nanoseconds, on a file system that keeps fractions of a second
_HASHED_IN_A_TICK = 8 << 20  # bytes, which are read before and after the load


class Fingerprint(NamedTuple):
    """At least one of the two. With only a stamp, any touch counts as a change."""

    digest: str | None
    stamp: list[int] | None  # what `stat` says for as long as the contents stay, if it can tell


Fingerprints = dict[str, Fingerprint]  # by path


class ChangedError(ValueError):
    """A file is no longer what its fingerprint says."""


def glance(path: Path) -> Fingerprint:
    """A fingerprint for the life of a process. It reads the file only if that was just written."""
    status = path.stat()
    changed = status.st_ctime_ns
    # A large file cannot be rewritten, and its time restored, within a tick. So a move does not
    # count, and it is quicker to wait for the tick to pass than to read it.
    if status.st_size > _HASHED_IN_A_TICK:
        if 0 <= (age := time.time_ns() - status.st_mtime_ns) < _TICK:
            time.sleep((_TICK - age) / 1e9)
            status = path.stat()
        changed = status.st_mtime_ns
    return take(path) if _is_fresh(changed, time.time_ns()) else Fingerprint(None, _stamp(status))


def take(path: Path) -> Fingerprint:
    """A fingerprint that can be stored, and that outlasts a change which keeps the contents."""
    with path.open("rb") as file:
        started, before = time.time_ns(), os.fstat(file.fileno())
        reliable = _stamp_is_reliable(file.fileno(), before, started)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Fingerprint(digest, _stamp(before) if reliable else None)


def confirm(earlier: Fingerprints, folder: Path = Path()) -> Fingerprints:
    """The same fingerprints with their present stamps. Relative paths start at `folder`."""
    present = {}
    for name, old in earlier.items():
        try:
            same_stamp = old.stamp == _stamp((folder / name).stat())
            new = old if same_stamp else old.digest and take(folder / name)
        except FileNotFoundError:
            raise ChangedError(f"{name!r} has gone") from None
        if not new or new.digest != old.digest:
            raise ChangedError(f"{name!r} has changed")
        present[name] = new
    return present


def _stamp(status: os.stat_result) -> list[int]:
    """Programs can restore a size and a modification time, but not the change time."""
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_fresh(changed: int, now: int) -> bool:
    """A second write within one tick of the file system's clock leaves the time as it is."""
    tick = _TICK if changed % 10**9 else 2 * 10**9
    return abs(now - changed) < tick


def _stamp_is_reliable(descriptor: int, status: os.stat_result, now: int) -> bool:
    # Windows reports the creation time in place of the change time.
    if os.name != "posix" or _is_fresh(status.st_ctime_ns, now) or _in_memory(status.st_dev):
        return False
    # A write through a memory map moves the time only if its page was clean.
    with contextlib.suppress(OSError):  # a read-only file system has nothing to flush
        os.fsync(descriptor)
    return True


def _in_memory(device: int) -> bool:
    """Whether this is tmpfs, which does not notice writes through a memory map at all."""
    mounts = Path("/proc/self/mountinfo")
    lines = mounts.read_bytes().splitlines() if mounts.exists() else []
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    return any(line.split()[2] == number and b" - tmpfs " in line for line in lines)
