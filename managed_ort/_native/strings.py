"""String tensors, moved as one buffer instead of one call per string."""

import ctypes

import numpy as np

from managed_ort._native.api import api
from managed_ort._native.handles import Handle
from managed_ort._native.memory import Array, address_of


def fill_joined(tensor: Handle, joined: bytes, count: int) -> bool:
    """Fill a tensor from its strings joined by NUL. False if a string has a NUL of its own."""
    characters = np.frombuffer(joined, np.uint8)
    separators = np.flatnonzero(characters == 0)
    if len(separators) != count - 1:
        return False
    starts = np.full(count, address_of(characters), np.intp)
    starts[1:] += separators + 1
    api.FillStringTensor(tensor, address_of(starts), count)  # bytes objects end in NUL too
    return True


def fill_each(tensor: Handle, strings: list[bytes]) -> None:
    """Fill a tensor with strings that may hold NUL, where FillStringTensor would stop."""
    for index, string in enumerate(strings):
        buffer = api.GetResizedStringTensorElementBuffer(tensor, index, len(string))
        ctypes.memmove(buffer, string, len(string))


def read(tensor: Handle, count: int) -> tuple[Array, Array]:
    """The bytes of all strings end to end, and where each string starts."""
    characters = np.empty(api.GetStringTensorDataLength(tensor), np.uint8)
    starts = np.empty(count, np.intp)
    api.GetStringTensorContent(
        tensor, address_of(characters), len(characters), address_of(starts), count
    )
    return characters, starts
