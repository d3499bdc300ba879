"""Skims an ONNX file for its graphs, nodes and stored tensors, and leaves the weights unread.

Every open goes through here, so it decodes as little as it can. Names stay as bytes.
"""

import io
from collections.abc import Iterator
from typing import IO, NamedTuple, Self

from managed_ort._native.functions import decode
from managed_ort._protobuf import LENGTH
from managed_ort.errors import InvalidModelError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file import tags
from managed_ort.model_file.wire import DAMAGED, Blob, Extent, fields, merged, parts, text, varints

DEEPEST_SUBGRAPH = 64  # the runtime's own parser stops at about half of this
MOST_LIST_ITEMS = 16  # after which an attribute is known to hold a list, and nothing else
_MOST_OFFSET_DIGITS = 19
_MOST_MODEL_FIELDS = 1_000_000  # metadata entries and functions
_C_CODES = {24: 26, 25: 24, 26: 25}  # where the file format and the C API number types differently


class Stored(NamedTuple):
    """A tensor in the file."""

    name: bytes
    element_type: int  # as the file numbers it
    shape: tuple[int, ...]
    data: Blob  # its little-endian bytes; empty if they are encoded otherwise, or external
    external: dict[str, str]  # location, offset and length; empty if the data is not external

    @property
    def external_offset(self) -> int | None:
        """Where its data starts in its external file. None if that is not a usable number."""
        offset = self.external.get("offset", "0")
        return int(offset) if offset.isdecimal() and len(offset) <= _MOST_OFFSET_DIGITS else None


def element_type_numbered(code: int) -> TensorElementType:
    """The element type that has this number in a file."""
    return TensorElementType(_C_CODES.get(code, code))


def operator_in(domain: bytes, name: bytes) -> bytes:
    """`Add` in the standard domain, and `ai.onnx.ml.ZipMap` in another."""
    return name if domain in (b"", b"ai.onnx") else domain + b"." + name


class Node:
    """One node, with whatever graphs and tensors its attributes hold."""

    def __init__(self, message: Blob, depth: int) -> None:
        self.inputs: list[bytes] = []  # an optional one that is left out has an empty name
        self.outputs: list[bytes] = []
        self.subgraphs: list[Graph] = []
        self.tensors: list[Blob] = []
        self.message = message
        op_type = b""
        domain = b""
        for field, _, contents in fields(message):
            if field == tags.NODE_INPUT:
                self.inputs.append(bytes(contents))
            elif field == tags.NODE_OUTPUT:
                self.outputs.append(bytes(contents))
            elif field == tags.NODE_OPERATOR:
                op_type = bytes(contents)
            elif field == tags.NODE_ATTRIBUTE:
                self.read_attribute(contents, depth)
            elif field == tags.NODE_DOMAIN:
                domain = bytes(contents)
        self.operator = operator_in(domain, op_type)

    def attributes(self) -> dict[bytes, Blob]:
        """Each attribute's message, by its name. This reads through their lists."""
        found = parts(self.message, tags.NODE_ATTRIBUTE)
        return {text(attribute, tags.ATTRIBUTE_NAME): attribute for attribute in found}

    def read_attribute(self, message: Blob, depth: int) -> None:
        """Adds the tensors and graphs that an attribute holds."""
        single_tensors = []
        for count, (field, _, contents) in enumerate(fields(message)):
            if count > MOST_LIST_ITEMS and field in tags.ATTRIBUTE_LIST_ITEMS:
                break  # an attribute has one value, and a forest's lists have millions of items
            if field in (tags.ATTRIBUTE_TENSOR, tags.ATTRIBUTE_SPARSE_TENSOR):
                single_tensors.append(contents)
            if field in tags.ATTRIBUTE_TENSORS:
                self.tensors.append(contents)
            elif field in tags.ATTRIBUTE_SPARSE:
                self.tensors += _parts_of_sparse(contents)
            elif field in tags.ATTRIBUTE_GRAPHS:
                self.subgraphs.append(Graph(depth + 1).read(contents))
        _refuse_pieces(single_tensors)


class Graph:
    """A graph, or a function's body.

    Parsing every node would add a tenth to the time that a model takes to open. So nodes stay
    encoded, and a search parses only those whose bytes hold one of its words.
    """

    def __init__(self, depth: int = 0) -> None:
        if depth > DEEPEST_SUBGRAPH:
            raise InvalidModelError(f"its subgraphs are nested more than {DEEPEST_SUBGRAPH} deep")
        self._depth = depth
        self._nodes: list[bytes | Node] = []
        self._initializers: list[Blob] = []
        self._sparse: list[Blob] = []
        self._value_infos: list[Blob] = []
        self.outputs: list[Blob] = []
        self.others: list[tuple[int, Blob]] = []  # its inputs, name and doc string, by tag

    def read(self, message: Blob) -> Self:
        """Adds the fields of a GraphProto."""
        for field, _, contents in fields(message):
            if field == tags.GRAPH_NODE:
                self._add_node(contents)
            elif field == tags.GRAPH_INITIALIZER:
                self._initializers.append(contents)
            elif field == tags.GRAPH_OUTPUT:
                self.outputs.append(contents)
            elif field == tags.GRAPH_SPARSE:
                self._sparse.append(contents)
            elif field == tags.GRAPH_VALUE:
                self._value_infos.append(contents)
            else:
                self.others.append((field, contents))
        return self

    def read_function(self, message: Blob) -> Self:
        """Adds the nodes of a FunctionProto."""
        defaults = Node(b"", 0)  # stands for the default values of the function's attributes
        for field, _, contents in fields(message):
            if field == tags.FUNCTION_NODE:
                self._add_node(contents)
            elif field == tags.FUNCTION_DEFAULT:
                defaults.read_attribute(contents, 0)
        self._nodes.append(defaults)
        return self

    def _add_node(self, message: Blob) -> None:
        if not message:
            raise InvalidModelError(DAMAGED)
        # A large node is parsed at once, since its bytes are not in memory to be searched.
        self._nodes.append(message if isinstance(message, bytes) else Node(message, self._depth))

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def nodes(self, *words: bytes) -> Iterator[Node]:
        """The nodes in order. Given words, it may leave out any that mention none of them."""
        present = self._words_present(words) if words else []
        for node in self._nodes:
            if isinstance(node, Node):
                yield node
            elif not words or (present and any(word in node for word in present)):
                yield Node(node, self._depth)

    def _words_present(self, words: tuple[bytes, ...]) -> list[bytes]:
        """One search of all the nodes together rules out most words."""
        encoded = b"".join([node for node in self._nodes if isinstance(node, bytes)])
        return [word for word in words if word in encoded]

    def fields(self) -> Iterator[tuple[int, Blob]]:
        """The tag and the message of each node, initializer, input, output and value_info."""
        for node in self._nodes:
            yield tags.GRAPH_NODE, node.message if isinstance(node, Node) else node
        for tag, messages in [
            (tags.GRAPH_INITIALIZER, self._initializers),
            (tags.GRAPH_SPARSE, self._sparse),
            (tags.GRAPH_INPUT, self.inputs),
            (tags.GRAPH_OUTPUT, self.outputs),
            (tags.GRAPH_VALUE, self._value_infos),
        ]:
            for message in messages:
                yield tag, message

    def parse_all(self) -> None:
        """For a reader that will go over every node more than once."""
        self._nodes = list(self.nodes())

    def walk(self, *words: bytes) -> Iterator["Graph | Node"]:
        """This graph and its `nodes`, each followed by the walks of its subgraphs."""
        yield self
        for node in self.nodes(*words):
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk(*words)

    @property
    def tensors(self) -> list[Blob]:
        """Its initializers, with the values and the indices of each sparse one."""
        return self._initializers + [
            part for each in self._sparse for part in _parts_of_sparse(each)
        ]

    def initializers(self) -> Iterator[Stored]:
        return map(stored, self._initializers)

    def output_names(self) -> list[bytes]:
        return [text(output, tags.VALUE_NAME) for output in self.outputs]

    @property
    def inputs(self) -> list[Blob]:
        return [contents for field, contents in self.others if field == tags.GRAPH_INPUT]

    def stored_names(self) -> list[bytes]:
        """The names of the initializers, dense and sparse."""
        sparse = [merged(each, tags.SPARSE_VALUES) for each in self._sparse]
        names = (text(tensor, tags.TENSOR_NAME) for tensor in self._initializers + sparse)
        return [name for name in names if name]

    def tensor_names(self) -> list[bytes]:
        """Its inputs, its initializers, and then what its nodes compute, in their order."""
        given = [text(each, tags.VALUE_NAME) for each in self.inputs]
        computed = [name for node in self.nodes() for name in node.outputs if name]
        return list(dict.fromkeys(given + self.stored_names() + computed))


class ModelFile:
    """A model's structure, which can be read for as long as the file stays open."""

    def __init__(self, file: IO[bytes]) -> None:
        self.graph = Graph()
        self.functions: list[Graph] = []
        self.function_messages: list[Blob] = []
        self.opsets: list[Blob] = []
        self.ir_version = 0
        self.whole = Extent(file, 0, file.seek(0, io.SEEK_END))
        for count, (field, number, contents) in enumerate(fields(self.whole)):
            if field == tags.MODEL_GRAPH:
                self.graph.read(contents)  # protobuf merges a message that is given twice
            elif field == tags.MODEL_FUNCTION:
                self.functions.append(Graph().read_function(contents))
                self.function_messages.append(contents)
            elif field == tags.MODEL_OPSET:
                self.opsets.append(contents)
            elif field == tags.MODEL_IR_VERSION:
                self.ir_version = number
            if count > _MOST_MODEL_FIELDS:
                raise InvalidModelError(DAMAGED)

    def walk(self, *words: bytes) -> Iterator[Graph | Node]:
        """`Graph.walk` over the main graph and the functions."""
        for graph in self.graph, *self.functions:
            yield from graph.walk(*words)

    def external_files(self) -> list[str]:
        """The locations of all external data, wherever its tensor stands."""
        locations = {
            stored(tensor).external.get("location", "")
            for part in self.walk(b"location")
            for tensor in part.tensors
            if isinstance(tensor, Extent) or b"location" in tensor
        }
        return sorted(locations - {""})


def _parts_of_sparse(message: Blob) -> list[Blob]:
    """The tensors of a SparseTensorProto: its values and its indices."""
    values = parts(message, tags.SPARSE_VALUES)
    indices = parts(message, tags.SPARSE_INDICES)
    _refuse_pieces(values)
    _refuse_pieces(indices)
    return values + indices


def _refuse_pieces(pieces: list[Blob]) -> None:
    """Protobuf merges a tensor that is given twice, which no tool writes.

    One piece could name an external file and another mark the tensor as external. Each would look
    harmless by itself, and the runtime would read a file that nobody had checked.
    """
    if len(pieces) > 1:
        raise InvalidModelError(DAMAGED)


def stored(message: Blob) -> Stored:
    """From a TensorProto."""
    name = b""
    element_type = 0
    shape = []
    external: dict[str, str] = {}
    data: Blob = b""
    is_external = False
    for field, number, contents in fields(message):
        if field == tags.TENSOR_SIZES:
            shape.append(number)
        elif field == tags.TENSOR_SIZES | LENGTH:
            shape += varints(bytes(contents))
        elif field == tags.TENSOR_TYPE:
            element_type = number
        elif field == tags.TENSOR_NAME:
            name = bytes(contents)
        elif field in tags.TENSOR_PLAIN_DATA:
            data = contents
        elif field == tags.TENSOR_EXTERNAL:
            external.update([entry(contents)])
        elif field == tags.TENSOR_PLACE:
            # Protobuf reads an enum as 32 bits, and ignores a value that the enum does not have.
            is_external = {0: False, 1: True}.get(number & 0xFFFFFFFF, is_external)
    # A tool that moves the data inline may leave the entries behind. The runtime ignores them.
    return Stored(name, element_type, tuple(shape), data, external if is_external else {})


def leading_name(attribute: Blob) -> bytes:
    """An attribute's name, if that is its first field, as every tool writes it.

    Looking any further would mean reading through a list that may have millions of items.
    """
    for field, _, contents in fields(attribute):
        return bytes(contents) if field == tags.ATTRIBUTE_NAME else b""
    return b""


def entry(message: Blob) -> tuple[str, str]:
    """The key and the value of a StringStringEntryProto."""
    return decode(text(message, tags.ENTRY_KEY)), decode(text(message, tags.ENTRY_VALUE))
