"""Between addresses and numpy arrays."""

import ctypes
import sys

import numpy as np

from managed_ort._untyped import Array, DType

Shape = tuple[int, ...]
SMALL_BYTES = 64 * 1024  # copying this much costs less than a handle and a view

# An ndarray's data pointer follows its object header, which is what numpy's PyArray_DATA
# macro compiles to. Reading it there is eight times faster than `array.ctypes.data`.
_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_void_p.from_address
# All memory as one buffer. It starts at 1, since numpy ignores a buffer at NULL.
_ADDRESS_SPACE = memoryview((ctypes.c_char * sys.maxsize).from_address(1))


class _Memory:
    """The base of a view: it tells numpy where the memory is, and keeps it alive."""

    __slots__ = ("__array_interface__", "_keeps")

    def __init__(self, interface: dict[str, object], keeps: object) -> None:
        self.__array_interface__ = interface
        self._keeps = keeps


def pointer_to(array: Array) -> ctypes.c_void_p:
    """An array's data pointer, valid as long as the array is."""
    return _pointer_at(id(array) + _DATA_OFFSET)


def address_of(array: Array) -> int:
    return pointer_to(array).value or 0


def view(
    address: int, shape: Shape, dtype: DType, keeps: object, *, writable: bool = True
) -> Array:
    """View native memory. The array, and every array made from it, keeps `keeps` alive."""
    if not address:  # an empty tensor has no memory
        return np.empty(shape, dtype)
    # The interface cannot name ml_dtypes' types, and an opaque `V` type crashes numpy 2.1.
    named = dtype.isbuiltin == 1
    typestr = dtype.str if named else f"=u{dtype.itemsize}"
    interface = {"version": 3, "data": (address, not writable), "shape": shape, "typestr": typestr}
    array = np.asarray(_Memory(interface, keeps))
    return array if named else array.view(dtype)


def window(address: int, shape: Shape, dtype: DType) -> Array:
    """An array over native memory that keeps nothing alive: copy through it, and drop it."""
    return np.ndarray(shape, dtype, _ADDRESS_SPACE, address and address - 1)


def trim_heap() -> None:
    """Give freed pages back to the system, which glibc does not do by itself."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
