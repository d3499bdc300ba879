"""The bytes of an edited model. Whatever no rule touched passes through as it is in the file."""

import struct

from managed_ort._native.functions import encode
from managed_ort.errors import InvalidModelError
from managed_ort.graph import reading
from managed_ort.graph.model import Attribute, Graph, Model, Node
from managed_ort.graph.tensors import Tensor
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file import tags, writer
from managed_ort.model_file.wire import Blob
from managed_ort.model_file.writer import Pieces, around, changed, field

_RUNTIME_DOMAIN = "com.microsoft"  # of the runtime's own operators, which have one version
_EDITED_FIELDS = tags.GRAPH_NODE, tags.GRAPH_INITIALIZER, tags.GRAPH_SPARSE


def model_with(model: Model, graph: Graph) -> Pieces:
    """The model, with this in place of its main graph."""
    pieces = changed(model.source, lambda tag, _: [] if tag == tags.MODEL_GRAPH else None)
    if _RUNTIME_DOMAIN not in model.opsets:
        opset = field(tags.OPSET_DOMAIN, encode(_RUNTIME_DOMAIN)) + field(tags.OPSET_VERSION, 1)
        pieces.append(field(tags.MODEL_OPSET, opset))
    return pieces + around(tags.MODEL_GRAPH, _graph(graph))


def _graph(graph: Graph) -> Pieces:
    pieces: Pieces = []
    for node in graph.nodes:
        pieces += around(tags.GRAPH_NODE, _node(node))
    for tensor in graph.initializers.values():
        tag = tags.GRAPH_SPARSE if tensor.is_sparse else tags.GRAPH_INITIALIZER
        pieces += around(tag, _tensor(tensor))
    for message in graph.source:
        pieces += changed(message, _without_edited_fields)
    if not graph.source:  # a branch that a rule built, with float32 outputs
        pieces.append(field(tags.GRAPH_NAME, b"branch"))
        for output in graph.outputs:
            value = writer.tensor_value(encode(output.name), TensorElementType.FLOAT)
            pieces.append(field(tags.GRAPH_OUTPUT, value))
    return pieces


def _without_edited_fields(tag: int, _: Blob) -> Pieces | None:
    return [] if tag in _EDITED_FIELDS else None


def _tensor(tensor: Tensor) -> Pieces:
    if tensor.source is not None:
        return [tensor.source]
    return writer.tensor(encode(tensor.name), tensor.read())


def _node(node: Node) -> Pieces:
    if node.source is not None:
        return [node.source]
    inputs = map(encode, node.inputs)
    pieces: Pieces = [writer.node(encode(node.op_type), inputs, map(encode, node.outputs))]
    if node.name:
        pieces.append(field(tags.NODE_NAME, encode(node.name)))
    if node.domain:
        pieces.append(field(tags.NODE_DOMAIN, encode(node.domain)))
    for name, value in node.attributes.items():
        named: Pieces = [field(tags.ATTRIBUTE_NAME, encode(name)), *_attribute(value)]
        pieces += around(tags.NODE_ATTRIBUTE, named)
    return pieces


def _attribute(value: Attribute) -> Pieces:
    """The type and the value of an attribute, of the kinds that the rules' operators have."""
    if isinstance(value, int):
        return [field(tags.ATTRIBUTE_TYPE, reading.INTEGER), field(tags.ATTRIBUTE_INTEGER, value)]
    if isinstance(value, float):
        number = bytes([tags.ATTRIBUTE_FLOAT]) + struct.pack("<f", value)
        return [field(tags.ATTRIBUTE_TYPE, reading.FLOAT), number]
    if isinstance(value, str):
        text = field(tags.ATTRIBUTE_STRING, encode(value))
        return [field(tags.ATTRIBUTE_TYPE, reading.STRING), text]
    if isinstance(value, Graph):
        body = around(tags.ATTRIBUTE_GRAPH, _graph(value))
        return [field(tags.ATTRIBUTE_TYPE, reading.GRAPH), *body]
    if isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        items = [field(tags.ATTRIBUTE_INTEGERS, int(item)) for item in value]
        return [field(tags.ATTRIBUTE_TYPE, reading.INTEGERS), *items]
    raise InvalidModelError(f"an attribute of the type {type(value).__name__} cannot be written")
