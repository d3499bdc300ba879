"""The handle: a native object that is released when its last reference goes.

A handle has no `close()`, so an object can be freed neither twice nor while it is in use. Whatever
needs the object (an owner, a view, a call in progress) refers to its handle. The handle in turn
refers to whatever must outlive the object.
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
# Wraps a C function so that, as a class attribute, it is passed `self` as a Python function is.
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
    keeps: object  # what must outlive the object. Python drops it after the release
    lock: ClassVar[DeviceLock | None] = None  # if set, hold it for any use of the object

    def disown(self) -> None:
        """Make this handle leave the object unreleased."""
        self.__class__ = Handle

    def guard_with(self, lock: DeviceLock | None) -> None:
        """Set the handle's `lock`, which its release then takes too. None changes nothing."""
        if lock:
            self.__class__ = _guarded(type(self), lock)


def holding(lock: DeviceLock | None) -> contextlib.AbstractContextManager[object]:
    """A context that holds the lock, if there is one."""
    return lock or contextlib.nullcontext()


@functools.cache
def _guarded(owning: type[Handle], lock: DeviceLock) -> type[Handle]:
    """A handle class like `owning`, whose release takes the lock."""
    release = owning.__del__  # type: ignore[attr-defined]
    is_finalizing = sys.is_finalizing  # `sys` may be gone by the time of a late release

    def guarded_release(handle: Handle) -> None:
        if is_finalizing():  # a daemon thread may have been stopped while it held the lock
            release(handle)
        else:
            with lock:
                release(handle)

    return type("Handle", (Handle,), {"__slots__": (), "__del__": guarded_release, "lock": lock})


def hidden(handle: Handle) -> Handle:
    """Take a handle out of the cycle collector's sight, so that reference counts alone decide.

    The collector finalises a cycle's objects in any order. It could release a session before that
    session's values, or release a value that a user's `__del__` is about to read.
    """
    _hide_from_collector(handle)
    return handle


class Kind(Out[Handle]):
    """One kind of native object. As a function's result, it is a new handle of that kind."""

    def __init__(self, name: str | None, release: Function[None], *, blocks: bool = False) -> None:
        """A kind with no name is left out of `live_handles`."""
        super().__init__(PTR)
        self.name = name
        self._release = release
        self._blocks = blocks or release.blocks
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
        """A NULL handle of this kind, for a C function to fill in."""
        handle = hidden(self.owning())
        handle.keeps = keeps
        self.live.add(handle)
        return handle

    def take(self, cell: PTR, keeps: object = None) -> Handle:
        """Move a pointer into a new handle, from the cell that a C function wrote it to."""
        handle = self.new(keeps)
        # Python raises KeyboardInterrupt only at calls and loops, and this line has neither. So the
        # pointer is never in both places, or in none.
        handle.value, cell.value = cell.value, None
        return handle

    def receive(self, function: CFunction, arguments: Sequence[object], keeps: object) -> Handle:
        handle = self.new(keeps)
        check(function(*arguments, ctypes.byref(handle)))
        return handle


class TensorReuser(Protocol):
    """Something that keeps tensors for reuse, and lets results view them."""

    def free_count(self) -> int:
        """How many of them no result is using."""


_kinds: list[Kind] = []
tensor_reusers = WeakBag[TensorReuser]()


def live_handles() -> dict[str, int]:
    """Count the native handles that are alive, for leak tests.

    Returns:
        The number of each kind of handle, by the kind's name. A result's tensor counts as a `value`
        for as long as anything views it. The tensors that open sessions, bindings and prepared runs
        keep for themselves count as `plan_value`.

    Example:
        >>> before = live_handles()
        >>> with OrtValue.empty(3, np.float32):
        ...     live_handles()["value"] - before["value"]
        1
        >>> live_handles() == before
        True
    """
    counts = {kind.name: sum(map(bool, kind.live.members())) for kind in _kinds if kind.name}
    free = sum(reuser.free_count() for reuser in tensor_reusers.members())
    counts["value"] -= free
    counts["plan_value"] += free
    return counts


def disown_all() -> None:
    """In a forked child, give up every inherited object without releasing it.

    A release could wait for the parent's threads, which do not exist in the child.
    """
    for kind in _kinds:
        for handle in kind.live.members():
            handle.disown()
