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
    count = len(strings)
    pointers = (CHARS * count)()
    pointers[:] = strings  # type: ignore[assignment]
    if status := api.FillStringTensor.bare(tensor, pointers, SIZE(count)):
        raise error_of(status)
    for index, string in enumerate(strings):
        if 0 in string:  # where FillStringTensor stopped
            buffer = api.GetResizedStringTensorElementBuffer(tensor, index, len(string))
            ctypes.memmove(buffer, string, len(string))


def fill_short(tensor: Handle, texts: list[str], most_bytes: int) -> bool:
    """The cheapest `fill`, for a few strings. False if they are long, or one has a NUL."""
    count = len(texts)
    pointers = (CHARS * count)()
    while count:
        count -= 1
        pointers[count] = string = str.encode(texts[count])
        most_bytes -= len(string)
        if most_bytes < 0 or 0 in string:
            return False
    if status := api.FillStringTensor.bare(tensor, pointers, SIZES[len(texts)]):
        raise error_of(status)
    return True


def fill_joined(tensor: Handle, joined: bytes, count: int) -> bool:
    """Fill a tensor from its strings joined by NUL. False if a string has a NUL of its own."""
    characters = np.frombuffer(joined, np.uint8)
    separators = np.flatnonzero(characters == 0)
    if len(separators) != count - 1:
        return False
    starts = np.full(count, address_of(characters), np.intp)
    starts[1:] += separators + 1
    api.FillStringTensor(tensor, pointer_to(starts), count)  # bytes end in NUL too
    return True


def read(tensor: Handle, count: int) -> tuple[bytes, "memoryview[int]"]:
    """The bytes of all strings end to end, and the offset at which each starts."""
    size = SIZE()
    status = api.GetStringTensorDataLength.bare(tensor, byref(size))
    # C may fill a `bytes` that nothing else has seen yet, which is the cheapest buffer to make.
    characters, starts = bytes(size.value), bytes(count * _OFFSET_BYTES)
    length = SIZES[count] if count < len(SIZES) else SIZE(count)
    read_into = api.GetStringTensorContent.bare
    if status := status or read_into(tensor, characters, ANY_SIZE, starts, length):
        raise error_of(status)
    return characters, memoryview(starts).cast("q")
