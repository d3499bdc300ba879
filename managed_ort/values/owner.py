"""The ownership mechanism that every closable class shares.

An owner has one field, `_held`, which is one of three things: what it owns, a `Loan` from
another owner, or `Ended`. Closing or moving overwrites that field and does nothing else. The
memory goes when the last reference to it does, so a view or a call in flight is always safe.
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
    """Why an owner holds nothing."""

    def __init__(self, reason: str, error: type[OnnxRuntimeError] = ObjectDisposedError) -> None:
        self.reason, self.error = reason, error

    def __bool__(self) -> bool:
        """False, so that a hot path can skip a call with `self._held or self._use()`."""
        return False


CLOSED = Ended("was closed")
MOVED = Ended("was moved to another owner; use that one")


class Loan(NamedTuple):
    """Access to what another owner holds, or to the `part` of it, for as long as it does."""

    lender: "Owner[Held]"
    part: Callable[[Held], Held] | None = None


class Owner(Generic[T]):
    """Something with `close()`, `closed` and `with`."""

    __slots__ = ("_held",)
    _held: Held
    _COMES_FROM: ClassVar[str]  # for a subclass that has no constructor of its own

    def __init__(self, *_: object, **__: object) -> None:
        raise InvalidTypeError(
            f"{type(self).__name__} has no public constructor. Get one from {self._COMES_FROM}"
        )

    def close(self) -> None:
        """End this object's access. Memory is released once nothing else uses it."""
        self._held = CLOSED

    @property
    def closed(self) -> bool:
        """Whether this object was closed or moved, or the one it borrows from was."""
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
        owner = object.__new__(cls)
        owner._held = held
        return owner

    @classmethod
    def _lent_by(cls, lender: "Owner[T]", part: Callable[[Held], T] | None = None) -> Self:
        lender._use()
        return cls._holding(Loan(lender, part))

    def _use(self) -> T:
        """What this object holds. The caller's reference keeps it alive through any `close`."""
        held: Held = self._held
        if type(held) is Ended:
            raise held.error(f"this {type(self).__name__} {held.reason}")
        if type(held) is Loan:
            lender, part = held
            held = part(lender._use()) if part else lender._use()
        return held  # type: ignore[no-any-return]

    def _offer(self) -> T:
        """What this object can give away. Call `_give_up` once nothing more can fail."""
        if type(self._held) is Loan and not self.closed:
            raise InvalidArgumentError(
                f"this {type(self).__name__} is borrowed, so it cannot be transferred. "
                "RunResults.take(name) gives an owned value."
            )
        return self._use()

    def _give_up(self) -> None:
        self._held = MOVED
