"""Building sequences and maps, within what the C API can represent."""

from collections.abc import Sequence

from managed_ort._native.api import api
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, OnnxRuntimeError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values import tiny_models
from managed_ort.values.payload import (
    NativeValue,
    Payload,
    device_of,
    element_type_in,
    handle_of,
    summary,
    value_type_of,
)

_Type = TensorElementType
MAP_VALUE_TYPES = (_Type.STRING, _Type.INT64, _Type.FLOAT, _Type.DOUBLE)


def sequence_of(members: Sequence[Payload], empty_type: _Type | None = None) -> NativeValue:
    """A sequence that shares its members' memory. An empty one needs its element type."""
    if not members:
        if empty_type is None:
            raise InvalidArgumentError(
                "the C API cannot build an empty sequence of maps or of unknown type. "
                "For a sequence of tensors, pass [] to run()."
            )
        return NativeValue(tiny_models.empty_sequence(empty_type), OnnxValueType.SEQUENCE)
    for index, member in enumerate(members):
        element_type = element_type_in(member)
        if value_type_of(member) not in (OnnxValueType.TENSOR, OnnxValueType.MAP):
            problem = "the C API builds sequences of tensors and of maps only"
        elif device_of(member) or (element_type and 0 < element_type.bits < 8):
            problem = "the C API cannot read device or sub-byte tensors back from a sequence"
        elif element_type is not element_type_in(members[0]):
            problem = f"it must have the type of element 0, which is {summary(members[0])}"
        else:
            continue
        raise InvalidTypeError(f"element {index} is {summary(member)}, but {problem}")
    try:
        return _create(members, OnnxValueType.SEQUENCE)
    except OnnxRuntimeError as error:  # all else was checked above
        raise InvalidTypeError(
            f"the maps of a sequence must have one key type, and float32 values: {error}"
        ) from None


def map_of(keys: Payload, values: Payload) -> NativeValue:
    if element_type_in(values) not in MAP_VALUE_TYPES:
        valid = ", ".join(map(str, MAP_VALUE_TYPES))
        raise InvalidTypeError(f"a map's values are {valid}, not {element_type_in(values)}")
    if any(part is None or len(part.shape or ()) != 1 for part in (keys, values)):
        raise InvalidTypeError("a map's keys and values must be single numbers or strings")
    return _create([keys, values], OnnxValueType.MAP)


def _create(parts: Sequence[Payload], value_type: OnnxValueType) -> NativeValue:
    handles = [handle_of(part) for part in parts if part is not None]
    shared = handles if element_type_in(parts[0]) and value_type is OnnxValueType.SEQUENCE else None
    return NativeValue(api.CreateValue(handles, len(handles), value_type, keeps=shared), value_type)
