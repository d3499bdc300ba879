"""Building sequences and maps, within what the C API can represent."""

from collections.abc import Sequence

import numpy as np

from managed_ort._native import api, sequences
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, OnnxRuntimeError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values import tiny_models
from managed_ort.values.payload import (
    NativeValue,
    Payload,
    element_type_in,
    handle_of,
    summary,
)

_Type = TensorElementType
_MAP_VALUE_TYPES = (_Type.STRING, _Type.INT64, _Type.FLOAT, _Type.DOUBLE)


def sequence_of(members: Sequence[Payload], empty_type: _Type | None = None) -> NativeValue:
    """A sequence of copies. An empty one needs its element type.

    Operators pass a sequence's members on to their outputs. With copies that nobody can view,
    an output can never change or dangle.
    """
    if not members:
        if empty_type is None:
            raise InvalidArgumentError(
                "the C API cannot build an empty sequence of maps or of unknown type. "
                "For a sequence of tensors, pass [] to run()."
            )
        return NativeValue(tiny_models.empty_sequence(empty_type), OnnxValueType.SEQUENCE)
    element_type = element_type_in(members[0])
    for index, member in enumerate(members):
        if problem := _problem(member, element_type):
            raise InvalidTypeError(f"element {index} is {summary(member)}, but {problem}")
    if element_type and (arrays := [each for each in members if isinstance(each, np.ndarray)]):
        return NativeValue(sequences.copy_arrays(arrays, element_type), OnnxValueType.SEQUENCE)
    try:
        return _create(members, OnnxValueType.SEQUENCE)  # strings and maps cannot be changed
    except OnnxRuntimeError as error:  # all else was checked above
        raise InvalidTypeError(
            f"the maps of a sequence must have one key type, and float32 values: {error}"
        ) from None


def _problem(member: Payload, first_type: _Type | None) -> str | None:
    if not isinstance(member, np.ndarray):
        if member is None or member.value_type not in (OnnxValueType.TENSOR, OnnxValueType.MAP):
            return "the C API builds sequences of tensors and of maps only"
        if member.device or member.element_type not in (None, _Type.STRING):
            return "the C API cannot read device or sub-byte tensors back from a sequence"
    return None if element_type_in(member) is first_type else "element 0 has another type"


def map_of(keys: Payload, values: Payload) -> NativeValue:
    if element_type_in(values) not in _MAP_VALUE_TYPES:
        valid = ", ".join(map(str, _MAP_VALUE_TYPES))
        raise InvalidTypeError(f"a map's values are {valid}, not {element_type_in(values)}")
    if any(part is None or len(part.shape or ()) != 1 for part in (keys, values)):
        raise InvalidTypeError("a map's keys and values must be single numbers or strings")
    return _create([keys, values], OnnxValueType.MAP)


def _create(parts: Sequence[Payload], value_type: OnnxValueType) -> NativeValue:
    handles = [handle_of(part) for part in parts if part is not None]
    return NativeValue(api.CreateValue(handles, len(handles), value_type), value_type)
