"""Payloads for `OrtValue`'s class methods. No model declares their type, so the data decides it."""

import math
import numbers
from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from managed_ort._native import memory, tensors
from managed_ort._native.memory import Shape
from managed_ort._untyped import Array, UserData
from managed_ort.environment import fields
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import (
    TensorElementType,
    element_type_named,
    is_viewable,
    shareable_type,
)
from managed_ort.values.conversion import arrays, user_data
from managed_ort.values.kinds.payload import Payload, Tensor

_MOST_DIMENSIONS = 64  # numpy's limit
_MOST_ELEMENTS = memory.MOST_BYTES // 32  # which fits elements of any type


def shared(data: object) -> Array:
    """A tensor over an array's own memory."""
    if type(data) is ndarray and data.flags.carray:  # contiguous, aligned and writable
        element_type = shareable_type(data.dtype)
        if element_type:
            return tensors.share(data, element_type)
    # A numpy scalar has no memory to share, and cannot change, so a copy of it is as good.
    array = _require_array(data, in_place=not isinstance(data, np.generic))
    element_type = element_type_named(array.dtype)
    if obstacle := arrays.obstacle_to_sharing(array):
        raise InvalidArgumentError(f"the array cannot be shared: {obstacle}. Pass copy=True")
    tensor = tensors.share(array, element_type)
    return tensor if array.flags.writeable else memory.read_only(tensor)


def copied(data: object) -> Tensor:
    """A tensor with a copy of an array's elements."""
    array = _require_array(data, in_place=False)
    element_type = element_type_named(array.dtype)
    if not is_viewable(element_type):
        return user_data.to_tensor(array, element_type)  # which copies strings and packed types
    return shared(np.array(array, element_type.dtype, order="C"))


def checked_shape(shape: object) -> Shape:
    """A user's size or sizes as a shape that a tensor can have."""
    if isinstance(shape, ndarray):
        shape = shape.tolist()
    sizes = fields.checked("shape", fields.tuple_of(fields.integer(0, memory.MOST_BYTES)), shape)
    # numpy refuses huge dimensions even beside an empty one, so a size of 0 counts as 1 here.
    if len(sizes) > _MOST_DIMENSIONS or math.prod(size or 1 for size in sizes) > _MOST_ELEMENTS:
        raise InvalidArgumentError(f"shape: {sizes} is too large for a tensor")
    return sizes


def to_map(mapping: object, dtype: object) -> Payload:
    """A map with a mapping's entries. If `dtype` is None, the values decide their own type."""
    if not isinstance(mapping, Mapping):
        raise InvalidTypeError(f"expected a mapping, got a {type(mapping).__name__}")
    if not mapping:
        raise InvalidArgumentError("an empty map has no key type; pass {} to run() instead")
    value_type = _type_for(list(mapping.values())) if dtype is None else element_type_named(dtype)
    key_type = _type_for(list(mapping))
    if key_type not in (TensorElementType.STRING, TensorElementType.INT64):
        raise InvalidTypeError("a map's keys must be all int or all str")
    return user_data.to_map(mapping, key_type, value_type)


def _require_array(data: object, *, in_place: bool) -> Array:
    array = arrays.as_array(data, in_place=in_place)
    if array is None:
        raise InvalidTypeError(f"expected an array, got a {type(data).__name__}")
    return array


def _type_for(items: list[UserData]) -> TensorElementType:
    """The element type that suits a map's keys, or its values."""
    if isinstance(items[0], str | bytes):
        return TensorElementType.STRING
    if all(isinstance(item, numbers.Integral) for item in items):
        return TensorElementType.INT64
    return TensorElementType.DOUBLE if type(items[0]) is np.float64 else TensorElementType.FLOAT
