"""OrtValueTensor: a numeric host tensor whose element type is known to type checkers."""

from typing import Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from managed_ort._untyped import Array, Span
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import (
    TensorElementType,
    element_type_named,
    element_type_of,
    is_numpys_own,
)
from managed_ort.values.base import ReadableValue
from managed_ort.values.kinds.payload import Payload, summary
from managed_ort.values.ort_value import OrtValue, offered_by
from managed_ort.values.pin import Pin

Scalar = TypeVar("Scalar", bound="np.generic[object]")


class OrtValueTensor(ReadableValue, Generic[Scalar]):
    """Owns a numeric tensor in host memory, whose element type it has checked.

    Args:
        value: A tensor that you own. It is moved here, and is closed afterwards.
        dtype: The tensor's element type, such as `np.float32`. Nothing is converted.

    Raises:
        InvalidTypeError: `value` is not a numeric host tensor of exactly that type. After any
            error you still own it.
        InvalidArgumentError: `value` is borrowed.

    Example:
        >>> value = OrtValue.from_numpy(np.zeros((2, 3), np.float32))
        >>> with OrtValueTensor(value, np.float32) as tensor:
        ...     tensor.shape, value.closed
        ((2, 3), True)
    """

    __slots__ = ()

    def __init__(self, value: OrtValue, dtype: type[Scalar] | np.dtype[Scalar]) -> None:
        self._held = typed_array(offered_by(value), dtype)
        value._give_up()

    @property
    def value(self) -> OrtValue:
        """The tensor, borrowed from this owner."""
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
        """View the tensor as an array.

        Returns:
            A view, which keeps the memory alive and stays valid after any `close`.

        Example:
            >>> OrtValueTensor(OrtValue.from_numpy(np.int32([1, 2])), np.int32).numpy()
            array([1, 2], dtype=int32)
        """
        return self._array().view()

    def span(self) -> Span:
        """View the elements as one flat `memoryview`.

        Returns:
            A view, which keeps the memory alive and stays valid after any `close`. A `memoryview`
            has no bfloat16 or float8, so those show as unsigned integers with the same bits.

        Raises:
            InvalidArgumentError: The tensor is a part of a batcher's batch, and not contiguous.

        Example:
            >>> OrtValueTensor(OrtValue.from_numpy(np.eye(2)), np.float64).span().tolist()
            [1.0, 0.0, 0.0, 1.0]
        """
        flat = self._flat()
        if not is_numpys_own(self.element_type):
            flat = flat.view(f"u{flat.itemsize}")
        return flat.data

    def pin(self, index: int = 0) -> Pin:
        """Get the address of an element, for native code.

        Args:
            index: The element's position in the flattened tensor.

        Returns:
            A `Pin` that you own. The memory stays at its address until the pin is closed.

        Raises:
            IndexError: The tensor has no such element.
            InvalidArgumentError: The tensor is a part of a batcher's batch, and not contiguous.

        Example:
            >>> tensor = OrtValueTensor(OrtValue.empty(3, np.float32), np.float32)
            >>> with tensor.pin() as first, tensor.pin(2) as third:
            ...     third.address - first.address
            8
        """
        flat = self._flat()
        # An empty tensor has no elements, but can still be pinned at its start.
        if not 0 <= index < max(flat.size, 1):
            raise IndexError(f"index {index} is outside a tensor of {flat.size} elements")
        return Pin._holding(flat[index:])

    def _flat(self) -> Array:
        array = self._array()
        if not array.flags.c_contiguous:
            raise InvalidArgumentError(
                "this part of a batch has gaps, so it has no flat memory. value.to('cpu') packs it"
            )
        return array.reshape(-1)

    def _array(self) -> Array:
        return cast("Array", self._use())


def typed_array(payload: Payload, dtype: object) -> Array:
    """Return the payload if it is a numeric host tensor of this element type, and else raise."""
    wanted = element_type_named(dtype)
    if not isinstance(payload, np.ndarray):
        raise InvalidTypeError(f"expected a numeric host tensor to view, got {summary(payload)}")
    if element_type_of(payload.dtype) is not wanted:
        raise InvalidTypeError(f"expected a tensor of {wanted}, got {summary(payload)}")
    return payload
