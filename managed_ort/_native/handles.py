"""The handle: a native object that is released when its last reference goes.

There is no `close()` here, so nothing can be freed twice or under a user. Whoever needs the
object (an owner, a view, a call in flight) refers to its handle, and a handle refers to what
must outlive it.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Hashable, Sequence
from typing import ClassVar, Protocol

from managed_ort._cached import cached_property
from managed_ort._native.functions import PTR, Function, Out, check
from managed_ort._untyped import CFunction, Reflected
from managed_ort._weak import WeakBag

_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyObject_GC_UnTrack", ctypes.pythonapi)
)
_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
    ("PyInstanceMethod_New", ctypes.pythonapi)
)


class DeviceLock(Hashable, Protocol):
    """A reentrant lock that every use of a device must hold."""

    def acquire(self, *, timeout: float = -1) -> bool: ...
    def release(self) -> None: ...
    def __enter__(self) -> object: ...
    def __exit__(self, kind: Reflected, error: Reflected, traceback: Reflected, /) -> None: ...


class Handle(PTR):
    """A pointer to one native object. It starts as NULL, for a C function to fill in.

    Each `Kind` has a subclass that releases the object. This class itself releases nothing.
    """

    __slots__ = ("keeps",)
    __hash__ = object.__hash__
    keeps: object  # dropped only after the release
    lock: ClassVar[DeviceLock | None] = None  # to be held for any use of the object

    def disown(self) -> None:
        """Never release the object."""
        self.__class__ = Handle

    def guard_with(self, lock: DeviceLock | None) -> None:
        """Give it a `lock`, for which its release waits."""
        if lock:
            self.__class__ = _guarded(type(self), lock)


def holding(lock: DeviceLock | None) -> contextlib.AbstractContextManager[object]:
    return lock or contextlib.nullcontext()


@functools.cache
def _guarded(owning: type[Handle], lock: DeviceLock) -> type[Handle]:
    release, is_finalizing = owning.__del__, sys.is_finalizing  # type: ignore[attr-defined]

    def guarded_release(handle: Handle) -> None:
        if is_finalizing():  # a daemon thread may have ended while holding it
            release(handle)
        else:
            with lock:
                release(handle)

    return type("Handle", (Handle,), {"__slots__": (), "__del__": guarded_release, "lock": lock})


def hidden(handle: Handle) -> Handle:
    """Take a handle out of the cycle collector's sight, so that reference counts alone decide.

    The collector finalises in no order, and before a user's `__del__` has had its turn.
    """
    _hide_from_collector(handle)
    return handle


class Kind(Out[Handle]):
    """One kind of native object. As a function's result, it is a new handle of that kind."""

    def __init__(self, name: str | None, release: Function[None], *, blocks: bool = False) -> None:
        """A kind with no name is left out of `live_handles`."""
        super().__init__(PTR)
        self.name, self._release, self._blocks = name, release, blocks or release.blocks
        self.live = WeakBag[Handle]()
        _kinds.append(self)

    @cached_property
    def owning(self) -> type[Handle]:
        """The handle class whose `__del__` is the C release function itself.

        No Python code runs in a release, so Ctrl-C can neither cut it short nor be swallowed.
        """
        release = _as_method(self._release.look_up(blocks=self._blocks))
        return type("Handle", (Handle,), {"__slots__": (), "__del__": release})

    def new(self, keeps: object = None) -> Handle:
        handle = hidden(self.owning())
        handle.keeps = keeps
        self.live.add(handle)
        return handle

    def take(self, cell: PTR, keeps: object = None) -> Handle:
        """Move a pointer out of a cell, into a new handle."""
        handle = self.new(keeps)
        # Python handles signals only at calls and loops, so exactly one of them has it.
        handle.value, cell.value = cell.value, None
        return handle

    def receive(self, function: CFunction, arguments: Sequence[object], keeps: object) -> Handle:
        handle = self.new(keeps)
        check(function(*arguments, ctypes.byref(handle)))
        return handle


class Reserve(Protocol):
    """Something that keeps tensors for itself, and lends them to results."""

    def free_count(self) -> int:
        """How many of them no result is using."""


_kinds: list[Kind] = []
reserves = WeakBag[Reserve]()


def live_handles() -> dict[str, int]:
    """Map each kind of native handle to the number now alive, for leak tests.

    `plan_value` counts the tensors that open sessions, bindings and prepared runs keep for
    themselves. A result's tensor is a `value` for as long as anything views it.
    """
    counts = {kind.name: sum(map(bool, kind.live.members())) for kind in _kinds if kind.name}
    free = sum(reserve.free_count() for reserve in reserves.members())
    counts["value"] -= free
    counts["plan_value"] += free
    return counts


def disown_all() -> None:
    """For a forked child: releasing a parent's objects would join threads that it lacks."""
    for kind in _kinds:
        for handle in kind.live.members():
            handle.disown()
