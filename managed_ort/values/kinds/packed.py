"""4-bit and 2-bit tensors. numpy gives each element a byte; ONNX packs them, low bits first."""

import math

import numpy as np

from managed_ort._native import memory, tensors
from managed_ort._untyped import Array
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.kinds.payload import NativeTensor


class PackedTensor(NativeTensor):
    @classmethod
    def of(cls, array: Array, element_type: TensorElementType) -> "PackedTensor":
        # The runtime allocates, so that an output which aliases this input keeps the memory.
        tensor = cls(tensors.allocate(array.shape, element_type), element_type, array.shape)
        bits, packed = element_type.bits, tensor._bytes()
        elements = array.reshape(-1).view(np.uint8)
        packed[:] = 0
        for lane in range(8 // bits):
            part = elements[lane :: 8 // bits]
            packed[: len(part)] |= (part & (2**bits - 1)) << (lane * bits)
        return tensor

    def to_numpy(self) -> Array:
        bits, packed = self.element_type.bits, self._bytes()
        elements = np.empty(math.prod(self.shape), np.uint8)
        for lane in range(8 // bits):
            part = elements[lane :: 8 // bits]
            part[:] = (packed[: len(part)] >> (lane * bits)) & (2**bits - 1)
        return elements.view(self.element_type.dtype).reshape(self.shape)

    def _bytes(self) -> Array:
        size = self.element_type.bytes_for(math.prod(self.shape))
        return memory.view(tensors.read(self.handle)[2], (size,), np.dtype(np.uint8), self.handle)
