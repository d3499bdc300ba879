"""The system's own threads, even where gevent or eventlet has replaced them with greenlets.

A greenlet cannot take its turn while the engine runs, so it could never stop a run.
"""

import _thread
import importlib.machinery
import importlib.util
import sys
from _queue import Empty
from _queue import SimpleQueue as Queue
from typing import TYPE_CHECKING

__all__ = [
    "HAS_GIL",
    "Empty",
    "Queue",
    "get_ident",
    "get_native_id",
    "new_lock",
    "new_reentrant_lock",
    "start_thread",
]

if not TYPE_CHECKING:  # a second instance of the built-in module, which nobody has patched
    _spec = importlib.machinery.BuiltinImporter.find_spec("_thread")
    _thread = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_thread)

get_ident, get_native_id = _thread.get_ident, _thread.get_native_id
start_thread = _thread.start_new_thread  # which the interpreter's exit does not wait for
new_lock, new_reentrant_lock = _thread.allocate_lock, _thread.RLock
HAS_GIL = "free-threading" not in sys.version  # such a build counts references its own way, always
