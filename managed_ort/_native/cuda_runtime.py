"""The few calls of CUDA's own library that the runtime's C API has nothing for."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator

from managed_ort._native import api
from managed_ort._native.functions import CHARS, INT, PTR, SIZE, decode
from managed_ort.errors import OnnxRuntimeError, ProviderUnavailableError

_MAJOR_VERSIONS = (13, 12)
_DEVICE_ALLOCATOR = 0  # OrtDeviceAllocator
_DEFAULT_MEMORY = 0  # OrtMemTypeDefault
DEFAULT_STREAM = 1  # cudaStreamLegacy, which DLPack numbers in the same way


@functools.cache
def _library() -> ctypes.CDLL:
    """The copy that the CUDA provider has loaded."""
    for major in _MAJOR_VERSIONS:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                return ctypes.CDLL(f"cudart64_{major}.dll", winmode=0)
            return ctypes.CDLL(f"libcudart.so.{major}", os.RTLD_NOLOAD)
    raise ProviderUnavailableError("the CUDA runtime library is not loaded")


def _call(function: str, *arguments: object) -> None:
    library = _library()
    if code := getattr(library, function)(*arguments):
        library.cudaGetLastError()  # or the next kernel on this thread would report it again
        library.cudaGetErrorString.restype = CHARS
        raise OnnxRuntimeError(f"{function} failed: {decode(library.cudaGetErrorString(code))}")


def device_count() -> int:
    """The number of GPUs that CUDA can use, which is 0 without the library or a driver."""
    count = INT()
    with contextlib.suppress(OnnxRuntimeError):
        _call("cudaGetDeviceCount", ctypes.byref(count))
    return count.value


@functools.cache
def memory_info(index: int) -> int:
    """The OrtMemoryInfo of a GPU's memory, kept for the life of the process."""
    return api.CreateMemoryInfo("Cuda", _DEVICE_ALLOCATOR, index, _DEFAULT_MEMORY)


@contextlib.contextmanager
def current_device(index: int) -> Iterator[None]:
    """Make a GPU the one that the other functions act on. Other libraries share that setting."""
    before = INT()
    _call("cudaGetDevice", ctypes.byref(before))
    try:
        _call("cudaSetDevice", index)
        yield
    finally:
        _call("cudaSetDevice", before)


def allocate(address: PTR, size: int) -> None:
    _call("cudaMalloc", ctypes.byref(address), SIZE(size))


def free(address: PTR) -> None:
    _call("cudaFree", address)


def wait_for_default_stream() -> None:
    _call("cudaStreamSynchronize", PTR(DEFAULT_STREAM))


def wait_for_device() -> None:
    _call("cudaDeviceSynchronize")
