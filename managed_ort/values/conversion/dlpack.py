"""Importing and exporting DLPack tensors.

numpy does the work, but refuses bfloat16 and float8. So while numpy handles such a tensor, its
capsule is labelled as holding unsigned integers of the same width.
"""

import sys

import numpy as np

from managed_ort._native.dlpack import recode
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
    """A producer whose bfloat16 and float8 tensors are labelled as unsigned integers."""

    def __init__(self, producer: Reflected) -> None:
        self._producer = producer
        self.true_type: TensorElementType | None = None  # set if the label was changed

    def __dlpack__(self, **request: Reflected) -> object:
        capsule = self._producer.__dlpack__(**request)
        self.true_type = _TYPES.get(recode(capsule, _TO_UNSIGNED))
        return capsule

    def __dlpack_device__(self) -> object:
        return self._producer.__dlpack_device__()


def to_array(producer: object) -> Array:
    """View a producer's host memory."""
    torch = sys.modules.get("torch")
    if torch and isinstance(producer, torch.Tensor):
        _make_safe_to_share(producer, torch)
    relabelled = _Relabelled(producer)
    array: Array = np.from_dlpack(relabelled)  # type: ignore[arg-type]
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
