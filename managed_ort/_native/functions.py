"""How a C function is declared and called, and how its failure becomes an exception."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar, cast

from managed_ort import errors
from managed_ort._cached import cached_property
from managed_ort._native import library
from managed_ort._native.messages import one_line, without_source
from managed_ort._untyped import CData, CFunction

T = TypeVar("T")

PTR = ctypes.c_void_p
INT = ctypes.c_int
I64 = ctypes.c_int64
U32 = ctypes.c_uint32
SIZE = ctypes.c_size_t
BOOL = ctypes.c_bool
CHARS = ctypes.c_char_p
SIZES = [SIZE.from_param(size) for size in range(65)]  # each rank that numpy allows, converted
STATUS = object()  # stands for the return type OrtStatus*


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def text_array(texts: Iterable[str]) -> ctypes.Array[ctypes.c_char_p]:
    encoded = [encode(text) for text in texts]
    return (CHARS * len(encoded))(*encoded)


class In(NamedTuple):
    """A parameter whose Python value needs encoding."""

    encode: Callable[[CData], object]


_PATH_CHARS: CData = ctypes.c_wchar_p if sys.platform == "win32" else CHARS
TEXT = In(encode)
TEXTS = In(text_array)
PATH = In(os.fspath if sys.platform == "win32" else os.fsencode)  # wchar_t* on Windows
PATHS = In(lambda paths: (_PATH_CHARS * len(paths))(*map(PATH.encode, paths)))
PTRS = In(lambda items: (PTR * len(items))(*items))
PAIRS = (TEXTS, TEXTS, SIZE)  # keys, values, count


class Out(Generic[T]):
    """A result that a function writes through its last parameters, which point to `types`."""

    def __init__(self, *types: CData, returns: CData = STATUS) -> None:
        self.types = types
        self.returns = returns

    def receive(self, function: CFunction, arguments: Sequence[object], keeps: object) -> T:
        """Call the function, and return its one result, a tuple of several, or None."""
        outs = [ctype() for ctype in self.types]
        check(function(*arguments, *map(ctypes.byref, outs)))
        values = [_plain(out.value) for out in outs]
        return cast("T", values[0] if len(values) == 1 else tuple(values) or None)


class Returned(Out[T]):
    """A result that the function returns, in place of a status."""

    def __init__(self, ctype: CData) -> None:
        super().__init__(returns=ctype)

    def receive(self, function: CFunction, arguments: Sequence[object], keeps: object) -> T:
        result = function(*arguments)
        return cast("T", self.returns and _plain(result))


def _plain(value: object) -> object:
    """A result of ctypes in plain Python: a C string is a `str`, and NULL is 0."""
    if type(value) is bytes:
        return decode(value)
    return 0 if value is None else value


_keeping_gil = functools.cache(ctypes.PYFUNCTYPE)  # PYFUNCTYPE makes a new class every time
NOTHING = Returned[None](None)
STATIC_TEXT = Returned[str](CHARS)


class Function(Generic[T]):
    """One function of the OrtApi struct, which is looked up on first use.

    A function that `blocks` may run long, wait or log, so it releases the GIL. The others keep the
    GIL, because getting it back from a busy thread takes hundreds of times as long as they do.
    """

    def __init__(
        self,
        slot: int,
        parameters: tuple[object, ...],
        result: Out[T],
        *,
        blocks: bool = False,
        since: int = library.API_VERSION,
    ) -> None:
        self.slot = slot  # its index in the struct
        self.parameters = parameters  # without those of the result
        self.result = result
        self.blocks = blocks
        self.since = since  # the version of the API that added it

    def __call__(self, *arguments: object, keeps: object = None) -> T:
        """Call the function, and raise if it fails. If it makes a handle, `keeps` outlives that."""
        encoded = [
            kind.encode(argument) if type(kind) is In else argument
            for kind, argument in zip(self.parameters, arguments, strict=True)
        ]
        return self.result.receive(self._converting, encoded, keeps)

    @cached_property
    def bare(self) -> CFunction:
        """The function itself, for hot loops inside `_native`. It converts and checks nothing.

        It takes only ctypes objects, bytes and C `int`s, and returns its status.
        """
        return self.look_up(blocks=self.blocks)

    @cached_property
    def bare_keeping_gil(self) -> CFunction:
        """`bare`, for a call that is known to be too brief to block."""
        return self.look_up(blocks=False)

    def look_up(self, *, blocks: bool) -> CFunction:
        """A new ctypes function for this slot, which releases the GIL if `blocks` is true."""
        runtime = library.load()
        if runtime.release < (1, self.since):  # an older runtime's struct ends before the slot
            raise errors.LibraryError(
                f"this needs ONNX Runtime 1.{self.since} or later, and {runtime.version} is in use"
            )
        releases_gil = blocks or library.Settings.always_release_gil
        prototype = ctypes.CFUNCTYPE if releases_gil else _keeping_gil
        returns = PTR if self.result.returns is STATUS else self.result.returns
        function: CFunction = prototype(returns)(runtime.functions[self.slot])
        function.argtypes = None
        return function

    @cached_property
    def _converting(self) -> CFunction:
        """The function with its argument types declared, so that ctypes converts the arguments."""
        function = self.look_up(blocks=self.blocks)
        given = [kind if isinstance(kind, type) else PTR for kind in self.parameters]
        function.argtypes = given + [PTR] * len(self.result.types)
        return function


GetErrorCode = Function(1, (PTR,), Returned[int](INT))
GetErrorMessage = Function(2, (PTR,), STATIC_TEXT)
ReleaseStatus = Function(93, (PTR,), NOTHING)

_ERRORS: dict[int, type[errors.OnnxRuntimeError]] = {
    2: errors.InvalidArgumentError,  # ORT_INVALID_ARGUMENT
    3: errors.ModelNotFoundError,  # ORT_NO_SUCHFILE
    4: errors.InvalidModelError,  # ORT_NO_MODEL
    7: errors.InvalidModelError,  # ORT_INVALID_PROTOBUF
    10: errors.InvalidModelError,  # ORT_INVALID_GRAPH
}


def error_of(status: int) -> errors.OnnxRuntimeError:
    """Turn a failed OrtStatus into an exception, and release it."""
    try:
        code = GetErrorCode(status)
        message = GetErrorMessage(status)
    finally:
        ReleaseStatus(status)
    line = one_line(message)
    error = _ERRORS.get(code, errors.OnnxRuntimeError)(without_source(line))
    error.code = code
    error.runtime_message = line
    return error


def check(status: int | None) -> None:
    """Raise the error of an OrtStatus. NULL means success."""
    if status:
        raise error_of(status)
