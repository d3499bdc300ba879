"""The runtime's log callback, which only queues what it is given."""

import collections
import ctypes
import functools
from collections.abc import Callable

from managed_ort._native.functions import CHARS, INT, PTR

# The callback's arguments: an unused pointer, the severity, the category, the log id, the place in
# the source, and the message. It is a plain tuple because C code builds it.
Record = tuple[None, int, bytes, bytes, bytes, bytes]
records: collections.deque[Record] = collections.deque(maxlen=100_000)


def appending_to(append: Callable[[Record], None]) -> object:
    """An OrtLoggingFunction that passes its arguments to the `append` of a list or a deque.

    It is made of C calls alone. Python code here would run inside the runtime's locks, and would
    swallow a pending Ctrl-C, since an exception cannot pass through the runtime.
    """
    call = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, CHARS)(
        ("PyObject_CallFunction", ctypes.pythonapi)
    )
    # The format string below makes PyObject_CallFunction pack the six arguments into one tuple.
    prototype = ctypes.CFUNCTYPE(None, PTR, INT, CHARS, CHARS, CHARS, CHARS)
    return prototype(functools.partial(call, append, b"((yiyyyy))"))


@functools.cache
def callback() -> object:
    """The environment's logging function, which appends to `records`."""
    function = appending_to(records.append)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))  # the runtime may call it until exit
    return function
