"""The checked C API: Python values in, out-parameters returned, failures raised."""

import ctypes
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from managed_ort._native import library
from managed_ort._native.functions import Functions, check, raw
from managed_ort._native.handles import Handle
from managed_ort._native.table import CHARS, FUNCTIONS, I64, PTR, STATUS, U32, In, New, Out, decode


def _checked(name: str) -> Callable[..., Any]:
    function, row = getattr(raw, name), FUNCTIONS[name]
    encoders = {at: kind.encode for at, kind in enumerate(row.parameters) if isinstance(kind, In)}
    out_types = [kind.ctype for kind in row.parameters if isinstance(kind, Out)]  # always last
    last = row.parameters[-1] if row.parameters else None

    def call(*arguments: Any, keeps: object = None) -> Any:
        if encoders:
            arguments = tuple(encoders.get(at, _same)(each) for at, each in enumerate(arguments))
        if isinstance(last, New):
            handle = Handle(last.kind, keeps)
            check(function(*arguments, handle.receiver))
            return handle
        outs = list(map(operator.call, out_types))
        result = function(*arguments, *map(ctypes.byref, outs))
        if result and row.returns is STATUS:
            check(result)
        if len(outs) > 1:
            return [out.value for out in outs]
        value = outs[0].value if outs else result
        return decode(value) if type(value) is bytes else value

    return call


def _same(value: object) -> object:
    return value


api = Functions(_checked)


@functools.cache
def allocator() -> object:
    """The runtime's own host allocator, which lives as long as the process."""
    return PTR.from_param(api.GetAllocatorWithDefaultOptions())


@functools.cache
def host_memory() -> object:
    """The OrtMemoryInfo of ordinary host memory, kept for the life of the process."""
    return PTR.from_param(api.CreateCpuMemoryInfo(0, 0))


def pairs(entries: Mapping[str, str]) -> tuple[list[str], list[str], int]:
    """A mapping as the (keys, values, count) arguments that C functions take."""
    return list(entries), list(entries.values()), len(entries)


def read_pointers(address: int | None, count: int) -> list[int]:
    return ctypes.cast(address or 0, ctypes.POINTER(PTR))[:count]


def read_texts(address: int | None, count: int) -> list[str]:
    return [decode(ctypes.string_at(text)) for text in read_pointers(address, count)]


def read_key_values(key_value_pairs: int) -> dict[str, str]:
    keys, values, count = api.GetKeyValuePairs(key_value_pairs)
    return dict(zip(read_texts(keys, count), read_texts(values, count), strict=True))


def take_pointers(address: int | None, count: int) -> list[int]:
    """Read an array that was made with `allocator()`, and free it."""
    pointers = read_pointers(address, count)
    check(raw.AllocatorFree(allocator(), address))
    return pointers


def take_text(address: int | None) -> str:
    """Read a string that was made with `allocator()`, and free it."""
    text = decode(CHARS(address).value or b"")
    check(raw.AllocatorFree(allocator(), address))
    return text


def read_dimensions(tensor_info: int) -> list[tuple[int, str]]:
    """The size (-1 when free) and the name (or "") of each dimension in a description."""
    rank = api.GetDimensionsCount(tensor_info)
    sizes, names = (I64 * rank)(), (CHARS * rank)()
    check(raw.GetDimensions(tensor_info, sizes, rank))
    check(raw.GetSymbolicDimensions(tensor_info, names, rank))
    return list(zip(sizes[:], map(decode, names[:]), strict=True))


def append_nnapi(session_options: Handle, flags: int) -> None:
    """NNAPI is not in the function table: builds that have it export this function."""
    export = ("OrtSessionOptionsAppendExecutionProvider_Nnapi", library.load().exports)
    check(ctypes.CFUNCTYPE(PTR, PTR, U32)(export)(session_options, flags))
