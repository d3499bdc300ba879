"""From payloads to Python data."""

import itertools

import numpy as np

from managed_ort._native import sequences
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values import packing, strings
from managed_ort.values.payload import (
    NativeValue,
    Payload,
    adopt_tensor,
    copy_of_part,
    element_of,
    length_of,
    summary,
    value_type_of,
)


def require(payload: Payload, *kinds: OnnxValueType) -> NativeValue:
    """The payload, if it is one of these kinds of container."""
    if not isinstance(payload, NativeValue) or payload.value_type not in kinds:
        raise InvalidTypeError(f"expected a {' or '.join(map(str, kinds))}, got {summary(payload)}")
    return payload


def to_numpy(payload: Payload) -> Array:
    if isinstance(payload, np.ndarray):
        return payload.view()  # a new object, so that setting its shape changes nothing of ours
    if payload is None or payload.value_type is not OnnxValueType.TENSOR:
        raise InvalidTypeError(f"{summary(payload)} is not a tensor; read it with to_python()")
    if payload.device:
        raise InvalidTypeError(f"{summary(payload)} is not host memory; copy it with .to('cpu')")
    if payload.element_type is TensorElementType.STRING:
        return strings.to_text(payload)
    return packing.unpack(payload)


def to_bytes(payload: Payload) -> Array:
    if not isinstance(payload, NativeValue) or payload.element_type is not TensorElementType.STRING:
        raise InvalidTypeError(f"expected a string tensor, got {summary(payload)}")
    return strings.to_bytes(payload)


def to_python(payload: Payload) -> UserData:
    if payload is None:
        return None
    if value_type_of(payload) is OnnxValueType.TENSOR:
        return to_numpy(payload)
    container = require(payload, OnnxValueType.SEQUENCE, OnnxValueType.MAP)
    if container.value_type is OnnxValueType.MAP:
        parts = (adopt_tensor(copy_of_part(container, index)) for index in (0, 1))
        return dict(zip(*(to_numpy(part).tolist() for part in parts), strict=True))
    length = length_of(container)
    first = element_of(container, 0) if length else None
    if length > 1 and isinstance(first, np.ndarray):
        return sequences.read_arrays(container.handle, length, first.dtype)
    items = [to_python(first)] if length else []
    if (
        length > 1
        and container.same_keys
        and isinstance(items[0], dict)
        and (keys := tuple(items[0]))
    ):
        rows = sequences.read_map_values(container.handle, length, len(keys)).tolist()
        return list(map(dict, map(zip, itertools.repeat(keys), rows)))
    return items + [to_python(element_of(container, index)) for index in range(1, length)]
