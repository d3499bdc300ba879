"""The one writer of ONNX bytes. What it does not change stays in the file until the last step."""

import io
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from managed_ort._protobuf import LENGTH, VARINT, varint
from managed_ort._protobuf import field as field
from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError
from managed_ort.metadata.element_types import element_type_of
from managed_ort.model_file import tags
from managed_ort.model_file.wire import DAMAGED, Blob, Extent, fields, size_of

Pieces = list[Blob]  # a message, or some of its fields, when they are put end to end
# Takes a field's tag and contents. It gives the whole fields that take its place, which may be
# none at all, or None to keep the field as it is.
Change = Callable[[int, Blob], Pieces | None]


def around(tag: int, pieces: Pieces) -> Pieces:
    """A field that holds these pieces."""
    return [varint(tag) + varint(sum(map(size_of, pieces))), *pieces]


def changed(message: Blob, change: Change) -> Pieces:
    """A message's fields, with `change` applied to each that has a length."""
    pieces: Pieces = []
    for tag, number, contents in fields(message):
        if tag & 7 == VARINT:
            pieces.append(field(tag, number))
        elif tag & 7 != LENGTH:
            pieces += varint(tag), contents
        else:
            new = change(tag, contents)
            pieces += around(tag, [contents]) if new is None else new
    return pieces


def in_main_graph(model: Blob, change: Change, elsewhere: Change = lambda *_: None) -> Pieces:
    """A model with one change to the fields of its graph, and another to its other fields."""

    def in_model(tag: int, contents: Blob) -> Pieces | None:
        if tag == tags.MODEL_GRAPH:
            return around(tag, changed(contents, change))
        return elsewhere(tag, contents)

    return changed(model, in_model)


def joined(pieces: Pieces) -> Array:
    """The bytes, with each weight read straight into its place."""
    whole = np.empty(sum(map(size_of, pieces)), np.uint8)
    start = 0
    with whole.data as view:
        for piece in pieces:
            end = start + size_of(piece)
            if isinstance(piece, Extent):
                piece.file.seek(piece.start)
                if cast("io.BytesIO", piece.file).readinto(view[start:end]) < end - start:
                    raise InvalidModelError(DAMAGED)
            else:
                view[start:end] = piece
            start = end
    return whole


def node(operator: bytes, inputs: Iterable[bytes], outputs: Iterable[bytes]) -> bytes:
    """A NodeProto of the standard domain, to which more fields may be added."""
    names = [field(tags.NODE_INPUT, name) for name in inputs]
    names += [field(tags.NODE_OUTPUT, name) for name in outputs]
    return b"".join(names) + field(tags.NODE_OPERATOR, operator)


def tensor_value(name: bytes, element_type: int, shape: Sequence[int] | None = None) -> bytes:
    """A ValueInfoProto. The element type has the file's number."""
    tensor = field(tags.ELEMENT_TYPE, element_type)
    if shape is not None:
        sizes = (field(tags.SHAPE_DIMENSION, field(tags.DIMENSION_SIZE, size)) for size in shape)
        tensor += field(tags.SHAPE, b"".join(sizes))
    return field(tags.VALUE_NAME, name) + field(tags.VALUE_TYPE, field(tags.TYPE_TENSOR, tensor))


def tensor(name: bytes, array: Array) -> Pieces:
    """A TensorProto of numbers or booleans, each of which takes one byte or more."""
    header = [field(tags.TENSOR_SIZES, size) for size in array.shape]
    header.append(field(tags.TENSOR_TYPE, element_type_of(array.dtype)))
    header.append(field(tags.TENSOR_NAME, name))
    return [b"".join(header), *around(tags.TENSOR_RAW_DATA, [array.tobytes()])]
