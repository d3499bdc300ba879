"""DLPack in and out. numpy does it, with bfloat16 and float8 dressed as unsigned integers."""

import sys

import numpy as np

from managed_ort._native.dlpack import recode
from managed_ort._untyped import Array, Reflected
from managed_ort.metadata.element_types import TensorElementType, element_type_of

_UNSIGNED = 1  # kDLUInt
_EXTRA_TYPES = {kind._dlpack_code: kind for kind in TensorElementType if kind._dlpack_code}
_DISGUISES = dict.fromkeys(_EXTRA_TYPES, _UNSIGNED)


class _Disguise:
    """Stands between a producer and numpy, and remembers the element type that it hid."""

    def __init__(self, producer: Reflected) -> None:
        self._producer = producer
        self.hidden: TensorElementType | None = None

    def __dlpack__(self, **request: Reflected) -> object:
        capsule = self._producer.__dlpack__(**request)
        self.hidden = _EXTRA_TYPES.get(recode(capsule, _DISGUISES))
        return capsule

    def __dlpack_device__(self) -> object:
        return self._producer.__dlpack_device__()


def to_array(producer: object) -> Array:
    """View a producer's host memory."""
    if (torch := sys.modules.get("torch")) and isinstance(producer, torch.Tensor):
        _secure(producer, torch)
    disguise = _Disguise(producer)
    array: Array = np.from_dlpack(disguise)  # type: ignore[arg-type]
    return array.view(disguise.hidden.dtype) if disguise.hidden else array


def _secure(tensor: Reflected, torch: Reflected) -> None:
    """Do for PyTorch what its own `numpy()` does, and its DLPack export does not."""
    if tensor.is_neg():
        raise BufferError("the tensor is a negated view; call resolve_neg() first")
    if tensor.is_cpu:  # from now on `resize_` raises, where it would free the memory
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


def to_capsule(array: Array, request: dict[str, Reflected]) -> object:
    """Export an array. The capsule keeps its memory alive."""
    if code := element_type_of(array.dtype)._dlpack_code:
        capsule = array.view(f"u{array.itemsize}").__dlpack__(**request)
        recode(capsule, {_UNSIGNED: code})
        return capsule
    return array.__dlpack__(**request)
