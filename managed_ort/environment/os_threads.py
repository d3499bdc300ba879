"""The system's own threads, even where gevent or eventlet has replaced them with greenlets.

Greenlets share one thread, and none gets a turn while that thread is inside the runtime. So a
greenlet could never cancel a run, and our timers and workers need real threads, locks and queues.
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
    "is_held_here",
    "new_lock",
    "new_reentrant_lock",
    "safely_entered",
    "start_thread",
]

if not TYPE_CHECKING:
    # gevent patches the imported `_thread`, so we make a fresh instance of that built-in module.
    _spec = importlib.machinery.BuiltinImporter.find_spec("_thread")
    _thread = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_thread)

get_ident = _thread.get_ident
get_native_id = _thread.get_native_id
start_thread = _thread.start_new_thread  # the interpreter does not wait for such a thread at exit
# False on a free-threaded build even while its GIL is on, since it still counts references its own
# way.
HAS_GIL = "free-threading" not in sys.version
L = TypeVar("L")


def new_lock() -> _thread.LockType:
    return safely_entered(_thread.allocate_lock())


def new_reentrant_lock() -> _thread.RLock:
    return safely_entered(_thread.RLock())


def is_held_here(lock: _thread.RLock) -> bool:
    """Whether this thread holds a reentrant lock. `threading.Condition` asks in the same way."""
    return lock._is_owned()  # type: ignore[attr-defined, no-any-return]


def safely_entered(lock: L) -> L:
    """Wrap a lock so that a Ctrl-C at the start of a `with` block cannot leave it held.

    Python 3.14 handles signals after an `__enter__` that is written in C, but before the block has
    begun, so `__exit__` would never be called (CPython gh-148874).
    """
    if sys.version_info[:2] == (3, 14):
        return _EnteredInPython(lock)  # type: ignore[return-value, arg-type]
    return lock


class _EnteredInPython:
    __slots__ = ("__exit__", "_is_owned", "acquire", "locked", "release")

    def __init__(self, lock: _thread.LockType) -> None:
        self.__exit__ = lock.__exit__
        self.acquire = lock.acquire
        self.release = lock.release
        self.locked = lock.locked
        self._is_owned = getattr(lock, "_is_owned", None)  # only a reentrant lock has it

    def __enter__(self) -> None:
        # This is `self.acquire(True)`. Python handles signals after a plain call, but not after
        # unpacking an iterator.
        (_,) = map(self.acquire, (True,))
