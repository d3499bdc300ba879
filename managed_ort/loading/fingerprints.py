"""Knowing that a file's contents are unchanged, without always reading them."""

import contextlib
import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple


class Fingerprint(NamedTuple):
    digest: str
    stamp: list[int] | None  # what `stat` says for as long as the digest holds, if it can tell


def take(path: Path, earlier: Fingerprint | None = None) -> Fingerprint:
    """A file's fingerprint. It is hashed unless `earlier` has its present stamp."""
    if earlier and earlier.stamp == _stamp(path.stat()):
        return earlier
    with path.open("rb") as file:
        started, before = time.time_ns(), os.fstat(file.fileno())
        reliable = _stamp_is_reliable(file.fileno(), before, started)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Fingerprint(digest, _stamp(before) if reliable else None)


def _stamp(status: os.stat_result) -> list[int]:
    """Programs can restore a size and a modification time, but not the change time."""
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _stamp_is_reliable(descriptor: int, status: os.stat_result, now: int) -> bool:
    if os.name != "posix":  # Windows reports the creation time instead
        return False
    # A second write within one tick of the file system's clock leaves the time as it is.
    tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    if now - status.st_ctime_ns < tick or _in_memory(status.st_dev):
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
