"""What a value's owner holds.

A numeric host tensor is a numpy array, whose base keeps any native memory alive. It is contiguous,
unless it is one request's part of a batch. An empty optional is None. Every other kind of value has
a subclass of `NativeValue`.
"""

from typing import ClassVar, TypeVar

import numpy as np

from managed_ort._cached import cached_property
from managed_ort._native import api, tensors
from managed_ort._native.handles import Handle, Kind
from managed_ort._native.memory import Shape
from managed_ort._untyped import Array, UserData
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType, element_type_of
from managed_ort.metadata.node import OnnxValueType


class NativeValue:
    """A value that numpy cannot view."""

    value_type: ClassVar[OnnxValueType]
    handle: Handle
    element_type: TensorElementType | None = None
    shape: Shape | None = None
    device: Device | None = None  # None is the host

    def to_numpy(self) -> Array:
        raise _not_a_tensor(self)

    def to_python(self) -> UserData:
        return self.to_numpy()


class NativeTensor(NativeValue):
    """Strings, packed numbers, or a device's memory."""

    value_type = OnnxValueType.TENSOR
    element_type: TensorElementType
    shape: Shape

    def __init__(self, handle: Handle, element_type: TensorElementType, shape: Shape) -> None:
        self.handle, self.element_type, self.shape = handle, element_type, shape

    @cached_property
    def unpacked(self) -> Array:
        """The array of `to_numpy`, kept so that indexing in a loop does not copy every time."""
        return self.to_numpy()


Present = Array | NativeValue
Payload = Present | None
Tensor = Array | NativeTensor
V = TypeVar("V", bound=NativeValue)


def handle_of(payload: Present, kind: Kind = api.VALUE) -> Handle:
    """A payload as the C API takes it. A contiguous array gets a tensor over its memory."""
    if isinstance(payload, NativeValue):
        return payload.handle
    return tensors.wrap(np.asarray(payload, order="C"), element_type_of(payload.dtype), kind)


def to_numpy(payload: Payload) -> Array:
    if isinstance(payload, np.ndarray):
        return payload.view()  # a new object, so that setting its shape changes nothing of ours
    if payload is None:
        raise _not_a_tensor(payload)
    return payload.to_numpy()


def to_python(payload: Payload) -> UserData:
    if isinstance(payload, np.ndarray):
        return payload.view()
    return None if payload is None else payload.to_python()


def require(payload: Payload, *kinds: type[V]) -> V:
    """The payload, if it is one of these kinds of container."""
    if not isinstance(payload, kinds):
        wanted = " or ".join(str(kind.value_type) for kind in kinds)
        raise InvalidTypeError(f"expected a {wanted}, got {summary(payload)}")
    return payload


def value_type_of(payload: Payload) -> OnnxValueType:
    if isinstance(payload, np.ndarray):
        return OnnxValueType.TENSOR
    return OnnxValueType.OPTIONAL if payload is None else payload.value_type


def element_type_in(payload: Payload) -> TensorElementType | None:
    if isinstance(payload, np.ndarray):
        return element_type_of(payload.dtype)
    return None if payload is None else payload.element_type


def shape_of(payload: Payload) -> Shape | None:
    return None if payload is None else payload.shape


def device_of(payload: object) -> Device | None:
    return payload.device if isinstance(payload, NativeValue) else None


def summary(payload: Payload) -> str:
    """What a payload is, for messages: `float32[2, 3]`, `map`."""
    if payload is None:
        return "empty optional"
    if payload.shape is None:
        return str(value_type_of(payload))
    place = f" on {device}" if (device := device_of(payload)) else ""
    sparse = "sparse " * (value_type_of(payload) is OnnxValueType.SPARSE_TENSOR)
    return f"{sparse}{element_type_in(payload)}{list(payload.shape)}{place}"


def _not_a_tensor(payload: Payload) -> InvalidTypeError:
    return InvalidTypeError(f"{summary(payload)} is not a tensor; read it with to_python()")
