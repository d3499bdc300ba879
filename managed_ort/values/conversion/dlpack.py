"""Importing and exporting DLPack tensors.

numpy does the work, but refuses bfloat16 and float8. So while numpy handles such a tensor, its
capsule is labelled as holding unsigned integers of the same width.
"""

import sys
import types

import numpy as np

from managed_ort._native import memory
from managed_ort._native.dlpack import HOST, is_versioned, recode, set_device
from managed_ort._untyped import Array, Reflected
from managed_ort.metadata.element_types import TensorElementType, element_type_of

_UNSIGNED = 1  # kDLUInt
# The DLDataTypeCode of each type that numpy refuses.
_CODES = {
    TensorElementType.BFLOAT16: 4,
    TensorElementType.FLOAT8E4M3FN: 10,
    TensorElementType.FLOAT8E4M3FNUZ: 11,
    TensorElementType.FLOAT8E5M2: 12,
    TensorElementType.FLOAT8E5M2FNUZ: 13,
    TensorElementType.FLOAT8E8M0: 14,
}
_TYPES = {code: element_type for element_type, code in _CODES.items()}
_TO_UNSIGNED = dict.fromkeys(_TYPES, _UNSIGNED)


class _Relabelled:
    """A producer whose bfloat16 and float8 tensors are labelled as unsigned integers.

    Given a `cuda_stream`, it also labels the producer's CUDA memory as host memory.
    """

    def __init__(self, producer: Reflected, cuda_stream: int | None) -> None:
        self._producer = producer
        self._cuda_stream = cuda_stream
        self.is_old_cuda_capsule = False
        self.true_type: TensorElementType | None = None  # set if the label was changed

    def __dlpack__(self, **request: Reflected) -> object:
        if self._cuda_stream is None:
            capsule = self._producer.__dlpack__(**request)
        else:
            capsule = self._producer.__dlpack__(**request, stream=self._cuda_stream)
            set_device(capsule, HOST)
            self.is_old_cuda_capsule = not is_versioned(capsule)
        self.true_type = _TYPES.get(recode(capsule, _TO_UNSIGNED))
        return capsule

    def __dlpack_device__(self) -> object:
        return self._producer.__dlpack_device__()


def to_array(producer: object, cuda_stream: int | None = None) -> Array:
    """View a producer's host memory. `cuda_tensors.py` explains the view of CUDA memory."""
    torch = sys.modules.get("torch")
    if torch and isinstance(producer, torch.Tensor):
        _make_safe_to_share(producer, torch)
    relabelled = _Relabelled(producer, cuda_stream)
    array: Array = np.from_dlpack(relabelled)  # type: ignore[arg-type]
    if relabelled.is_old_cuda_capsule:
        # Before DLPack 1.0 a capsule could not say whether it may be written to, and numpy assumes
        # that it may not. That would rule out older PyTorch tensors as `out` buffers.
        layout = array.__array_interface__ | {"data": (memory.address_of(array), False)}
        array = np.asarray(types.SimpleNamespace(__array_interface__=layout, owner=array.base))
    return array.view(relabelled.true_type.dtype) if relabelled.true_type else array


def _make_safe_to_share(tensor: Reflected, torch: Reflected) -> None:
    """Take the two precautions that PyTorch takes in `numpy()`, but not in its DLPack export."""
    if tensor.is_neg():  # its memory holds the values with the opposite sign
        raise BufferError("the tensor is a negated view; call resolve_neg() first")
    if tensor.is_cpu:
        # `resize_` would free the memory that we view. Calling `numpy()` on any tensor over the
        # same storage makes PyTorch refuse to resize it.
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


def to_capsule(array: Array, request: dict[str, Reflected]) -> object:
    """Export an array. The capsule keeps its memory alive."""
    if code := _CODES.get(element_type_of(array.dtype)):
        capsule = array.view(f"u{array.itemsize}").__dlpack__(**request)
        recode(capsule, {_UNSIGNED: code})
        return capsule
    return array.__dlpack__(**request)
