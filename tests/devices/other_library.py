"""A small array library on the stand-in for CUDA. It speaks DLPack as PyTorch and CuPy do."""

import ctypes
import types

import numpy as np

from tests.devices.stand_in import library

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
CUDA = 2  # kDLCUDA


class DLTensor(ctypes.Structure):
    _fields_ = (("data", POINTER), ("device_type", ctypes.c_int), ("device_id", ctypes.c_int))


def tensor_in(capsule):
    is_versioned = "versioned" in repr(capsule)
    name = b"dltensor_versioned" if is_versioned else b"dltensor"
    read = ctypes.PYFUNCTYPE(POINTER, ctypes.py_object, ctypes.c_char_p)
    start = read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return DLTensor.from_address(start + (32 if is_versioned else 0))


def queue_copy(target, source, size, stream):
    """Like a kernel, this is not done until something waits for the stream."""
    library().cudaMemcpyAsync(POINTER(target), POINTER(source), SIZE(size), 0, SIZE(stream))


class Memory:
    def __init__(self, size):
        self.pointer = POINTER()
        library().cudaMalloc(ctypes.byref(self.pointer), SIZE(size))

    def __del__(self):
        library().cudaFree(self.pointer)


class CudaArray:
    """An array whose contents are still on their way to the GPU, on the given stream.

    `view` is applied to it, as a slice or a transposition would be.
    """

    def __init__(self, array, stream, view=lambda whole: whole, *, versioned=True, writable=True):
        memory = Memory(array.nbytes)
        queue_copy(memory.pointer.value, array.ctypes.data, array.nbytes, stream)
        layout = array.__array_interface__ | {"data": (memory.pointer.value, not writable)}
        self._layout = view(np.asarray(types.SimpleNamespace(__array_interface__=layout, m=memory)))
        self.address = self._layout.ctypes.data
        self._stream = stream
        self._versioned = versioned

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream, **request):
        if request and not self._versioned:
            raise TypeError("an unexpected keyword")
        event = POINTER()
        library().cudaEventCreate(ctypes.byref(event))
        library().cudaEventRecord(event, SIZE(self._stream))
        library().cudaStreamWaitEvent(SIZE(stream), event)
        capsule = self._layout.__dlpack__(**request)
        tensor_in(capsule).device_type = CUDA
        return capsule

    def __array__(self, *_, **__):
        raise TypeError("copy it to the host first")

    def get(self):
        array = np.empty(self._layout.shape, self._layout.dtype)
        queue_copy(array.ctypes.data, self.address, array.nbytes, self._stream)
        return array
