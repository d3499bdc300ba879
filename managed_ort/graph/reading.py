"""Makes a `Model` from an ONNX file, without reading its weights or the lists of a forest."""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

import attrs
import numpy as np

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidModelError
from managed_ort.graph.model import Attribute, Function, Graph, Model, Node, Reference, Undecoded
from managed_ort.graph.tensors import ReadExternal, read_sparse_tensor, read_tensor
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.model_file import tags
from managed_ort.model_file.declarations import FIRST_IR_WITH_OVERRIDES, opsets_of, value_of
from managed_ort.model_file.reader import DEEPEST_SUBGRAPH, MOST_LIST_ITEMS, operator_in
from managed_ort.model_file.wire import (
    Blob,
    Extent,
    fields,
    fixed_width,
    integer,
    integers,
    merged,
    parts,
    text,
)

# The numbers of AttributeProto.AttributeType.
FLOAT, INTEGER, STRING, TENSOR, GRAPH, FLOATS, INTEGERS, STRINGS = range(1, 9)
SPARSE_TENSOR = 11


def read_model(file: IO[bytes] | bytes, read_external: ReadExternal | None = None) -> Model:
    """Without `read_external`, a tensor with external data has a shape but cannot be read."""
    whole = file if isinstance(file, bytes) else Extent(file, 0, file.seek(0, io.SEEK_END))
    reader = _Reader(read_external)
    graphs = []
    opsets = []
    functions = {}
    ir_version = 0
    for field, number, contents in fields(whole):
        if field == tags.MODEL_GRAPH:
            graphs.append(contents)
        elif field == tags.MODEL_OPSET:
            opsets.append(contents)
        elif field == tags.MODEL_FUNCTION:
            functions[_function_key(contents)] = reader.function(contents)
        elif field == tags.MODEL_IR_VERSION:
            ir_version = number
    graph = reader.graph(graphs)
    if ir_version < FIRST_IR_WITH_OVERRIDES:
        inputs = tuple(each for each in graph.inputs if each.name not in graph.initializers)
        graph = attrs.evolve(graph, inputs=inputs)
    return Model(graph, opsets_of(opsets), functions, ir_version, whole)


def _function_key(message: Blob) -> tuple[str, str]:
    operator = operator_in(text(message, tags.FUNCTION_DOMAIN), text(message, tags.FUNCTION_NAME))
    return decode(operator), decode(text(message, tags.FUNCTION_OVERLOAD))


@attrs.frozen
class _Reader:
    """Reads the parts of one graph."""

    read_external: ReadExternal | None
    depth: int = 0

    def graph(self, messages: Sequence[Blob]) -> Graph:
        if self.depth > DEEPEST_SUBGRAPH:
            raise InvalidModelError(f"its subgraphs are nested more than {DEEPEST_SUBGRAPH} deep")
        nodes = []
        inputs = []
        outputs = []
        tensors = []
        for message in messages:
            for field, _, contents in fields(message):
                if field == tags.GRAPH_NODE:
                    nodes.append(self.node(contents))
                elif field == tags.GRAPH_INITIALIZER:
                    tensors.append(read_tensor(contents, self.read_external))
                elif field == tags.GRAPH_SPARSE:
                    tensors.append(read_sparse_tensor(contents, self.read_external))
                elif field == tags.GRAPH_INPUT:
                    inputs.append(value_of(contents))
                elif field == tags.GRAPH_OUTPUT:
                    outputs.append(value_of(contents))
        initializers = {tensor.name: tensor for tensor in tensors}
        return Graph(tuple(nodes), tuple(inputs), tuple(outputs), initializers, tuple(messages))

    def function(self, message: Blob) -> Function:
        def untyped(field: int) -> tuple[NodeMetadata, ...]:
            names = (decode(bytes(name)) for name in parts(message, field))
            return tuple(NodeMetadata(name, OnnxValueType.UNKNOWN) for name in names)

        nodes = tuple(map(self.node, parts(message, tags.FUNCTION_NODE)))
        body = Graph(nodes, untyped(tags.FUNCTION_INPUT), untyped(tags.FUNCTION_OUTPUT), {})
        defaults = StoredAttributes(parts(message, tags.FUNCTION_DEFAULT), self)
        return Function(body, defaults, opsets_of(parts(message, tags.FUNCTION_OPSET)))

    def node(self, message: Blob) -> Node:
        inputs = []
        outputs = []
        attributes = []
        texts = {}
        for field, _, contents in fields(message):
            if field == tags.NODE_INPUT:
                inputs.append(decode(bytes(contents)))
            elif field == tags.NODE_OUTPUT:
                outputs.append(decode(bytes(contents)))
            elif field == tags.NODE_ATTRIBUTE:
                attributes.append(contents)
            else:
                texts[field] = decode(bytes(contents))
        stored = StoredAttributes(attributes, self)
        domain = texts.get(tags.NODE_DOMAIN, "")
        return Node(
            op_type=texts.get(tags.NODE_OPERATOR, ""),
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            attributes=stored,
            domain="" if domain == "ai.onnx" else domain,
            name=texts.get(tags.NODE_NAME, ""),
            overload=texts.get(tags.NODE_OVERLOAD, ""),
            subgraph_names=stored.subgraph_names,
            source=message,
        )

    def attribute(self, message: Blob) -> Attribute:
        kind = 0
        for field, number, contents in fields(message):
            if field == tags.ATTRIBUTE_TYPE:
                kind = number
            elif field == tags.ATTRIBUTE_REFERENCE and contents:
                return Reference(decode(bytes(contents)))
        if kind == INTEGER:
            return integer(message, tags.ATTRIBUTE_INTEGER)
        if kind == INTEGERS:
            return tuple(integers(message, tags.ATTRIBUTE_INTEGERS))
        if kind == FLOAT:
            data = bytes(4) + fixed_width(message, tags.ATTRIBUTE_FLOAT)
            return float(struct.unpack("<f", data[-4:])[0])
        if kind == FLOATS:
            data = fixed_width(message, tags.ATTRIBUTE_FLOATS)
            return tuple(np.frombuffer(data, "<f4", len(data) // 4).tolist())
        if kind == STRING:
            return decode(text(message, tags.ATTRIBUTE_STRING))
        if kind == STRINGS:
            return tuple(decode(bytes(each)) for each in parts(message, tags.ATTRIBUTE_STRINGS))
        if kind == TENSOR:
            return read_tensor(merged(message, tags.ATTRIBUTE_TENSOR), self.read_external)
        if kind == SPARSE_TENSOR:
            sparse = merged(message, tags.ATTRIBUTE_SPARSE_TENSOR)
            return read_sparse_tensor(sparse, self.read_external)
        if kind == GRAPH:
            inner = _Reader(self.read_external, self.depth + 1)
            return inner.graph(parts(message, tags.ATTRIBUTE_GRAPH))
        return Undecoded()


class StoredAttributes(Mapping[str, Attribute]):
    """The attributes of a node in a file. Each is decoded when it is first asked for."""

    def __init__(self, messages: list[Blob], reader: _Reader) -> None:
        self.sources: dict[str, Blob] = {}
        """Each AttributeProto, by its name."""
        self.subgraph_names: tuple[str, ...] = ()
        self._reader = reader
        self._decoded: dict[str, Attribute] = {}
        for message in messages:
            self._add(message)

    def _add(self, message: Blob) -> None:
        name = ""
        holds_graph = False
        for count, (field, _, contents) in enumerate(fields(message)):
            if field == tags.ATTRIBUTE_NAME:
                name = decode(bytes(contents))
            elif field == tags.ATTRIBUTE_GRAPH:
                holds_graph = True
            elif name and count > MOST_LIST_ITEMS:
                break  # a forest's lists have millions of items
        self.sources[name] = message
        if holds_graph:
            self.subgraph_names += (name,)

    def __getitem__(self, name: str) -> Attribute:
        if name not in self._decoded:
            self._decoded[name] = self._reader.attribute(self.sources[name])
        return self._decoded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)
