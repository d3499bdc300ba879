"""The payload, which is what a value's owner holds, and the functions that work on any payload.

- A numeric host tensor is a numpy array, whose base keeps any native memory alive. It is
  contiguous, unless it is one request's part of a batch.
- An empty optional is None.
- Every other kind of value is an instance of a subclass of `NativeValue`.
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
    """The payload of a value that numpy cannot view. It holds the native value's handle."""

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
    """A dense tensor of strings or of packed numbers, or one in a device's memory."""

    value_type = OnnxValueType.TENSOR
    element_type: TensorElementType
    shape: Shape

    def __init__(self, handle: Handle, element_type: TensorElementType, shape: Shape) -> None:
        self.handle = handle
        self.element_type = element_type
        self.shape = shape

    @cached_property
    def unpacked(self) -> Array:
        """The array of `to_numpy`, kept so that indexing in a loop does not copy every time."""
        return self.to_numpy()


Present = Array | NativeValue  # any payload but that of an empty optional
Payload = Present | None
Tensor = Array | NativeTensor  # the payload of a dense tensor
V = TypeVar("V", bound=NativeValue)


def handle_of(payload: Present, kind: Kind = api.VALUE) -> Handle:
    """The native value to pass to the C API. For an array, it is made here.

    It shares the memory of a contiguous array, and holds a copy of any other.
    """
    if isinstance(payload, NativeValue):
        return payload.handle
    return tensors.wrap(np.asarray(payload, order="C"), element_type_of(payload.dtype), kind)


def to_numpy(payload: Payload) -> Array:
    if isinstance(payload, np.ndarray):
        return payload.view()  # a new object, so that a user who sets its shape leaves ours alone
    if payload is None:
        raise _not_a_tensor(payload)
    return payload.to_numpy()


def to_python(payload: Payload) -> UserData:
    if isinstance(payload, np.ndarray):
        return payload.view()
    return None if payload is None else payload.to_python()


def require(payload: Payload, *kinds: type[V]) -> V:
    """Return the payload if it is of one of these kinds, and otherwise raise."""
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
    """The device whose memory holds a payload, or None for host memory."""
    return payload.device if isinstance(payload, NativeValue) else None


def summary(payload: Payload) -> str:
    """What a payload is, for messages: `float32[2, 3]`, `map`."""
    if payload is None:
        return "empty optional"
    if payload.shape is None:
        return str(value_type_of(payload))
    text = f"{element_type_in(payload)}{list(payload.shape)}"
    if value_type_of(payload) is OnnxValueType.SPARSE_TENSOR:
        text = f"sparse {text}"
    device = device_of(payload)
    return f"{text} on {device}" if device else text


def _not_a_tensor(payload: Payload) -> InvalidTypeError:
    return InvalidTypeError(f"{summary(payload)} is not a tensor; read it with to_python()")
