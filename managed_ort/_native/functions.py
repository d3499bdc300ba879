"""The table's functions as bare callables, and the one status check."""

import ctypes
from collections.abc import Callable
from typing import Any

from managed_ort import errors
from managed_ort._native import library
from managed_ort._native.table import FUNCTIONS, PTR, STATUS, decode

_ERRORS: dict[int, type[errors.OnnxRuntimeError]] = {
    2: errors.InvalidArgumentError,  # ORT_INVALID_ARGUMENT
    3: errors.ModelNotFoundError,  # ORT_NO_SUCHFILE
    4: errors.InvalidModelError,  # ORT_NO_MODEL
    7: errors.InvalidModelError,  # ORT_INVALID_PROTOBUF
    10: errors.InvalidModelError,  # ORT_INVALID_GRAPH
}


class Functions:
    """A namespace of C functions under their C names, each bound on first use."""

    def __init__(self, bind: Callable[[str], Callable[..., Any]]) -> None:
        self._bind = bind

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in FUNCTIONS:
            raise AttributeError(name)
        function = self.__dict__[name] = self._bind(name)
        return function


def bind(name: str, *, blocks: bool | None = None, typed: bool = True) -> Callable[..., Any]:
    """Make a callable of a table row. It returns its status for the caller to check.

    An untyped one is faster, but takes only ctypes objects, bytes and C `int`s.
    """
    row = FUNCTIONS[name]
    address = library.load().functions[row.slot]
    releases_gil = library.Settings.always_release_gil or (row.blocks if blocks is None else blocks)
    prototype = ctypes.CFUNCTYPE if releases_gil else ctypes.PYFUNCTYPE
    function = prototype(PTR if row.returns is STATUS else row.returns)(address)
    function.argtypes = (
        [kind if isinstance(kind, type) else PTR for kind in row.parameters] if typed else None  # type: ignore[assignment]
    )
    return function


raw = Functions(bind)
untyped = Functions(lambda name: bind(name, typed=False))


def error_of(status: int) -> errors.OnnxRuntimeError:
    """Turn a failed OrtStatus into an exception, and release it."""
    try:
        code, message = raw.GetErrorCode(status), decode(raw.GetErrorMessage(status))
    finally:
        raw.ReleaseStatus(status)
    # The message may quote names from the model.
    error = _ERRORS.get(code, errors.OnnxRuntimeError)(errors.printable(" ".join(message.split())))
    error.code = code
    return error


def check(status: int | None) -> None:
    if status:
        raise error_of(status)
