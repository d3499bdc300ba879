"""String tensors, moved in bulk instead of one call for each string."""

import ctypes

import numpy as np

from managed_ort._native import api
from managed_ort._native.functions import CHARS
from managed_ort._native.handles import Handle
from managed_ort._native.memory import address_of, pointer_to
from managed_ort._untyped import Array


def fill(tensor: Handle, strings: list[bytes]) -> None:
    pointers = (CHARS * len(strings))()
    pointers[:] = strings  # type: ignore[assignment]
    api.FillStringTensor(tensor, pointers, len(strings))
    for index, string in enumerate(strings):
        if 0 in string:  # where FillStringTensor stopped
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
    api.FillStringTensor(tensor, pointer_to(starts), count)  # bytes end in NUL too
    return True


def read(tensor: Handle, count: int) -> tuple[Array, Array]:
    """The bytes of all strings end to end, and the `count + 1` offsets that bound them."""
    size = api.GetStringTensorDataLength(tensor)
    characters, bounds = np.empty(size, np.uint8), np.empty(count + 1, np.intp)
    api.GetStringTensorContent(tensor, pointer_to(characters), size, pointer_to(bounds), count)
    bounds[count] = size
    return characters, bounds
