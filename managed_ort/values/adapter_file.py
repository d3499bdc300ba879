"""The parameters in a `.onnx_adapter` file, which is a FlatBuffer.

The runtime checks the file's structure, but not that a parameter has as many bytes as its shape
needs, and would read past them.
"""

import math
import struct

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidArgumentError
from managed_ort.metadata.element_types import TensorElementType, is_viewable
from managed_ort.metadata.node import NodeMetadata, OnnxValueType

# The numbers of the fields in the schema's tables.
_PARAMETERS = 3  # in `Adapter`
_NAME, _DIMENSIONS, _TYPE, _DATA = range(4)  # in `Parameter`

_MOST_PARAMETERS = 100_000
_LONGEST_NAME = 4096
_MOST_DIMENSIONS = 64
_DAMAGED = "it is truncated, damaged or not a .onnx_adapter file"


def parameters_in(file: bytes) -> dict[str, NodeMetadata]:
    """Check an adapter's file, and describe its parameters by name."""
    if file[4:8] != b"TORT":
        raise InvalidArgumentError(f"{_DAMAGED}. onnxruntime.AdapterFormat writes those")
    try:
        start, count = _vector(file, _follow(file, 0), _PARAMETERS, _MOST_PARAMETERS)
        nodes = [_parameter(file, _follow(file, start + 4 * at)) for at in range(count)]
    except struct.error:
        raise InvalidArgumentError(_DAMAGED) from None
    return {node.name: node for node in nodes}


def _parameter(file: bytes, table: int) -> NodeMetadata:
    start, length = _vector(file, table, _NAME, _LONGEST_NAME)
    name = decode(file[start : start + length])
    start, rank = _vector(file, table, _DIMENSIONS, _MOST_DIMENSIONS)
    shape = struct.unpack_from(f"<{rank}q", file, start)
    element_type = TensorElementType(_number("<i", file, _field(file, table, _TYPE)))
    node = NodeMetadata(name, OnnxValueType.TENSOR, element_type, shape)
    _, size = _vector(file, table, _DATA, len(file))
    if not is_viewable(element_type) or min(shape, default=0) < 0:
        raise InvalidArgumentError(f"its parameter {node} is no numeric tensor")
    if size != element_type.bytes_for(math.prod(shape)):
        raise InvalidArgumentError(f"its parameter {node} has {size} bytes, so it is damaged")
    return node


def _vector(file: bytes, table: int, number: int, most: int) -> tuple[int, int]:
    """Where a vector's items start, and how many there are."""
    start = _follow(file, _field(file, table, number))
    count = _number("<I", file, start)
    if count > most:
        raise InvalidArgumentError(_DAMAGED)
    return start + 4, count


def _field(file: bytes, table: int, number: int) -> int:
    """Where a table's field is. An absent one is refused, since the runtime does not check."""
    # A table starts with the distance back to its vtable. That has its own size, the table's size,
    # and then each field's offset in the table, in two bytes each.
    vtable = table - _number("<i", file, table)
    entry = 4 + 2 * number
    if vtable < 0 or entry >= _number("<H", file, vtable):
        raise InvalidArgumentError(_DAMAGED)
    offset = _number("<H", file, vtable + entry)
    if not offset:
        raise InvalidArgumentError(_DAMAGED)
    return table + offset


def _follow(file: bytes, place: int) -> int:
    """Where the offset that is stored at `place` leads."""
    return place + _number("<I", file, place)


def _number(layout: str, file: bytes, place: int) -> int:
    return int(struct.unpack_from(layout, file, place)[0])
