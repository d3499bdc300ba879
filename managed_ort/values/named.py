"""Values with names: one that owns nothing, and one that owns its value."""

import functools
from collections.abc import Sequence
from typing import overload

import attrs
import numpy as np

from managed_ort._untyped import Array, DType, UserData
from managed_ort.values.as_array import ActsAsArray
from managed_ort.values.collection import NativeOrtValueCollectionOwner
from managed_ort.values.kinds.containers import MapValue, SequenceValue
from managed_ort.values.kinds.payload import Payload, element_type_in, require, shape_of
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.tensor import OrtValueTensor, Scalar, typed_array


@attrs.frozen(eq=False)
class NamedOnnxValue:
    """An input's name and data. It owns nothing, and has nothing to close."""

    name: str
    """The name of the model's input."""
    value: UserData
    """Anything that `run` accepts for that input."""


class DisposableNamedOnnxValue(ActsAsArray):
    """One result of a run. It owns its value, and what its methods return is borrowed from it."""

    __slots__ = ("_name",)
    _name: str
    _COMES_FROM = "the results of a run; an input is a NamedOnnxValue"

    @property
    def name(self) -> str:
        """The name of the model's output."""
        return self._name

    @property
    def shape(self) -> tuple[int, ...] | None:
        """A tensor's shape; None for other kinds."""
        return shape_of(self._use())

    @property
    def dtype(self) -> DType | None:
        """The dtype of the array that `numpy()` gives for a tensor; None for other kinds."""
        element_type = element_type_in(self._use())
        return element_type.dtype if element_type else None

    @property
    def value(self) -> OrtValue:
        """The value, borrowed."""
        return OrtValue._lent_by(self)

    def as_tensor(self, dtype: type[Scalar] | np.dtype[Scalar]) -> OrtValueTensor[Scalar]:
        """The value as a tensor of exactly this element type, borrowed."""
        typed_array(self._use(), dtype)
        return OrtValueTensor._lent_by(self)

    def as_sequence(self) -> Sequence["DisposableNamedOnnxValue"]:
        """A sequence's elements, borrowed. Each is read when it is first used."""
        require(self._use(), SequenceValue)
        elements = _Elements._lent_by(self)
        elements._name = self._name
        return elements

    def as_table(self) -> tuple[tuple[UserData, ...], Array]:
        """A sequence of maps with equal keys, as the sorted keys and an array with a row for each.

        For a classifier, the array views the scores that the engine wrote. It stays valid after
        any `close`.
        """
        return require(self._use(), SequenceValue).to_table()

    def as_map(self) -> dict[UserData, UserData]:
        """A map, copied into a dict."""
        return require(self._use(), MapValue).to_python()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}: {self._summary()}>"


class _Elements(NativeOrtValueCollectionOwner, Sequence[DisposableNamedOnnxValue]):
    _name: str

    def __len__(self) -> int:
        return require(self._use(), SequenceValue).length()

    @overload
    def __getitem__(self, index: int) -> DisposableNamedOnnxValue: ...
    @overload
    def __getitem__(self, index: "slice[int | None]") -> list[DisposableNamedOnnxValue]: ...
    def __getitem__(self, index: "int | slice[int | None]") -> object:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[position] for position in at]
        element = DisposableNamedOnnxValue._lent_by(self, functools.partial(_element, at))
        element._name = f"{self._name}[{at}]"
        return element


def _element(index: int, sequence: SequenceValue) -> Payload:
    return sequence.lent_element(index)
