"""String tensors, moved in bulk instead of one call for each string."""

import ctypes
from ctypes import byref

import numpy as np

from managed_ort._native import api
from managed_ort._native.functions import CHARS, SIZE, SIZES, error_of
from managed_ort._native.handles import Handle
from managed_ort._native.memory import ANY_SIZE, address_of, pointer_to

_OFFSET_BYTES = ctypes.sizeof(SIZE)


def fill(tensor: Handle, strings: list[bytes]) -> None:
    """Copy strings into a tensor that has as many elements."""
    count = len(strings)
    pointers = (CHARS * count)()
    pointers[:] = strings  # type: ignore[assignment]
    if status := api.FillStringTensor.bare(tensor, pointers, SIZE(count)):
        raise error_of(status)
    for index, string in enumerate(strings):
        if 0 in string:  # FillStringTensor copied it only up to this NUL
            buffer = api.GetResizedStringTensorElementBuffer(tensor, index, len(string))
            ctypes.memmove(buffer, string, len(string))


def fill_joined(tensor: Handle, joined: bytes, count: int) -> bool:
    """Fill a tensor from its strings joined by NUL. False if a string has a NUL of its own."""
    characters = np.frombuffer(joined, np.uint8)
    separators = np.flatnonzero(characters == 0)
    if len(separators) != count - 1:
        return False
    starts = np.full(count, address_of(characters), np.intp)
    starts[1:] += separators + 1
    # The last string is terminated too, since Python keeps a NUL after the end of every `bytes`.
    api.FillStringTensor(tensor, pointer_to(starts), count)
    return True


def read(tensor: Handle, count: int) -> tuple[bytes, "memoryview[int]"]:
    """The bytes of all strings end to end, and the offset at which each starts."""
    size = SIZE()
    if status := api.GetStringTensorDataLength.bare(tensor, byref(size)):
        raise error_of(status)
    # C may fill a `bytes` that nothing else has seen yet, which is the cheapest buffer to make.
    characters = bytes(size.value)
    starts = bytes(count * _OFFSET_BYTES)
    length = SIZES[count] if count < len(SIZES) else SIZE(count)
    if status := api.GetStringTensorContent.bare(tensor, characters, ANY_SIZE, starts, length):
        raise error_of(status)
    return characters, memoryview(starts).cast("q")
