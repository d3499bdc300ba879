"""OrtValueTensor: a numeric host tensor whose element type is known to type checkers."""

from __future__ import annotations

from typing import Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from managed_ort._native.memory import address_of
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import (
    TensorElementType,
    element_type_named,
    element_type_of,
)
from managed_ort.values.base import ReadableValue
from managed_ort.values.kinds.payload import Payload, summary
from managed_ort.values.ort_value import OrtValue, offered_by
from managed_ort.values.owner import Owner

Scalar = TypeVar("Scalar", bound="np.generic[object]")


class Pin(Owner[Array]):
    """Keeps a tensor's memory in place, whatever is closed meanwhile, until it is closed itself."""

    __slots__ = ()
    _COMES_FROM = "OrtValueTensor.pin()"

    @property
    def address(self) -> int:
        """The address of the pinned element."""
        return address_of(self._use())


class OrtValueTensor(ReadableValue, Generic[Scalar]):
    """Takes a numeric host tensor of exactly the type `dtype`, and leaves `value` closed.

    If it refuses the value, the caller still owns it.
    """

    __slots__ = ()

    def __init__(self, value: OrtValue, dtype: type[Scalar] | np.dtype[Scalar]) -> None:
        self._held = typed_array(offered_by(value), dtype)
        value._give_up()

    @property
    def value(self) -> OrtValue:
        """The tensor, borrowed."""
        return OrtValue._lent_by(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._array().shape

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return self._array().ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array().size

    @property
    def element_type(self) -> TensorElementType:
        """The type of the elements."""
        return element_type_of(self._array().dtype)

    @property
    def element_width(self) -> int:
        """The size of one element in bytes."""
        return self._array().itemsize

    def numpy(self) -> NDArray[Scalar]:
        """A view of the tensor, which keeps its memory alive."""
        return self._array().view()

    def span(self) -> memoryview[UserData]:
        """A flat view that keeps the memory alive. bfloat16 and float8 show as unsigned bits."""
        flat = self._flat()
        return (flat.view(f"u{flat.itemsize}") if self.element_type._dlpack_code else flat).data

    def pin(self, index: int = 0) -> Pin:
        """Hold the memory for native code, from the element at a flat index onward."""
        flat = self._flat()
        if not 0 <= index < max(flat.size, 1):
            raise IndexError(f"index {index} is outside a tensor of {flat.size} elements")
        return Pin._holding(flat[index:])

    def _flat(self) -> Array:
        if not (array := self._array()).flags.c_contiguous:
            raise InvalidArgumentError(
                "this part of a batch has gaps, so it has no flat memory. value.to('cpu') packs it"
            )
        return array.reshape(-1)

    def _array(self) -> Array:
        return cast("Array", self._use())


def typed_array(payload: Payload, dtype: object) -> Array:
    wanted = element_type_named(dtype)
    if not isinstance(payload, np.ndarray):
        raise InvalidTypeError(f"expected a numeric host tensor to view, got {summary(payload)}")
    if element_type_of(payload.dtype) is not wanted:
        raise InvalidTypeError(f"expected a tensor of {wanted}, got {summary(payload)}")
    return payload
