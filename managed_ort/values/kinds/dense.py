"""The payload for a native tensor in host memory, by its element type."""

from managed_ort._native import memory, tensors
from managed_ort._native.handles import Handle
from managed_ort.metadata.element_types import TensorElementType, is_viewable
from managed_ort.values.kinds.packed import PackedTensor
from managed_ort.values.kinds.payload import Tensor
from managed_ort.values.kinds.strings import StringTensor


def adopt_tensor(handle: Handle) -> Tensor:
    """Make the payload that takes over a native tensor."""
    code, shape, address = tensors.read(handle)
    element_type = TensorElementType(code)
    if is_viewable(element_type):
        return memory.view(address, shape, element_type.dtype, handle)
    if element_type.bits:
        return PackedTensor(handle, element_type, shape)
    return StringTensor(handle, element_type, shape)
