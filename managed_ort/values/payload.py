"""What a value's owner holds.

A numeric host tensor is a contiguous numpy array, whose base keeps any native memory alive.
Everything else is a `NativeValue`.
"""

import numpy as np

from managed_ort._native import api, memory, tensors
from managed_ort._native.handles import Handle
from managed_ort._native.memory import Shape
from managed_ort._native.pointers import allocator
from managed_ort._untyped import Array
from managed_ort.environment.devices import Device
from managed_ort.metadata.element_types import TensorElementType, element_type_of
from managed_ort.metadata.node import OnnxValueType


class NativeValue:
    """A value with no numpy layout: strings, packed numbers, a container, or device memory."""

    def __init__(
        self,
        handle: Handle,
        value_type: OnnxValueType = OnnxValueType.TENSOR,
        element_type: TensorElementType | None = None,
        shape: Shape | None = None,
        device: Device | None = None,
    ) -> None:
        self.handle, self.value_type = handle, value_type
        self.element_type, self.shape = element_type, shape
        self.device = device  # None is the host
        self.same_keys = False  # any maps in this sequence are known to have the same keys
        self.lent_elements: dict[int, Payload] = {}


Payload = Array | NativeValue | None  # None is an empty optional


def adopt(handle: Handle) -> Payload:
    """The payload for a host value of any kind."""
    if not api.HasValue(handle):  # GetValueType crashes on an empty optional
        return None
    value_type = OnnxValueType(api.GetValueType(handle))
    return (
        adopt_tensor(handle)
        if value_type is OnnxValueType.TENSOR
        else NativeValue(handle, value_type)
    )


def adopt_tensor(handle: Handle, *, writable: bool = True) -> Array | NativeValue:
    code, shape, address = tensors.read(handle)
    element_type = TensorElementType(code)
    if element_type._viewable:
        return memory.view(address, shape, element_type.dtype, handle, writable=writable)
    return NativeValue(handle, element_type=element_type, shape=shape)


def handle_of(payload: Array | NativeValue) -> Handle:
    if isinstance(payload, NativeValue):
        return payload.handle
    return tensors.wrap(payload, element_type_of(payload.dtype))


def copy_of_part(container: NativeValue, index: int) -> Handle:
    """A copy of a sequence's element, or of a map's keys (0) or values (1)."""
    part: Handle = api.GetValue(container.handle, index, allocator())
    return part


def element_of(sequence: NativeValue, index: int) -> Payload:
    return adopt(copy_of_part(sequence, index))


def length_of(sequence: NativeValue) -> int:
    return int(api.GetValueCount(sequence.handle))


def value_type_of(payload: Payload) -> OnnxValueType:
    if isinstance(payload, np.ndarray):
        return OnnxValueType.TENSOR
    return OnnxValueType.OPTIONAL if payload is None else payload.value_type


def element_type_in(payload: Payload) -> TensorElementType | None:
    if isinstance(payload, np.ndarray):
        return element_type_of(payload.dtype)
    return None if payload is None else payload.element_type


def device_of(payload: Payload) -> Device | None:
    return payload.device if isinstance(payload, NativeValue) else None


def summary(payload: Payload) -> str:
    """What a payload is, for messages: `float32[2, 3]`, `map`."""
    if payload is None:
        return "empty optional"
    if payload.shape is None:
        return str(value_type_of(payload))
    place = f" on {device}" if (device := device_of(payload)) else ""
    return f"{element_type_in(payload)}{list(payload.shape)}{place}"
