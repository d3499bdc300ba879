"""A collection that does not keep its members alive."""

from typing import Generic, TypeVar
from weakref import ref

T = TypeVar("T")


class WeakBag(Generic[T]):
    """Like `weakref.WeakSet`, but no Python code runs when a member dies. It is thread-safe.

    Python ignores an exception from a weak reference's callback. So if the callback were Python
    code, a Ctrl-C that arrived while it ran would be lost. Here it is the C method `set.discard`.
    """

    __slots__ = ("forget", "references")

    def __init__(self) -> None:
        self.references: set[ref[T]] = set()
        self.forget = self.references.discard

    def add(self, member: T) -> None:
        self.references.add(ref(member, self.forget))

    def remove(self, member: T) -> None:
        self.forget(ref(member))

    def members(self) -> list[T]:
        alive = [reference() for reference in self.references.copy()]
        return [member for member in alive if member is not None]
