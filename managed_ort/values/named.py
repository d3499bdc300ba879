"""Values with names: one that owns nothing, and one that owns its value."""

import functools
from collections.abc import Sequence
from typing import overload

import attrs
import numpy as np

from managed_ort._untyped import UserData
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values import reading
from managed_ort.values.base import ReadableValue
from managed_ort.values.collection import NativeOrtValueCollectionOwner
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.payload import NativeValue, Payload, element_of, length_of
from managed_ort.values.tensor import OrtValueTensor, Scalar, typed_array


@attrs.frozen(eq=False)
class NamedOnnxValue:
    """An input's name and data. It owns nothing, and has nothing to close."""

    name: str
    """The name of the model's input."""
    value: UserData
    """Anything that `run` accepts for that input."""


class DisposableNamedOnnxValue(ReadableValue):
    """One result of a run. It owns its value, and what its methods return is borrowed from it."""

    __slots__ = ("_name",)
    _name: str

    @property
    def name(self) -> str:
        """The name of the model's output."""
        return self._name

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
        reading.require(self._use(), OnnxValueType.SEQUENCE)
        elements = _Elements._lent_by(self)
        elements._name = self._name
        return elements

    def as_map(self) -> dict[UserData, UserData]:
        """A map, copied into a dict."""
        items: dict[UserData, UserData] = reading.to_python(
            reading.require(self._use(), OnnxValueType.MAP)
        )
        return items

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}: {self._summary()}>"


class _Elements(NativeOrtValueCollectionOwner, Sequence[DisposableNamedOnnxValue]):
    _name: str

    def __len__(self) -> int:
        return length_of(reading.require(self._use(), OnnxValueType.SEQUENCE))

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


def _element(index: int, sequence: NativeValue) -> Payload:
    """An element, kept with its sequence so that it is read once and released with it."""
    if index not in sequence.lent_elements:
        sequence.lent_elements[index] = element_of(sequence, index)
    return sequence.lent_elements[index]
