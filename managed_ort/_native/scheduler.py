"""A hint for the system's scheduler."""

import contextlib
import ctypes
import os
import sys


def this_core() -> int:
    return int(ctypes.CDLL(None).sched_getcpu()) if sys.platform == "linux" else -1


def leave_core(core: int) -> None:
    """Move the calling thread off a core, after which it may run anywhere again.

    Linux may start a thread on its creator's core, and leave both there for many milliseconds.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # there is no other, or a sandbox forbids it
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, allowed - {core})
            os.sched_setaffinity(0, allowed)
