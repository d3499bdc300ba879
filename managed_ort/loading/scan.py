"""A few facts about an ONNX file that the C API does not give, read from its protobuf fields."""

import os
from collections.abc import Iterator

from managed_ort._native.table import decode
from managed_ort.errors import InvalidModelError
from managed_ort.loading.source import Contents

Span = tuple[int, int]

# The messages that can lead to a node or a tensor, by field number in onnx.proto.
_NESTED: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
# Operators whose work is set by the values in a tensor, and not only by its shape.
_OPEN_ENDED = frozenset(
    b"AffineGrid BlackmanWindow CenterCropPad Col2Im ConstantOfShape DFT Expand HammingWindow "
    b"HannWindow MaxUnpool MelWeightMatrix OneHot Pad Range Resize RoiAlign STFT Tile Upsample "
    b"NonZero NonMaxSuppression Compress Unique ImageDecoder CropAndResize EPContext".split()
)
_MOST_QUICK_NODES = 128


def external_files(model: Contents) -> set[str]:
    """The locations of all external data, in subgraphs and functions too."""
    entries = (
        _last_values(model, entry)
        for kind, span in _walk(model)
        if kind == "tensor"
        for number, entry in _fields(model, span)
        if number == 13
    )
    return {os.fsdecode(entry.get(2, b"")) for entry in entries if entry.get(1) == b"location"}


def tensor_types(model: Contents) -> dict[str, tuple[int, tuple[int, ...]]]:
    """The element type, as the file numbers it, and the shape of each stored tensor."""
    found = {}
    for kind, span in _walk(model):
        if kind == "tensor":
            name, element_type, shape = b"", 0, list[int]()
            for number, (start, end) in _fields(model, span, numbers=True):
                if number == 1:
                    shape += _varints(model, start, end)
                elif number == 2:
                    element_type = _varint(model, start, end)[0]
                elif number == 8:
                    name = model[start:end]
            found[decode(name)] = element_type, tuple(shape)
    return found


def is_steady(model: Contents) -> bool:
    """Whether the model is small, and a run's duration depends on the shapes of inputs alone."""
    nodes = graphs = 0
    for kind, span in _walk(model):
        graphs += kind in ("graph", "function")  # a second one means a loop or a branch
        nodes += kind == "node"
        if graphs > 1 or nodes > _MOST_QUICK_NODES:
            return False
        if kind == "node" and any(
            number == 4 and model[start:end] in _OPEN_ENDED
            for number, (start, end) in _fields(model, span)
        ):
            return False
    return True


def _walk(model: Contents) -> Iterator[tuple[str, Span]]:
    stack = [("model", _fields(model, (0, len(model))))]
    while stack:
        kind, fields = stack[-1]
        for number, span in fields:
            if nested := _NESTED[kind].get(number):
                yield nested, span
                if _NESTED[nested]:
                    stack.append((nested, _fields(model, span)))
                    break
        else:
            stack.pop()


def _last_values(model: Contents, span: Span) -> dict[int, bytes]:
    return {number: model[start:end] for number, (start, end) in _fields(model, span)}


def _fields(model: Contents, span: Span, *, numbers: bool = False) -> Iterator[tuple[int, Span]]:
    """The length-delimited fields of a message, and with `numbers` its varints too."""
    at, end = span
    while at < end:
        tag, at = _varint(model, at, end)
        wire_type = tag & 7
        if wire_type in (1, 5):
            at += 8 if wire_type == 1 else 4
            continue
        number, start = (tag & 0xFFFFFFFF) >> 3, at
        value, at = _varint(model, at, end)
        if wire_type == 2 and at + value <= end:
            yield number, (at, at + value)
            at += value
        elif wire_type != 0:
            raise _damaged()
        elif numbers:
            yield number, (start, at)


def _varints(model: Contents, at: int, end: int) -> Iterator[int]:
    while at < end:
        value, at = _varint(model, at, end)
        yield value


def _varint(model: Contents, at: int, end: int) -> tuple[int, int]:
    if at < end and (byte := model[at]) < 128:
        return byte, at + 1
    value = 0
    for index, byte in enumerate(model[at : min(at + 10, end)]):
        value |= (byte & 127) << (7 * index)
        if byte < 128:
            return value, at + index + 1
    raise _damaged()


def _damaged() -> InvalidModelError:
    return InvalidModelError("it is truncated, damaged or not an ONNX model")
