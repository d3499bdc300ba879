"""The guard for objects that serve one caller at a time."""

from contextlib import AbstractContextManager

from managed_ort.environment.os_threads import new_lock
from managed_ort.errors import OnnxRuntimeError


class ExclusiveUse:
    """Refuses a second caller while the first is inside `with guard.claim():`."""

    __slots__ = ("_lock", "_refusal")

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal
        self._lock = new_lock()

    def claim(self) -> AbstractContextManager[object]:
        """Raise if the object is in use, or else return the lock to enter.

        Ctrl-C cannot leave a lock held that a `with` statement entered, which is not true of an
        `acquire` before a `try`. If two threads pass the check together, one waits its turn.
        """
        if self._lock.locked():
            raise OnnxRuntimeError(self._refusal)
        return self._lock
