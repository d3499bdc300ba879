"""The base of the owners that keep a native session alive."""

from typing import Self, TypeVar

from managed_ort._untyped import UserData
from managed_ort._weak import WeakBag
from managed_ort.environment import process
from managed_ort.errors import ForkError
from managed_ort.values.owner import Ended, Owner

T = TypeVar("T")

_MADE_BEFORE_FORK = Ended(
    "was made before a fork; make another from the session in this process", ForkError
)
_all_users: "WeakBag[SessionUser[UserData]]" = WeakBag()


class SessionUser(Owner[T]):
    """An owner that uses a native session, and works with `async with` too.

    A forked child has none of the native session's threads, so it cannot use what it inherits.
    """

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def _create(cls, held: T) -> Self:
        """Make an owner of a class that has no public constructor."""
        return object.__new__(cls)._hold(held)

    def _hold(self, held: T) -> Self:
        self._held = held
        _all_users.add(self)
        return self

    def _after_fork(self) -> None:
        """Called in a forked child, if this owner was open in the parent."""
        self._held = _MADE_BEFORE_FORK


def _tell_users_of_fork() -> None:
    for user in _all_users.members():
        if not user.closed:
            user._after_fork()


process.after_fork(_tell_users_of_fork)
