"""Arguments and results of the C API that are more than one number or string."""

import ctypes
import functools
from collections.abc import Iterable, Mapping

from managed_ort._native import api, library
from managed_ort._native.functions import CHARS, I64, PTR, U32, check, decode, text_array
from managed_ort._native.handles import Handle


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


def read_pointers(address: int, count: int) -> list[int]:
    """Copy a C array of pointers."""
    return ctypes.cast(address, ctypes.POINTER(PTR))[:count]


def read_texts(address: int, count: int) -> list[str]:
    """Copy a C array of C strings."""
    return [decode(ctypes.string_at(text)) for text in read_pointers(address, count)]


def read_key_values(key_value_pairs: int) -> dict[str, str]:
    """Copy an OrtKeyValuePairs."""
    keys, values, count = api.GetKeyValuePairs(key_value_pairs)
    return dict(zip(read_texts(keys, count), read_texts(values, count), strict=True))


def allocator_statistics(arena: Handle, keys: Iterable[bytes]) -> list[int]:
    """Some of an allocator's counters. One that it does not have is 0."""
    found = api.KEY_VALUE_PAIRS.owning()
    check(api.AllocatorGetStats.bare(arena, ctypes.byref(found)))
    return [int(api.GetKeyValue.bare(found, key) or 0) for key in keys]


def take_pointers(address: int, count: int) -> list[int]:
    """Read an array that was made with `allocator()`, and free it."""
    pointers = read_pointers(address, count)
    api.AllocatorFree(allocator(), address)
    return pointers


def take_text(address: int) -> str:
    """Read a string that was made with `allocator()`, and free it."""
    text = decode(CHARS(address).value or b"")
    api.AllocatorFree(allocator(), address)
    return text


def read_dimensions(tensor_info: int | Handle) -> list[tuple[int, str]]:
    """The size (-1 when free) and the name (or "") of each dimension in a description."""
    rank = api.GetDimensionsCount(tensor_info)
    sizes = (I64 * rank)()
    names = (CHARS * rank)()
    api.GetDimensions(tensor_info, sizes, rank)
    api.GetSymbolicDimensions(tensor_info, names, rank)
    return [(size, decode(name or b"")) for size, name in zip(sizes[:], names[:], strict=True)]


def run_once(session: Handle, inputs: Mapping[str, Handle], output_name: str) -> Handle:
    """Run one of the library's own tiny models, and return one output."""
    output = api.VALUE.new()
    values = (PTR * len(inputs))(*inputs.values())
    names = text_array([output_name])
    api.Run(session, None, text_array(inputs), values, len(inputs), names, 1, ctypes.byref(output))
    return output


def append_nnapi(session_options: Handle, flags: int) -> None:
    """NNAPI is not in the function table: builds that have it export this function."""
    export = ("OrtSessionOptionsAppendExecutionProvider_Nnapi", library.load().exports)
    check(ctypes.CFUNCTYPE(PTR, PTR, U32)(export)(session_options, flags))
