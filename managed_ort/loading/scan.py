"""A few facts about an ONNX file that the C API does not give, read from its protobuf fields."""

from collections.abc import Iterator
from typing import NamedTuple

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidModelError
from managed_ort.loading.source import Contents

Span = tuple[int, int]
DAMAGED = "it is truncated, damaged or not an ONNX model"

# The messages that can lead to a node or a tensor, by field number in onnx.proto.
_NESTED: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "initializer", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "initializer": {},
    "tensor": {},
}
# Operators whose work is set by the values in a tensor, and not only by its shape.
_OPEN_ENDED = frozenset(
    b"AffineGrid BlackmanWindow CenterCropPad Col2Im ConstantOfShape DFT Expand HammingWindow "
    b"HannWindow MaxUnpool MelWeightMatrix OneHot Pad Range Resize RoiAlign STFT Tile Upsample "
    b"NonZero NonMaxSuppression Compress Unique ImageDecoder CropAndResize EPContext "
    b"Slice Split TopK".split()
)
_MOST_QUICK_NODES = 128


class Stored(NamedTuple):
    """A tensor in the file."""

    name: str
    element_type: int  # as the file numbers it
    shape: tuple[int, ...]
    data: Span  # its little-endian bytes; empty if they are encoded otherwise, or external
    external: dict[str, str]  # location, offset and length


def external_files(model: Contents) -> set[str]:
    """The locations of all external data, in subgraphs and functions too."""
    tensors = _tensors(model, "initializer", "tensor")
    return {tensor.external["location"] for tensor in tensors if "location" in tensor.external}


def initializers(model: Contents) -> dict[str, Stored]:
    return {tensor.name: tensor for tensor in _tensors(model, "initializer")}


def _tensors(model: Contents, *kinds: str) -> Iterator[Stored]:
    for span in (span for kind, span in _walk(model) if kind in kinds):
        name, element_type, shape, data, external = b"", 0, list[int](), (0, 0), {}
        for number, (start, end) in _fields(model, span, numbers=True):
            if number == 1:
                shape += _varints(model, start, end)
            elif number == 2:
                element_type = _varint(model, start, end)[0]
            elif number in (4, 9, 10):  # float_data, raw_data, double_data
                data = start, end
            elif number == 8:
                name = model[start:end]
            elif number == 13:
                entry = {key: decode(model[a:b]) for key, (a, b) in _fields(model, (start, end))}
                external[entry.get(1, "")] = entry.get(2, "")
        yield Stored(decode(name), element_type, tuple(shape), data, external)


def is_steady(model: Contents) -> bool:
    """Whether the model is small, and a run's duration depends on the shapes of inputs alone."""
    try:
        return _is_steady(model)
    except InvalidModelError:  # the runtime will say what is wrong with it
        return False


def _is_steady(model: Contents) -> bool:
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
            raise InvalidModelError(DAMAGED)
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
    raise InvalidModelError(DAMAGED)
