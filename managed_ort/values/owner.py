"""The closing, moving and borrowing that every closable class shares.

An owner has one field, `_held`. It contains the thing that is owned, or a `Loan` from another
owner, or an `Ended` that says why there is nothing. Closing or moving only overwrites that field.
Memory is released when the last reference to it goes, so closing an owner never takes memory away
from a view or from a run in progress. (A session that a forked child has inherited holds None,
until its first use there opens the model again.)
"""

from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, NoReturn, Self, TypeVar

from managed_ort._untyped import Held
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    ObjectDisposedError,
    OnnxRuntimeError,
)

T = TypeVar("T")


class Ended:
    """Why an owner holds nothing, and which error its use raises."""

    def __init__(self, reason: str, error: type[OnnxRuntimeError] = ObjectDisposedError) -> None:
        self.reason = reason
        self.error = error

    def __bool__(self) -> bool:
        """False, so that hot code can write `self._held or self._use()` and save a call."""
        return False


CLOSED = Ended("was closed")
MOVED = Ended("was moved to another owner; use that one")


class Loan(NamedTuple):
    """Access to what another owner holds, which ends when that owner is closed or moved."""

    lender: "Owner[Held]"
    part: Callable[[Held], Held] | None = None  # picks the borrowed part, if it is not the whole


class Owner(Generic[T]):
    """The base of every class with `close()`, `closed` and `with`. It owns or borrows a `T`."""

    __slots__ = ("_held",)
    _held: Held
    # A subclass with no constructor of its own says here where users get its objects from.
    _COMES_FROM: ClassVar[str]

    def __init__(self, *_: object, **__: object) -> None:
        raise InvalidTypeError(
            f"{type(self).__name__} has no public constructor. Get one from {self._COMES_FROM}"
        )

    def close(self) -> None:
        """End this object's access. Its memory is released once nothing else uses it.

        Closing twice does nothing. Any other use afterwards raises `ObjectDisposedError`.
        """
        self._held = CLOSED

    @property
    def closed(self) -> bool:
        """Whether this object, or the one that it borrows from, was closed or moved."""
        held = self._held
        return held.lender.closed if type(held) is Loan else type(held) is Ended

    def __enter__(self) -> Self:
        self._use()
        return self

    def __exit__(self, _type: object, _error: object, _traceback: object) -> None:
        self.close()

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise InvalidTypeError(
            f"a {type(self).__name__} owns native memory, so it cannot be copied or pickled. "
            "Copy its data instead, from numpy() or to_python()."
        )

    @classmethod
    def _holding(cls, held: T | Loan) -> Self:
        """Make an owner of `held`, without calling the class's constructor."""
        owner = object.__new__(cls)
        owner._held = held
        return owner

    @classmethod
    def _lent_by(cls, lender: "Owner[T]", part: Callable[[Held], T] | None = None) -> Self:
        """Make a borrower of what an open owner holds, or of a part of it."""
        lender._use()
        return cls._holding(Loan(lender, part))

    def _use(self) -> T:
        """Return what this object holds, or raise if it was closed or moved.

        The caller's reference keeps the result alive, even if another thread closes the owner.
        """
        held: Held = self._held
        if type(held) is Ended:
            raise held.error(f"this {type(self).__name__} {held.reason}")
        if type(held) is Loan:
            lender, part = held
            held = part(lender._use()) if part else lender._use()
        return held  # type: ignore[no-any-return]

    def _offer(self) -> T:
        """The first step of a transfer: return what this object owns, and keep owning it.

        The new owner checks the value and then calls `_give_up`. So if it refuses the value, the
        old owner still has it.
        """
        if type(self._held) is Loan and not self.closed:
            raise InvalidArgumentError(
                f"this {type(self).__name__} is borrowed, so it cannot be transferred. "
                "RunResults.take(name) gives an owned value."
            )
        return self._use()

    def _give_up(self) -> None:
        """The second step of a transfer: mark this object as moved."""
        self._held = MOVED
