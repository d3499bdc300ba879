"""4-bit and 2-bit tensors. numpy gives each element a byte; ONNX packs them, low bits first."""

import math

import numpy as np

from managed_ort._native import memory, tensors
from managed_ort._untyped import Array
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.kinds.payload import NativeTensor


class PackedTensor(NativeTensor):
    """A tensor with two or four elements in each byte."""

    @classmethod
    def of(cls, array: Array, element_type: TensorElementType) -> "PackedTensor":
        # The runtime allocates the memory, so it stays valid for an output that aliases this input.
        tensor = cls(tensors.allocate(array.shape, element_type), element_type, array.shape)
        bits = element_type.bits
        per_byte = 8 // bits
        elements = array.reshape(-1).view(np.uint8)
        packed = tensor._bytes()
        packed[:] = 0
        for place in range(per_byte):  # the first element of every byte, then the second, and so on
            part = elements[place::per_byte]
            packed[: len(part)] |= (part & (2**bits - 1)) << (place * bits)
        return tensor

    def to_numpy(self) -> Array:
        bits = self.element_type.bits
        per_byte = 8 // bits
        packed = self._bytes()
        elements = np.empty(math.prod(self.shape), np.uint8)
        for place in range(per_byte):
            part = elements[place::per_byte]
            part[:] = (packed[: len(part)] >> (place * bits)) & (2**bits - 1)
        return elements.view(self.element_type.dtype).reshape(self.shape)

    def _bytes(self) -> Array:
        """A view of the packed memory."""
        size = self.element_type.bytes_for(math.prod(self.shape))
        _, _, address = tensors.read(self.handle)
        return memory.view(address, (size,), np.dtype(np.uint8), self.handle)
