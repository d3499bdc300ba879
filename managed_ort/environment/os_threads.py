"""The system's own threads, even where gevent or eventlet has replaced them with greenlets.

A greenlet cannot take its turn while the engine runs, so it could never stop a run.
"""

import _thread
import importlib.machinery
import importlib.util
import sys
from _queue import Empty
from _queue import SimpleQueue as Queue
from typing import TYPE_CHECKING, TypeVar

__all__ = [
    "HAS_GIL",
    "Empty",
    "Queue",
    "get_ident",
    "get_native_id",
    "new_lock",
    "new_reentrant_lock",
    "safely_entered",
    "start_thread",
]

if not TYPE_CHECKING:  # a second instance of the built-in module, which nobody has patched
    _spec = importlib.machinery.BuiltinImporter.find_spec("_thread")
    _thread = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_thread)

get_ident, get_native_id = _thread.get_ident, _thread.get_native_id
start_thread = _thread.start_new_thread  # which the interpreter's exit does not wait for
HAS_GIL = "free-threading" not in sys.version  # such a build counts references its own way, always
L = TypeVar("L")


def new_lock() -> _thread.LockType:
    return safely_entered(_thread.allocate_lock())


def new_reentrant_lock() -> _thread.RLock:
    return safely_entered(_thread.RLock())


def safely_entered(lock: L) -> L:
    """A lock that Ctrl-C cannot leave held.

    Python 3.14 handles signals after an `__enter__` that is written in C, before the `with` block
    has begun (CPython gh-148874).
    """
    if sys.version_info[:2] == (3, 14):
        return _EnteredInPython(lock)  # type: ignore[return-value, arg-type]
    return lock


class _EnteredInPython:
    __slots__ = ("__exit__", "acquire", "locked", "release")

    def __init__(self, lock: _thread.LockType) -> None:
        self.__exit__, self.locked = lock.__exit__, lock.locked
        self.acquire, self.release = lock.acquire, lock.release

    def __enter__(self) -> None:
        (_,) = map(self.acquire, (True,))  # signals are handled after a call, but not after this
