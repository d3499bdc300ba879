"""Converting a user's data to the payload that a model declares. Every way to run uses this."""

from collections.abc import Mapping, Sequence

import numpy as np

from managed_ort._untyped import UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, OnnxRuntimeError, about
from managed_ort.metadata.element_types import TensorElementType, is_viewable
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.base import held_by
from managed_ort.values.conversion import cuda_tensors, lists
from managed_ort.values.conversion.arrays import as_array, obstacle_to_sharing, require_type
from managed_ort.values.kinds.containers import MapValue, SequenceValue
from managed_ort.values.kinds.device_memory import DeviceTensor
from managed_ort.values.kinds.packed import PackedTensor
from managed_ort.values.kinds.payload import (
    NativeTensor,
    NativeValue,
    Payload,
    Tensor,
    element_type_in,
    summary,
)
from managed_ort.values.kinds.sparse import SparseValue
from managed_ort.values.kinds.strings import StringTensor


def convert(data: UserData, node: NodeMetadata) -> Payload:
    """`data` as the value that `node` declares, sharing its memory where it can."""
    data = held_by(data)
    kind = node.value_type
    contained = node.contained
    if kind is OnnxValueType.OPTIONAL and contained:
        return None if data is None else convert(data, contained)
    if kind is OnnxValueType.TENSOR and (gpu := cuda_tensors.gpu_of(data)):
        data = cuda_tensors.to_tensor(data, gpu, in_place=False)
    if isinstance(data, NativeValue):
        # The runtime checks the types inside containers.
        if data.value_type is not kind or data.element_type is not node.element_type:
            raise _mismatch(node, summary(data))
        return data
    if kind is OnnxValueType.TENSOR and node.element_type and data is not None:
        return to_tensor(data, node.element_type)
    if kind is OnnxValueType.SPARSE_TENSOR and node.element_type:
        return SparseValue.of(data, node.element_type)
    if kind is OnnxValueType.SEQUENCE and contained and _is_list(data):
        members = [_member(item, contained, index) for index, item in enumerate(data)]
        return SequenceValue.of(members, contained.element_type)
    if kind is OnnxValueType.MAP and contained and isinstance(data, Mapping):
        assert node.key_type
        assert contained.element_type
        return to_map(data, node.key_type, contained.element_type)
    require_supported(node)
    raise _mismatch(node, "None" if data is None else f"a {type(data).__name__}")


def to_tensor(data: object, element_type: TensorElementType) -> Tensor:
    """`data` as a dense tensor. An array is copied only if the runtime cannot read it in place."""
    if element_type is TensorElementType.STRING:
        return StringTensor.of(data)
    array = as_array(data)
    if array is None:
        if hasattr(data, "toarray"):
            raise InvalidTypeError("expected a dense tensor, got a sparse one. Pass its toarray()")
        array = lists.to_array(data, element_type)
    require_type(array, element_type, data)
    if not is_viewable(element_type):
        return PackedTensor.of(array, element_type)
    return np.array(array, element_type.dtype, order="C") if obstacle_to_sharing(array) else array


def to_map(
    data: Mapping[UserData, UserData], keys: TensorElementType, values: TensorElementType
) -> Payload:
    """A copy of a mapping, whose keys and values take these types."""
    encoded = {key.encode(errors="surrogatepass") if isinstance(key, str) else key for key in data}
    if len(encoded) < len(data):
        raise InvalidArgumentError("the map has the same key as a str and as bytes")
    key_tensor = _part_of_map("keys", list(data), keys)
    value_tensor = _part_of_map("values", list(data.values()), values)
    return MapValue.of(key_tensor, value_tensor)


def to_target(data: object, node: NodeMetadata) -> Tensor:
    """`data` as a buffer that the runtime can fill with the output that `node` declares."""
    if node.value_type is not OnnxValueType.TENSOR or not (
        node.element_type and is_viewable(node.element_type)
    ):
        raise InvalidTypeError(f"only numeric tensors can be filled, and this is {node.type_name}")
    held = held_by(data)
    if gpu := cuda_tensors.gpu_of(held):
        held = cuda_tensors.to_tensor(held, gpu, in_place=True)
    target = held if isinstance(held, NativeTensor) else as_array(held, in_place=True)
    if target is None:
        raise InvalidTypeError(f"expected an array or a tensor, got a {type(data).__name__}")
    if element_type_in(target) is not node.element_type:
        raise _mismatch(node, summary(target))
    if isinstance(target, DeviceTensor) and not target.is_writable:
        raise InvalidArgumentError("the runtime cannot write this tensor in place: it is read-only")
    if not isinstance(target, np.ndarray):
        return target
    obstacle = obstacle_to_sharing(target) if target.flags.writeable else "it is read-only"
    if obstacle:
        raise InvalidArgumentError(f"the runtime cannot write this array in place: {obstacle}")
    return target.view()  # a new object, in case the caller later sets the array's shape


def require_supported(node: NodeMetadata) -> None:
    """Refuse the kinds of value that a model can declare, but the C API cannot pass."""
    inner = node.contained
    packed = inner and inner.element_type and 0 < inner.element_type.bits < 8
    if (
        node.value_type in (OnnxValueType.OPAQUE, OnnxValueType.UNKNOWN)
        or (inner and inner.value_type is OnnxValueType.SPARSE_TENSOR)
        or node.element_type is TensorElementType.UNDEFINED
        or (packed and node.value_type is OnnxValueType.SEQUENCE)  # GetValue overruns its buffer
    ):
        raise InvalidTypeError(f"values of type {node.type_name} cannot be passed in or out")
    if inner:
        require_supported(inner)


def _is_list(data: object) -> bool:
    return isinstance(data, Sequence) and not isinstance(data, str | bytes)


def _part_of_map(part: str, items: list[object], element_type: TensorElementType) -> Tensor:
    try:
        return to_tensor(items, element_type)
    except OnnxRuntimeError as error:
        raise about(f"the map's {part}", error) from None


def _member(data: object, node: NodeMetadata, index: int) -> Payload:
    try:
        return convert(data, node)
    except OnnxRuntimeError as error:
        raise about(f"element {index}", error) from None


def _mismatch(node: NodeMetadata, got: str) -> InvalidTypeError:
    return InvalidTypeError(f"expected {node.type_name}, got {got}")
