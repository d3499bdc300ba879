"""The payloads of sequences and maps. The C API gives only copies of their contents."""

import itertools
from collections.abc import Sequence

import numpy as np

from managed_ort._native import api, sequences
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, OnnxRuntimeError, listing
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Labels
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.kinds import tiny_models
from managed_ort.values.kinds.dense import adopt_tensor
from managed_ort.values.kinds.payload import (
    NativeValue,
    Payload,
    Tensor,
    element_type_in,
    handle_of,
    summary,
    to_numpy,
    to_python,
)
from managed_ort.values.kinds.sparse import SparseValue
from managed_ort.values.kinds.strings import StringTensor

_MAP_VALUE_TYPES = (
    TensorElementType.STRING,
    TensorElementType.INT64,
    TensorElementType.FLOAT,
    TensorElementType.DOUBLE,
)
# With at least this many rows and at most this many keys, it is faster to fill dicts by column.
_MANY_ROWS = 8
_MANY_KEYS = 64


class MapValue(NativeValue):
    """A map, which the C API makes from, and reads as, a tensor of keys and a tensor of values."""

    value_type = OnnxValueType.MAP

    def __init__(self, handle: Handle) -> None:
        self.handle = handle

    @classmethod
    def of(cls, keys: Tensor, values: Tensor) -> "MapValue":
        if element_type_in(values) not in _MAP_VALUE_TYPES:
            valid = ", ".join(map(str, _MAP_VALUE_TYPES))
            raise InvalidTypeError(f"a map's values are {valid}, not {element_type_in(values)}")
        if len(keys.shape) != 1 or len(values.shape) != 1:
            raise InvalidTypeError("a map's keys and values must be single numbers or strings")
        return cls(_create([keys, values], cls.value_type))

    def to_python(self) -> dict[UserData, UserData]:
        keys = adopt_tensor(api.GetValue(self.handle, 0, allocator()))
        values = adopt_tensor(api.GetValue(self.handle, 1, allocator()))
        return dict(zip(to_numpy(keys).tolist(), to_numpy(values).tolist(), strict=True))


class SequenceValue(NativeValue):
    """A sequence of tensors of one element type, or of maps."""

    value_type = OnnxValueType.SEQUENCE

    def __init__(self, handle: Handle, same_keys: bool = False) -> None:
        self.handle = handle
        self._same_keys = same_keys  # whether its maps, if any, are known to have equal keys
        self._lent: dict[int, Payload] = {}  # by index

    @classmethod
    def of(
        cls, members: Sequence[Payload], empty_type: TensorElementType | None = None
    ) -> "SequenceValue":
        """A sequence of copies of `members`. If there are none, it needs an `empty_type`.

        An operator's output may share the members of an input sequence. If those were the user's
        arrays, the output would change when they did, and could outlive their memory.
        """
        if not members:
            if empty_type is None:
                raise InvalidArgumentError(
                    "the C API cannot build an empty sequence of maps or of unknown type. "
                    "For a sequence of tensors, pass [] to run()."
                )
            return cls(tiny_models.empty_sequence(empty_type))
        element_type = element_type_in(members[0])
        for index, member in enumerate(members):
            if problem := _problem(member, element_type):
                raise InvalidTypeError(f"element {index} is {summary(member)}, but {problem}")
        arrays = [member for member in members if isinstance(member, np.ndarray)]
        if element_type and arrays:
            return cls(sequences.copy_arrays(arrays, element_type))
        # A map needs no copy, since nothing can change one.
        copies = [each.copy() if isinstance(each, StringTensor) else each for each in members]
        try:
            return cls(_create(copies, cls.value_type))
        except OnnxRuntimeError as error:  # every other cause was ruled out above
            raise InvalidTypeError(
                f"the maps of a sequence must have one key type, and float32 values: {error}"
            ) from None

    def length(self) -> int:
        return api.GetValueCount(self.handle)

    def element(self, index: int) -> Payload:
        """A new copy of an element."""
        return adopt(api.GetValue(self.handle, index, allocator()))

    def lent_element(self, index: int) -> Payload:
        """An element for a borrower. It is read once, and kept until the sequence is released."""
        if index not in self._lent:
            return self._lent.setdefault(index, self.element(index))
        return self._lent[index]

    def to_python(self) -> list[UserData]:
        length = self.length()
        if not length:
            return []
        element = self.element(0)
        first = to_python(element)
        # Numeric tensors, and maps with equal keys, can be read in bulk.
        if length > 1 and isinstance(element, np.ndarray):
            return sequences.read_arrays(self.handle, length, element.dtype)
        if length > 1 and self._same_keys and isinstance(element, MapValue) and first:
            return rows_as_dicts(*self.to_table())
        return [first, *(to_python(self.element(index)) for index in range(1, length))]

    def to_table(self) -> tuple[Labels, Array]:
        """The keys that its maps share, and a copy of their values, which are always float32."""
        length = self.length()
        if not length:
            return (), np.empty((0, 0), np.float32)
        first = self.element(0)
        if not isinstance(first, MapValue):
            raise InvalidTypeError(f"expected a sequence of maps, got one of {summary(first)}")
        keys = tuple(first.to_python())
        if not self._same_keys:
            self._require_keys(keys)
        if not keys:
            return keys, np.empty((length, 0), np.float32)
        return keys, sequences.read_map_values(self.handle, length, len(keys))

    def _require_keys(self, keys: Labels) -> None:
        """Check that every map has the keys of the first."""
        for index in range(1, self.length()):
            other_keys = tuple(to_python(self.element(index)))
            if other_keys != keys:
                odd = listing(sorted({*keys} ^ {*other_keys}))
                raise InvalidArgumentError(
                    f"a table needs equal keys, and only one of maps 0 and {index} has {odd}"
                )


def rows_as_dicts(keys: Labels, values: Array) -> list[UserData]:
    """A dict for each row of a matrix."""
    if len(values) < _MANY_ROWS or len(keys) > _MANY_KEYS:
        return list(map(dict, map(zip, itertools.repeat(keys), values.tolist())))
    # Copying a dict that has all the keys saves hashing and resizing, which halves the time.
    rows = list(map(dict.copy, itertools.repeat(dict.fromkeys(keys), len(values))))
    for key, column in zip(keys, values.T.tolist(), strict=True):
        for row, value in zip(rows, column, strict=True):
            row[key] = value
    return rows


def adopt(handle: Handle) -> Payload:
    """Make the payload that takes over a native value of any kind, in host memory."""
    if not api.HasValue(handle):  # GetValueType crashes on an empty optional
        return None
    value_type = OnnxValueType(api.GetValueType(handle))
    if value_type is OnnxValueType.TENSOR:
        return adopt_tensor(handle)
    if value_type is OnnxValueType.SPARSE_TENSOR:
        return SparseValue(handle)
    return MapValue(handle) if value_type is OnnxValueType.MAP else SequenceValue(handle)


def _problem(member: Payload, first_type: TensorElementType | None) -> str | None:
    """Why `member` cannot be in a sequence that starts with this element type, if it cannot."""
    if member is None or isinstance(member, SequenceValue):
        return "the C API builds sequences of tensors and of maps only"
    if not isinstance(member, np.ndarray | StringTensor | MapValue):
        return "the C API cannot read device, sparse or sub-byte tensors back from a sequence"
    return None if element_type_in(member) is first_type else "element 0 has another type"


def _create(parts: Sequence[Payload], value_type: OnnxValueType) -> Handle:
    handles = [handle_of(part) for part in parts if part is not None]
    return api.CreateValue(handles, len(handles), value_type)
