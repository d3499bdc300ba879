"""The one reader of ONNX files: their graphs, nodes and stored tensors, without the weights.

The field numbers are those of onnx.proto. Names stay as bytes, since few are ever shown.
"""

import io
from collections.abc import Iterator
from typing import IO, NamedTuple, Self

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidModelError
from managed_ort.model_file.wire import DAMAGED, FIXED32, VARINT, Blob, Extent, fields, tag, varints

_MODEL_GRAPH, _MODEL_FUNCTION = tag(7), tag(25)
_FUNCTION_NODE, _FUNCTION_DEFAULT = tag(7), tag(11)
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_OUTPUT, _GRAPH_SPARSE = tag(1), tag(5), tag(12), tag(15)
_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR = tag(1), tag(2), tag(4)
_NODE_ATTRIBUTE, _NODE_DOMAIN = tag(5), tag(7)
_ATTRIBUTE_TENSORS, _ATTRIBUTE_GRAPHS = (tag(5), tag(10)), (tag(6), tag(11))
_ATTRIBUTE_SPARSE = tag(22), tag(23)
_ATTRIBUTE_LIST_ITEMS = tag(7, FIXED32), tag(8, VARINT), tag(9)  # floats, integers, strings
_SPARSE_PARTS = tag(1), tag(2)
_TENSOR_SIZE, _TENSOR_SIZES, _TENSOR_TYPE = tag(1, VARINT), tag(1), tag(2, VARINT)
_TENSOR_NAME, _TENSOR_EXTERNAL = tag(8), tag(13)
_TENSOR_PLAIN_DATA = tag(4), tag(9), tag(10)  # float_data, raw_data, double_data
_ENTRY_KEY, _ENTRY_VALUE, _VALUE_NAME = tag(1), tag(2), tag(1)

_DEEPEST_SUBGRAPH = 64  # the runtime's own parser stops at about half of this
_MOST_LIST_ITEMS = 16
_MOST_MODEL_FIELDS = 1_000_000  # metadata entries and functions


class Stored(NamedTuple):
    """A tensor in the file."""

    name: bytes
    element_type: int  # as the file numbers it
    shape: tuple[int, ...]
    data: Blob  # its little-endian bytes; empty if they are encoded otherwise, or external
    external: dict[str, str]  # location, offset and length


class Node:
    """One node, with whatever graphs and tensors its attributes hold."""

    def __init__(self, message: Blob, depth: int) -> None:
        self.inputs: list[bytes] = []  # an optional one that is left out has an empty name
        self.outputs: list[bytes] = []
        self.subgraphs: list[Graph] = []
        self.tensors: list[Blob] = []
        operator = domain = b""
        for field, _, contents in fields(message):
            if field == _NODE_INPUT:
                self.inputs.append(bytes(contents))
            elif field == _NODE_OUTPUT:
                self.outputs.append(bytes(contents))
            elif field == _NODE_OPERATOR:
                operator = bytes(contents)
            elif field == _NODE_ATTRIBUTE:
                self.read_attribute(contents, depth)
            elif field == _NODE_DOMAIN:
                domain = bytes(contents)
        # `Add` in the standard domain, and `ai.onnx.ml.ZipMap` in another.
        self.operator = operator if domain in (b"", b"ai.onnx") else domain + b"." + operator

    def read_attribute(self, message: Blob, depth: int) -> None:
        for count, (field, _, contents) in enumerate(fields(message)):
            if count > _MOST_LIST_ITEMS and field in _ATTRIBUTE_LIST_ITEMS:
                return  # an attribute has one value, and a forest's lists have millions of items
            if field in _ATTRIBUTE_TENSORS:
                self.tensors.append(contents)
            elif field in _ATTRIBUTE_SPARSE:
                self.tensors += _all(contents, *_SPARSE_PARTS)
            elif field in _ATTRIBUTE_GRAPHS:
                self.subgraphs.append(Graph(depth + 1).read(contents))


class Graph:
    """A graph, or a function's body.

    Parsing every node would add a tenth to the time that a model takes to open. So nodes stay
    encoded, and a search parses only those whose bytes hold one of its words.
    """

    def __init__(self, depth: int = 0) -> None:
        if depth > _DEEPEST_SUBGRAPH:
            raise InvalidModelError(f"its subgraphs are nested more than {_DEEPEST_SUBGRAPH} deep")
        self._depth = depth
        self._nodes: list[bytes | Node] = []
        self._initializers: list[Blob] = []
        self._sparse_parts: list[Blob] = []
        self._outputs: list[Blob] = []

    def read(self, message: Blob) -> Self:
        for field, _, contents in fields(message):
            if field == _GRAPH_NODE:
                self._add_node(contents)
            elif field == _GRAPH_INITIALIZER:
                self._initializers.append(contents)
            elif field == _GRAPH_OUTPUT:
                self._outputs.append(contents)
            elif field == _GRAPH_SPARSE:
                self._sparse_parts += _all(contents, *_SPARSE_PARTS)
        return self

    def read_function(self, message: Blob) -> Self:
        defaults = Node(b"", 0)  # stands for the default values of the function's attributes
        for field, _, contents in fields(message):
            if field == _FUNCTION_NODE:
                self._add_node(contents)
            elif field == _FUNCTION_DEFAULT:
                defaults.read_attribute(contents, 0)
        self._nodes.append(defaults)
        return self

    def _add_node(self, message: Blob) -> None:
        if not message:
            raise InvalidModelError(DAMAGED)
        self._nodes.append(message if isinstance(message, bytes) else Node(message, self._depth))

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def nodes(self, *words: bytes) -> Iterator[Node]:
        """The nodes in order. Given words, it may leave out any that mention none of them."""
        text = b"".join([node for node in self._nodes if type(node) is bytes]) if words else b""
        found = [word for word in words if word in text] if words else [b""]
        for node in self._nodes:
            if isinstance(node, Node):
                yield node
            elif found and any(word in node for word in found):
                yield Node(node, self._depth)

    def walk(self, *words: bytes) -> Iterator["Graph | Node"]:
        """This graph and its `nodes`, each followed by the walks of its subgraphs."""
        yield self
        for node in self.nodes(*words):
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk(*words)

    @property
    def tensors(self) -> list[Blob]:
        return self._initializers + self._sparse_parts

    def initializers(self) -> Iterator[Stored]:
        return map(_stored, self._initializers)

    def output_names(self) -> list[bytes]:
        return [_last(output, _VALUE_NAME) for output in self._outputs]


class ModelFile:
    """A model's structure, which can be read for as long as the file stays open."""

    def __init__(self, file: IO[bytes]) -> None:
        self.graph = Graph()
        self.functions: list[Graph] = []
        whole = Extent(file, 0, file.seek(0, io.SEEK_END))
        for count, (field, _, contents) in enumerate(fields(whole)):
            if field == _MODEL_GRAPH:
                self.graph.read(contents)  # protobuf merges a message that is given twice
            elif field == _MODEL_FUNCTION:
                self.functions.append(Graph().read_function(contents))
            if count > _MOST_MODEL_FIELDS:
                raise InvalidModelError(DAMAGED)

    def walk(self, *words: bytes) -> Iterator[Graph | Node]:
        """`Graph.walk` over the main graph and the functions."""
        for graph in self.graph, *self.functions:
            yield from graph.walk(*words)

    def external_files(self) -> list[str]:
        """The locations of all external data, wherever its tensor stands."""
        locations = {
            _stored(tensor).external.get("location", "")
            for part in self.walk(b"location")
            for tensor in part.tensors
            if isinstance(tensor, Extent) or b"location" in tensor
        }
        return sorted(locations - {""})


def _stored(message: Blob) -> Stored:
    name, element_type, shape, external = b"", 0, [], {}
    data: Blob = b""
    for field, number, contents in fields(message):
        if field == _TENSOR_SIZE:
            shape.append(number)
        elif field == _TENSOR_SIZES:
            shape += varints(bytes(contents))
        elif field == _TENSOR_TYPE:
            element_type = number
        elif field == _TENSOR_NAME:
            name = bytes(contents)
        elif field in _TENSOR_PLAIN_DATA:
            data = contents
        elif field == _TENSOR_EXTERNAL:
            external[decode(_last(contents, _ENTRY_KEY))] = decode(_last(contents, _ENTRY_VALUE))
    return Stored(name, element_type, tuple(shape), data, external)


def _all(message: Blob, *wanted: int) -> list[Blob]:
    return [contents for field, _, contents in fields(message) if field in wanted]


def _last(message: Blob, wanted: int) -> bytes:
    """A text field. When it is given twice, the last one counts."""
    return bytes([b"", *_all(message, wanted)][-1])
