"""The runtime's log callback, which only queues what it is given."""

import collections
import ctypes
import functools

from managed_ort._native.functions import CHARS, INT, PTR

Record = tuple[None, int, bytes, bytes, bytes, bytes]  # -, severity, category, id, place, message
records: collections.deque[Record] = collections.deque(maxlen=100_000)


@functools.cache
def callback() -> object:
    """An OrtLoggingFunction that appends its arguments to `records`.

    It is made of C calls alone. Python code here would run inside the engine's locks, and would
    swallow a pending Ctrl-C, since an exception cannot pass through the engine.
    """
    call = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, CHARS)(
        ("PyObject_CallFunction", ctypes.pythonapi)
    )
    append = functools.partial(call, records.append, b"((yiyyyy))")
    function = ctypes.CFUNCTYPE(None, PTR, INT, CHARS, CHARS, CHARS, CHARS)(append)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))  # the runtime holds it to the end
    return function
