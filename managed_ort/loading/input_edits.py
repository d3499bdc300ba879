"""Writing `fixed_inputs` and `input_shapes` into a model.

Every later step then sees an ordinary model, in which a fixed input is a constant and a promised
size is a declared one. The runtime refuses any other size by itself. `Runner` checks the values.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from managed_ort._native import library
from managed_ort._native.functions import decode, encode
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, about, unknown_name
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.model_file import external, tags, writer
from managed_ort.model_file.declarations import value_of
from managed_ort.model_file.reader import ModelFile
from managed_ort.model_file.wire import Blob, merged, text
from managed_ort.model_file.writer import Pieces, around, field
from managed_ort.options.session import SessionOptions
from managed_ort.values.conversion import user_data

Shape = Sequence[int | str | None]


def with_promises(
    model: ModelFile, options: SessionOptions, new_locations: Mapping[str, str]
) -> tuple[bytes, dict[str, Array]]:
    """The edited model, with its external files renamed as given, and each fixed input's value."""
    declared = {node.name: node for node in map(value_of, model.graph.inputs)}
    shapes = {
        name: _narrowed(_tensor_input("input_shapes", name, declared), "input_shapes", shape)
        for name, shape in options.input_shapes.items()
    }
    values = {
        name: _converted(_tensor_input("fixed_inputs", name, declared), data)
        for name, data in options.fixed_inputs.items()
    }
    keeps_inputs = _must_not_fold(model)
    relocate = functools.partial(external.relocate, new_locations)

    def in_graph(tag: int, contents: Blob) -> Pieces | None:
        if tag == tags.GRAPH_INITIALIZER and decode(text(contents, tags.TENSOR_NAME)) in values:
            return []  # the default value of an input that is now fixed
        if tag != tags.GRAPH_INPUT:
            return relocate("graph", tag, contents)
        node = value_of(contents)
        name = encode(node.name)
        if node.name in values:
            constant = around(tags.GRAPH_INITIALIZER, writer.tensor(name, values[node.name]))
            return constant + around(tag, [contents]) if keeps_inputs else constant
        if node.name in shapes:
            return around(tag, _with_shape(contents, shapes[node.name]))
        return None

    pieces = writer.in_main_graph(model.whole, in_graph, functools.partial(relocate, "model"))
    return b"".join(map(bytes, pieces)), values


def _must_not_fold(model: ModelFile) -> bool:
    """Runtime 1.24 cannot load a model in which it folds an `If` whose branch has weights.

    Before 1.32, a fixed input of such a model stays an input, with the value as its default.
    """
    has_branches = any(node.operator == b"If" for node in model.graph.nodes(b"If"))
    return has_branches and library.load().release < (1, 32)


def _tensor_input(option: str, name: str, declared: Mapping[str, NodeMetadata]) -> NodeMetadata:
    if name not in declared:
        raise InvalidArgumentError(f"{option}: {unknown_name('input', name, declared)}")
    if declared[name].value_type is not OnnxValueType.TENSOR:
        raise InvalidArgumentError(f"{option}: the input {declared[name]} is not a tensor")
    return declared[name]


def _narrowed(node: NodeMetadata, option: str, promised: Shape) -> Shape:
    """The declared shape, with the promised sizes in place of its free ones."""
    if node.shape is None:
        return promised
    pairs = list(zip(node.shape, promised, strict=False))
    if len(node.shape) != len(promised) or any(
        isinstance(own, int) and size not in (None, own) for own, size in pairs
    ):
        raise InvalidArgumentError(f"{option}: the shape {promised} does not fit the input {node}")
    return [own if size is None else size for own, size in pairs]


def _converted(node: NodeMetadata, data: UserData) -> Array:
    try:
        value = user_data.convert(data, node)
    except OnnxRuntimeError as error:
        raise about(f"fixed_inputs: {node.name!r}", error) from None
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"fixed_inputs: the input {node} is not of a plain numeric type")
    _narrowed(node, "fixed_inputs", value.shape)
    return value


def _with_shape(declaration: Blob, shape: Shape) -> Pieces:
    """A tensor's ValueInfoProto, with another shape."""
    dimensions = []
    for size in shape:
        if isinstance(size, int):
            dimension = field(tags.DIMENSION_SIZE, size)
        else:
            dimension = field(tags.DIMENSION_NAME, encode(size)) if size else b""
        dimensions.append(field(tags.SHAPE_DIMENSION, dimension))
    tensor = merged(merged(declaration, tags.VALUE_TYPE), tags.TYPE_TENSOR)
    pieces = writer.changed(tensor, lambda tag, _: [] if tag == tags.SHAPE else None)
    pieces.append(field(tags.SHAPE, b"".join(dimensions)))
    name = field(tags.VALUE_NAME, text(declaration, tags.VALUE_NAME))
    return [name, *around(tags.VALUE_TYPE, around(tags.TYPE_TENSOR, pieces))]
