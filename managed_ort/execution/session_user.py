"""Owners that use a native session, whose threads a forked child does not have."""

from typing import Self, TypeVar

from managed_ort._untyped import UserData
from managed_ort._weak import WeakBag
from managed_ort.environment import process
from managed_ort.errors import ForkError
from managed_ort.values.owner import Ended, Owner

T = TypeVar("T")
_INHERITED = Ended(
    "was made before a fork; make another from the session in this process", ForkError
)
_open: "WeakBag[SessionUser[UserData]]" = WeakBag()


class SessionUser(Owner[T]):
    """An owner that keeps a native session alive, in the process that made it."""

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _hold(self, held: T) -> Self:
        self._held = held
        _open.add(self)
        return self

    def _forked(self) -> None:
        self._held = _INHERITED


def _after_fork() -> None:
    for user in _open.members():
        if not user.closed:
            user._forked()


process.after_fork(_after_fork)
