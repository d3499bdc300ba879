"""OrtValue: the owner of one ONNX value of any kind."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from managed_ort._native import memory, tensors
from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.environment.devices import Device
from managed_ort.environment.native_env import native_env
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType, element_type_named, shareable_type
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.base import ReadableValue
from managed_ort.values.conversion import arrays, user_data
from managed_ort.values.kinds import device_memory, payload
from managed_ort.values.kinds.containers import SequenceValue
from managed_ort.values.kinds.device_memory import DeviceLike

_MAX_BYTES = 2**56


class OrtValue(ReadableValue):
    """A dense or sparse tensor, sequence, map or empty optional.

    A class method makes one that you own. One from a `.value` property is borrowed: closing it
    does nothing to its owner, it cannot be transferred, and it ends when its owner does.
    """

    __slots__ = ()
    _COMES_FROM = "a class method, such as OrtValue.from_numpy"

    @classmethod
    def from_numpy(cls, array: ArrayLike, *, copy: bool = False) -> OrtValue:
        """A tensor that shares an array's memory and keeps it alive, or with `copy`, a copy.

        An array that cannot be shared (strided, unaligned, byte-swapped, strings, packed types)
        is refused unless `copy` is true.
        """
        if (
            type(array) is ndarray
            and not copy
            and array.flags.carray
            and (code := shareable_type(array.dtype))
        ):
            return cls._holding(tensors.share(array, code))
        source = arrays.as_array(array, in_place=not (copy or isinstance(array, np.generic)))
        if source is None:
            raise InvalidTypeError(f"expected an array, got a {type(array).__name__}")
        if copy:
            element_type = element_type_named(source.dtype)
            if not element_type._viewable:
                return cls._holding(user_data.to_tensor(source, element_type))
            source = np.array(source, element_type.dtype, order="C")
        element_type = element_type_named(source.dtype)
        if obstacle := arrays.obstacle_to_sharing(source):
            raise InvalidArgumentError(f"the array cannot be shared: {obstacle}. Pass copy=True")
        shared = tensors.share(source, element_type)
        return cls._holding(shared if source.flags.writeable else memory.read_only(shared))

    @classmethod
    def from_strings(cls, strings: object) -> OrtValue:
        """A string tensor, copied from a string, nested lists or an array of `str` or `bytes`."""
        return cls._holding(user_data.to_tensor(strings, TensorElementType.STRING))

    @classmethod
    def from_sparse(cls, matrix: object) -> OrtValue:
        """A sparse tensor, copied from a SciPy matrix or array of any format, or a `SparseArray`.

        CSR stays CSR, and the rest becomes COO. Indices are sorted, and duplicates are summed.
        """
        return cls._holding(user_data.to_sparse(matrix))

    @classmethod
    def from_dlpack(cls, producer: object, *, copy: bool = False) -> OrtValue:
        """Like `from_numpy`, for the host memory of any object with `__dlpack__`."""
        return cls.from_numpy(arrays.from_dlpack(producer), copy=copy)

    @classmethod
    def empty(
        cls,
        shape: int | Sequence[int],
        dtype: DTypeLike | TensorElementType,
        device: DeviceLike = None,
    ) -> OrtValue:
        """A tensor with unspecified contents, in host memory or on a device."""
        shape = shape.tolist() if isinstance(shape, np.ndarray) else shape
        sizes = fields.checked("shape", fields.tuple_of(fields.integer(0, _MAX_BYTES)), shape)
        element_type, place = element_type_named(dtype), device_memory.place_named(device)
        if len(sizes) > 64 or np.prod([n or 1 for n in sizes], dtype=object) > _MAX_BYTES // 32:
            raise InvalidArgumentError(f"shape: {sizes} is too large for a tensor")
        return cls._holding(device_memory.allocate(sizes, element_type, place))

    @classmethod
    def sequence(cls, values: Iterable[OrtValue]) -> OrtValue:
        """A sequence of tensors of one element type, or of maps. It takes the values.

        The sequence holds copies, so it no longer shares memory with any array.
        """
        values = list(values)
        sequence = SequenceValue.of([offered_by(value) for value in values])
        for value in values:
            value._give_up()
        return cls._holding(sequence)

    @classmethod
    def map(
        cls,
        mapping: Mapping[UserData, UserData],
        dtype: DTypeLike | TensorElementType | None = None,
    ) -> OrtValue:
        """A map with `int` or `str` keys, copied from a mapping.

        Its values are strings, int64 or float32 as they look, unless `dtype` says otherwise.
        """
        if not isinstance(mapping, Mapping):
            raise InvalidTypeError(f"expected a mapping, got a {type(mapping).__name__}")
        if not mapping:
            raise InvalidArgumentError("an empty map has no key type; pass {} to run() instead")
        values = _type_like(list(mapping.values())) if dtype is None else element_type_named(dtype)
        keys = _type_like(list(mapping))
        if keys not in (TensorElementType.STRING, TensorElementType.INT64):
            raise InvalidTypeError("a map's keys must be all int or all str")
        return cls._holding(user_data.to_map(mapping, keys, values))

    @property
    def value_type(self) -> OnnxValueType:
        """The kind of value. `OPTIONAL` means an empty one: a present one is its contents."""
        return payload.value_type_of(self._use())

    @property
    def element_type(self) -> TensorElementType | None:
        """A tensor's element type; None for other kinds."""
        return payload.element_type_in(self._use())

    @property
    def shape(self) -> tuple[int, ...] | None:
        """A tensor's shape; None for other kinds."""
        return payload.shape_of(self._use())

    @property
    def device(self) -> Device:
        """Where the value's memory is."""
        return payload.device_of(self._use()) or native_env().registry.host

    def to(self, device: DeviceLike) -> OrtValue:
        """A copy of a numeric tensor, which you own, on a `Device` or at `"cpu"`, `"gpu"`..."""
        return self._holding(device_memory.copy_to(self._use(), device_memory.place_named(device)))

    def __len__(self) -> int:
        return payload.require(self._use(), SequenceValue).length()

    def __getitem__(self, index: int) -> OrtValue:
        """A copy of a sequence's element, which you own."""
        sequence = payload.require(self._use(), SequenceValue)
        position = range(sequence.length())[operator.index(index)]
        return self._holding(sequence.element(position))

    def __bool__(self) -> bool:
        return True  # not `len`, which only sequences have


def offered_by(value: object) -> payload.Payload:
    """What an owned OrtValue would transfer."""
    if not isinstance(value, OrtValue):
        raise InvalidTypeError(
            f"expected an OrtValue, got a {type(value).__name__}; see OrtValue.from_numpy"
        )
    return value._offer()


def _type_like(items: list[object]) -> TensorElementType:
    if isinstance(items[0], str | bytes):
        return TensorElementType.STRING
    if all(isinstance(item, numbers.Integral) for item in items):
        return TensorElementType.INT64
    return TensorElementType.DOUBLE if type(items[0]) is np.float64 else TensorElementType.FLOAT
