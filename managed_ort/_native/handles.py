"""The handle: a native object that is released when its last reference goes.

There is no `close()` here, so nothing can be freed twice or under a user. Whoever needs the
object (an owner, a view, a call in flight) refers to its handle, and a handle refers to what
must outlive it.
"""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from managed_ort._native.functions import bind
from managed_ort._native.table import RELEASES

_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyObject_GC_UnTrack", ctypes.pythonapi)
)
_live: "dict[str, set[weakref.ref[Handle]]]" = {kind: set() for kind in RELEASES}


class _Ticket(weakref.ref["Handle"]):
    """A weak reference that ctypes reads as the pointer.

    The C release function is its callback. No Python code runs in a release, so Ctrl-C can
    neither cut it short nor be swallowed by it, as it would be by a `__del__`.
    """

    __slots__ = ("_as_parameter_",)
    _as_parameter_: ctypes.c_void_p


class Handle:
    """One native object. It starts as NULL, for a C function to fill in through `receiver`."""

    __slots__ = ("__weakref__", "_as_parameter_", "_tally", "_ticket", "keeps")

    def __init__(self, kind: str, keeps: object = None) -> None:
        # The cycle collector finalises in no order, and before a user's `__del__` has had its
        # turn with the object. Out of its sight, reference counts alone decide.
        _hide_from_collector(self)
        self.keeps = keeps  # dropped only after the release
        ticket = _Ticket(self, _release_function(kind))
        self._as_parameter_ = ticket._as_parameter_ = ctypes.c_void_p()
        self._ticket: _Ticket | None = ticket
        self._tally = weakref.ref(self, _live[kind].discard)
        _live[kind].add(self._tally)

    @property
    def address(self) -> int | None:
        return self._as_parameter_.value

    @property
    def receiver(self) -> object:
        return ctypes.byref(self._as_parameter_)

    def take(self, cell: ctypes.c_void_p) -> "Handle":
        """Move a bare pointer in. An interrupt in between would leak it, never free it twice."""
        cell.value, self._as_parameter_.value = None, cell.value
        return self

    def exempt(self) -> None:
        """Leave a handle that the library makes for itself, at any time, out of `live_handles`."""
        self._tally.__callback__(self._tally)


@functools.cache
def _release_function(kind: str) -> Callable[..., Any]:
    # Freeing device memory may wait for the device.
    return bind(RELEASES[kind], blocks=True if kind == "device_value" else None)


def _alive(kind: str) -> list[Handle]:
    handles = [tally() for tally in _live[kind].copy()]
    return [handle for handle in handles if handle and handle.address]


def live_handles() -> dict[str, int]:
    """Map each kind of native handle to the number now alive, for leak tests.

    `plan_value` counts the buffers that open sessions and prepared runs keep for themselves.
    """
    return {kind: len(_alive(kind)) for kind in _live}


def _abandon_inherited() -> None:
    """Never release a parent's objects: that would join threads which the child lacks."""
    for kind in _live:
        for handle in _alive(kind):
            handle._ticket = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited)
