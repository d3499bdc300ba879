"""4-bit and 2-bit tensors. numpy gives each element a byte; ONNX packs them, low bits first."""

import math

import numpy as np

from managed_ort._native import memory, tensors
from managed_ort._untyped import Array
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.payload import NativeValue


def pack(array: Array, element_type: TensorElementType) -> NativeValue:
    # The runtime allocates, so that an output which aliases this input keeps the memory.
    tensor = NativeValue(
        tensors.allocate(array.shape, element_type), element_type=element_type, shape=array.shape
    )
    bits, packed = element_type.bits, _packed_bytes(tensor)
    elements = array.reshape(-1).view(np.uint8)
    packed[:] = 0
    for lane in range(8 // bits):
        part = elements[lane :: 8 // bits]
        packed[: len(part)] |= (part & (2**bits - 1)) << (lane * bits)
    return tensor


def unpack(tensor: NativeValue) -> Array:
    assert tensor.element_type
    assert tensor.shape is not None
    bits, packed = tensor.element_type.bits, _packed_bytes(tensor)
    elements = np.empty(math.prod(tensor.shape), np.uint8)
    for lane in range(8 // bits):
        part = elements[lane :: 8 // bits]
        part[:] = (packed[: len(part)] >> (lane * bits)) & (2**bits - 1)
    return elements.view(tensor.element_type.dtype).reshape(tensor.shape)


def _packed_bytes(tensor: NativeValue) -> Array:
    code, shape, address = tensors.read(tensor.handle)
    size = (math.prod(shape) * TensorElementType(code).bits + 7) // 8
    return memory.view(address, (size,), np.dtype(np.uint8), tensor.handle)
