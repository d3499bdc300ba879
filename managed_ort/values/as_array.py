"""The operators, comparisons and indexing that let a tensor result stand in for its array."""

from collections.abc import Iterator
from types import NotImplementedType

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidTypeError
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.base import ReadableValue
from managed_ort.values.kinds.payload import NativeTensor, Tensor, summary, value_type_of

_HOW_TO_READ = {
    OnnxValueType.SEQUENCE: "to_python(), as_sequence() or, for a classifier's scores, as_table()",
    OnnxValueType.MAP: "as_map()",
    OnnxValueType.SPARSE_TENSOR: "to_python(), or numpy() for a dense copy",
}


class ActsAsArray(ReadableValue, NDArrayOperatorsMixin):
    """A value that gives what its array would give, if it is a dense tensor.

    numpy's mixin turns each operator into a ufunc, which arrives at `__array_ufunc__`. Nothing
    here changes the value: indexing gives read-only views, and `value += 1` makes a new array.
    """

    __slots__ = ()

    # Defining `==` removes the inherited hash, so this restores it.
    __hash__ = object.__hash__

    # pandas would take this object for a single item in `series == value`. With a priority above
    # that of a DataFrame, which is 4000, pandas leaves the operator to this class.
    __pandas_priority__ = 5000

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: UserData, **keywords: UserData
    ) -> UserData:
        written = operands[:1] if method == "at" else keywords.get("out", ())
        if any(isinstance(target, ActsAsArray) for target in written):
            raise InvalidTypeError("a result cannot be written to; use its numpy() instead")
        keywords = {name: _unwrapped(argument) for name, argument in keywords.items()}
        return getattr(ufunc, method)(*map(_unwrapped, operands), **keywords)

    # An array's `==` accepts any object, where the ufunc refuses to compare numbers with strings.
    def __eq__(self, other: object) -> UserData:
        return self._array() == _unwrapped(other)

    def __ne__(self, other: object) -> UserData:
        return self._array() != _unwrapped(other)

    def _not_in_place(self, other: object, /) -> NotImplementedType:
        """Make Python evaluate `value += other` as `value = value + other`."""
        return NotImplemented  # type: ignore[no-any-return]

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __ipow__ = _not_in_place
    __itruediv__ = __ifloordiv__ = __imod__ = _not_in_place
    __ilshift__ = __irshift__ = __iand__ = __ixor__ = __ior__ = _not_in_place

    def __bool__(self) -> bool:
        return bool(self._array())

    def __int__(self) -> int:
        return int(self._array())

    def __float__(self) -> float:
        return float(self._array())

    def __index__(self) -> int:
        return self._array().__index__()

    def __len__(self) -> int:
        shape = self._tensor().shape
        if not shape:
            raise InvalidTypeError("a tensor with no dimensions has no len(); call numpy().item()")
        return shape[0]

    def __getitem__(self, key: UserData) -> UserData:
        return self._array()[key]

    def __iter__(self) -> Iterator[UserData]:
        return iter(self._array())

    def __contains__(self, item: object) -> bool:
        return _unwrapped(item) in self._array()

    def _array(self) -> Array:
        """The tensor as a read-only array."""
        tensor = self._tensor()
        array = (tensor.unpacked if isinstance(tensor, NativeTensor) else tensor).view()
        array.flags.writeable = False
        return array

    def _tensor(self) -> Tensor:
        payload = self._use()
        if isinstance(payload, np.ndarray | NativeTensor):
            return payload
        remedy = _HOW_TO_READ.get(value_type_of(payload), "to_python()")
        raise InvalidTypeError(
            f"only a dense tensor acts as an array, and this result is of the kind "
            f"{summary(payload)!r}. Read it with {remedy}"
        )


def _unwrapped(operand: UserData) -> UserData:
    return operand._array() if isinstance(operand, ActsAsArray) else operand
