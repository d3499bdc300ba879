"""The changes that are made to a model on its way to the runtime. Its file is never changed."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from managed_ort._native.functions import decode, encode
from managed_ort._untyped import Array
from managed_ort.errors import InvalidArgumentError, InvalidModelError, unknown_name
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Labels
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.model_file import tags, writer
from managed_ort.model_file.declarations import value_of
from managed_ort.model_file.reader import (
    Graph,
    ModelFile,
    Node,
    Stored,
    element_type_numbered,
    entry,
    stored,
)
from managed_ort.model_file.wire import Blob, Extent, fields, integers, parts, text
from managed_ort.model_file.writer import Pieces, around, changed, field

_ZIP_MAP = b"ai.onnx.ml.ZipMap"
_FORESTS = b"ai.onnx.ml.TreeEnsembleClassifier", b"ai.onnx.ml.TreeEnsembleRegressor"
_NAMED_BY = {  # the fields of a graph that stand for a tensor, and where they have its name
    tags.GRAPH_NODE: tags.NODE_OUTPUT,
    tags.GRAPH_OUTPUT: tags.VALUE_NAME,
    tags.GRAPH_VALUE: tags.VALUE_NAME,
}
# For each kind of message, the fields that lead to stored tensors, and their own kind.
_TOWARDS_TENSORS = {
    "model": {tags.MODEL_GRAPH: "graph", tags.MODEL_FUNCTION: "function"},
    "function": {tags.FUNCTION_NODE: "node", tags.FUNCTION_DEFAULT: "attribute"},
    "graph": {
        tags.GRAPH_NODE: "node",
        tags.GRAPH_INITIALIZER: "tensor",
        tags.GRAPH_SPARSE: "sparse",
    },
    "node": {tags.NODE_ATTRIBUTE: "attribute"},
    "attribute": dict.fromkeys(tags.ATTRIBUTE_TENSORS, "tensor")
    | dict.fromkeys(tags.ATTRIBUTE_GRAPHS, "graph")
    | dict.fromkeys(tags.ATTRIBUTE_SPARSE, "sparse"),
    "sparse": dict.fromkeys(tags.SPARSE_PARTS, "tensor"),
}
_TensorChange = Callable[[Blob, Stored], Pieces]  # from its message to the fields of a new one


class Lift(NamedTuple):
    """A ZipMap that is left out, so that its output has the scores that it would have read."""

    scores: bytes
    labels: Labels
    declared: NodeMetadata  # the sequence of maps


def add_outputs(graph: Graph, names: Sequence[str]) -> list[bytes]:
    """Make tensors outputs of a graph that was read. Returns those that were not already."""
    known = dict.fromkeys(map(decode, graph.tensor_names()))
    for name in names:
        if name not in known:
            raise InvalidArgumentError(f"extra_outputs: {_not_found(name, graph, list(known))}")
    present = set(graph.output_names())
    added = [name for name in dict.fromkeys(map(encode, names)) if name not in present]
    graph.outputs += [field(tags.VALUE_NAME, name) for name in added]
    return added


def _not_found(name: str, graph: Graph, known: list[str]) -> str:
    inner = (part for part in graph.walk() if isinstance(part, Graph))
    if any(encode(name) in subgraph.tensor_names() for subgraph in inner):
        return f"{name!r} is inside a subgraph, and only the main graph's tensors can be outputs"
    return unknown_name("tensor", name, known)


def final_zip_maps(graph: Graph) -> dict[bytes, Lift]:
    """By output. One that is at all unusual stays, for the runtime to run or to refuse."""
    lifts, outputs = {}, dict(zip(graph.output_names(), graph.outputs, strict=True))
    for node in graph.nodes(b"ZipMap"):
        if node.operator == _ZIP_MAP and len(node.inputs) == len(node.outputs) == 1:
            name, labels = node.outputs[0], _labels(node)
            if labels and name in outputs and (maps := _as_maps(value_of(outputs[name]), labels)):
                lifts[name] = Lift(node.inputs[0], labels, maps)
    read = {name for part in graph.walk(*lifts) if isinstance(part, Node) for name in part.inputs}
    return {name: lift for name, lift in lifts.items() if name not in read}


def _labels(node: Node) -> Labels:
    try:
        match list(node.attributes().items()):
            case [(b"classlabels_int64s", attribute)]:
                return tuple(integers(attribute, tags.ATTRIBUTE_INTEGERS))
            case [(b"classlabels_strings", attribute)]:
                found = parts(attribute, tags.ATTRIBUTE_STRINGS)
                return tuple(bytes(label).decode() for label in found)
    except UnicodeDecodeError:
        pass
    return ()


def _as_maps(declared: NodeMetadata, labels: Labels) -> NodeMetadata | None:
    """What the runtime would say of a ZipMap's output, unless the file contradicts that."""
    keys = TensorElementType.STRING if isinstance(labels[0], str) else TensorElementType.INT64
    values = declared.contained and declared.contained.contained
    floats = NodeMetadata(
        "", OnnxValueType.TENSOR, TensorElementType.FLOAT, values.shape if values else None
    )
    row = NodeMetadata("", OnnxValueType.MAP, key_type=keys, contained=floats)
    maps = NodeMetadata(declared.name, OnnxValueType.SEQUENCE, contained=row)
    return maps if declared == maps or declared.value_type is OnnxValueType.UNKNOWN else None


def rewritten(
    model: ModelFile,
    added: Sequence[bytes],
    lifts: Mapping[bytes, Lift],
    locations: Mapping[str, str],
) -> Pieces:
    """The model with more outputs, without some ZipMaps, and with new names for external data."""

    def relocate(kind: str, tag: int, contents: Blob) -> Pieces | None:
        change = functools.partial(_relocated, locations)
        return _in_tensors(change, kind, tag, contents) if locations else None

    def output(name: bytes) -> bytes:
        typed = name in lifts  # the runtime infers the type of any other
        floats = writer.tensor_value(name, TensorElementType.FLOAT)
        return field(tags.GRAPH_OUTPUT, floats if typed else field(tags.VALUE_NAME, name))

    def in_graph(tag: int, contents: Blob) -> Pieces | None:
        naming = _NAMED_BY.get(tag) if lifts else None
        if not naming or (name := text(contents, naming)) not in lifts:
            slimmed = _slimmed(contents) if tag == tags.GRAPH_NODE and not locations else None
            return slimmed or relocate("graph", tag, contents)
        if tag == tags.GRAPH_NODE:  # The output keeps its name, and the optimiser drops this node.
            return [field(tag, writer.node(b"Identity", [lifts[name].scores], [name]))]
        return [output(name)] if tag == tags.GRAPH_OUTPUT else []

    def in_model(tag: int, contents: Blob) -> Pieces | None:
        if tag == tags.MODEL_GRAPH:
            return around(tag, changed(contents, in_graph))
        return relocate("model", tag, contents)

    # Protobuf merges a second graph into the first.
    return [*changed(model.whole, in_model), field(tags.MODEL_GRAPH, b"".join(map(output, added)))]


def _slimmed(node: Blob) -> Pieces | None:
    """A large forest without its hit rates, an optional hint that the runtime never uses.

    They are an eighth of the file. Not parsing them pays for most of the copy that a rewrite needs.
    """
    if not isinstance(node, Extent) or Node(node, 0).operator not in _FORESTS:
        return None

    def in_node(tag: int, contents: Blob) -> Pieces | None:
        first = next(fields(contents), None) if tag == tags.NODE_ATTRIBUTE else None
        return [] if first and first[::2] == (tags.ATTRIBUTE_NAME, b"nodes_hitrates") else None

    return around(tags.GRAPH_NODE, changed(node, in_node))


def _in_tensors(change: _TensorChange, kind: str, tag: int, contents: Blob) -> Pieces | None:
    """A field of this kind of message, with a change to each external tensor within it."""
    inner = _TOWARDS_TENSORS[kind].get(tag)
    if not (inner and _may_hold(contents, b"location")):
        return None
    if inner != "tensor":
        return around(tag, changed(contents, functools.partial(_in_tensors, change, inner)))
    tensor = stored(contents)
    return around(tag, change(contents, tensor)) if "location" in tensor.external else None


def _relocated(locations: Mapping[str, str], message: Blob, tensor: Stored) -> Pieces:
    def in_tensor(tag: int, contents: Blob) -> Pieces | None:
        key, value = entry(contents) if tag == tags.TENSOR_EXTERNAL else ("", "")
        if key == "location" and value in locations:
            return around(tag, [contents, field(tags.ENTRY_VALUE, encode(locations[value]))])
        return None

    return changed(message, in_tensor)


def with_nested_weights(model: ModelFile, files: Mapping[str, Array]) -> Pieces | None:
    """The model with all external data written in, but for the main graph's initializers.

    None if there is no such data.
    """
    inlined = []

    def inline(message: Blob, tensor: Stored) -> Pieces:
        inlined.append(tensor.name)
        rest = changed(message, lambda tag, _: [] if tag == tags.TENSOR_EXTERNAL else None)
        data = _external_bytes(tensor, files[tensor.external["location"]])
        return [*rest, field(tags.TENSOR_PLACE, 0), field(tags.TENSOR_RAW_DATA, data)]

    def in_graph(tag: int, contents: Blob) -> Pieces | None:
        return (
            None if tag == tags.GRAPH_INITIALIZER else _in_tensors(inline, "graph", tag, contents)
        )

    def in_model(tag: int, contents: Blob) -> Pieces | None:
        if tag == tags.MODEL_GRAPH:
            return around(tag, changed(contents, in_graph))
        return _in_tensors(inline, "model", tag, contents)

    pieces = changed(model.whole, in_model)
    return pieces if inlined else None


def _external_bytes(tensor: Stored, file: Array) -> bytes:
    size = (math.prod(tensor.shape) * element_type_numbered(tensor.element_type).bits + 7) // 8
    offset = tensor.external.get("offset", "0")
    if not (offset.isdecimal() and len(offset) < 20 and int(offset) + size <= len(file)):
        location = tensor.external["location"]
        raise InvalidModelError(f"{decode(tensor.name)!r} lies past the end of {location!r}")
    return file[int(offset) : int(offset) + size].tobytes()


def for_a_trial(model: ModelFile, last: Collection[bytes]) -> Pieces:
    """The model with each large or external initializer of its main graph as an input.

    Nodes whose operators are named in `last` move to the end, which the runtime accepts.
    """
    inputs = {text(each, tags.VALUE_NAME) for each in model.graph.inputs}
    moved: Pieces = []

    def in_graph(tag: int, contents: Blob) -> Pieces | None:
        if tag == tags.GRAPH_NODE and last and text(contents, tags.NODE_OPERATOR) in last:
            moved.extend(around(tag, [contents]))
            return []
        if tag != tags.GRAPH_INITIALIZER:
            return None
        name, element_type, shape, _, external = stored(contents)
        if not (external or isinstance(contents, Extent)):
            return None
        value = writer.tensor_value(name, element_type, shape)
        return [] if name in inputs else [field(tags.GRAPH_INPUT, value)]

    def in_model(tag: int, contents: Blob) -> Pieces | None:
        return around(tag, changed(contents, in_graph)) if tag == tags.MODEL_GRAPH else None

    return changed(model.whole, in_model) + around(tags.MODEL_GRAPH, moved)


def _may_hold(contents: Blob, word: bytes) -> bool:
    return isinstance(contents, Extent) or word in contents
