"""Between addresses and numpy arrays, and giving memory back to the system."""

import ctypes
import mmap
import sys
from collections.abc import Sequence

import numpy as np

from managed_ort._untyped import Array, CData, DType

Shape = tuple[int, ...]
MOST_BYTES = 2**56  # the size of the largest tensor that can be viewed
# Some C functions take a buffer's size only to check it. Where the buffer is known to be large
# enough, passing this saves converting its true size.
ANY_SIZE = ctypes.c_size_t.from_param(sys.maxsize)

# An ndarray's object header is followed by its data pointer, its rank and a pointer to its
# dimensions, which is what numpy's PyArray_DATA and PyArray_DIMS macros compile to. Reading them
# there is eight times faster than `array.ctypes`.
DATA_OFFSET = object.__basicsize__
DIMENSIONS_OFFSET = DATA_OFFSET + 2 * ctypes.sizeof(ctypes.c_void_p)
pointer_at = ctypes.c_void_p.from_address
NOWHERE = 256  # an empty tensor may have no memory, but numpy ignores a buffer at NULL


class Block(ctypes.Array[ctypes.c_ubyte]):
    """The base of a view: a buffer at an address, which keeps the memory's owner alive.

    ctypes needs a class for each length of array, and classes are slow to make. So this one class
    claims to be longer than any tensor, and the numpy array over it has the true size.
    """

    __slots__ = ("keeps",)
    keeps: object
    _type_ = ctypes.c_ubyte
    _length_ = MOST_BYTES
    # Reading it directly could run past the real memory.
    __getitem__ = __setitem__ = __iter__ = None  # type: ignore[assignment]


def pointer_to(array: Array) -> ctypes.c_void_p:
    """An array's data pointer, valid as long as the array is."""
    return pointer_at(id(array) + DATA_OFFSET)


def address_of(array: Array) -> int:
    return pointer_at(id(array) + DATA_OFFSET).value or 0


def view(address: int | None, shape: Sequence[int], dtype: DType, keeps: object) -> Array:
    """View native memory. The array, and every array made from it, keeps `keeps` alive."""
    block = Block.from_address(address or NOWHERE)
    block.keeps = keeps
    return np.ndarray(shape, dtype, block)  # type: ignore[arg-type]


def characters(array: Array) -> CData:
    """A contiguous array's memory as a ctypes buffer. Assigning bytes to its `raw` overwrites it.

    The buffer does not keep the array alive, so the caller must.
    """
    return (ctypes.c_char * array.nbytes).from_address(address_of(array))


def read_only(array: Array) -> Array:
    """A view that, unlike one that is only flagged as read-only, cannot be made writable again."""
    data = array.reshape(-1).view(np.uint8).data.toreadonly()
    return np.frombuffer(data, array.dtype).reshape(array.shape)


def discard_pages(address: int, size: int) -> None:
    """Give the whole pages in a range of memory back to the system. Their contents are lost."""
    start = address + -address % mmap.PAGESIZE
    length = (address + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    pages = ctypes.c_void_p(start), ctypes.c_size_t(max(length, 0))
    if sys.platform == "win32":
        # The first call discards the contents. The second, on pages that are not locked, takes them
        # out of the working set. DiscardVirtualMemory would do both, but Wine 8 lacks it.
        _KERNEL.VirtualAlloc(*pages, _MEM_RESET, _PAGE_READWRITE)
        _KERNEL.VirtualUnlock(*pages)
    else:
        advice = mmap.MADV_DONTNEED if sys.platform == "linux" else mmap.MADV_FREE
        _C_LIBRARY.madvise(*pages, advice)


def trim_heap() -> None:
    """Give freed pages back to the system, which glibc does not do by itself."""
    if sys.platform == "linux" and (trim := getattr(_C_LIBRARY, "malloc_trim", None)):
        trim(0)


if sys.platform == "win32":
    _KERNEL = ctypes.WinDLL("kernel32")
    _MEM_RESET = 0x80000
    _PAGE_READWRITE = 4
else:
    _C_LIBRARY = ctypes.CDLL(None)
