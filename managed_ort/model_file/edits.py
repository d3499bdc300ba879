"""The changes that are made to a model on its way to the runtime. Its file is never changed."""

import functools
from collections.abc import Collection, Mapping, Sequence

from managed_ort._native.functions import decode, encode
from managed_ort.errors import InvalidArgumentError, unknown_name
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file import external, tags, writer
from managed_ort.model_file.reader import Graph, ModelFile, Node, leading_name, stored
from managed_ort.model_file.wire import Blob, Extent, text
from managed_ort.model_file.writer import Pieces, around, changed, field
from managed_ort.model_file.zip_maps import Lift

_FORESTS = b"ai.onnx.ml.TreeEnsembleClassifier", b"ai.onnx.ml.TreeEnsembleRegressor"
_NAMED_BY = {  # the fields of a graph that stand for a tensor, and where they have its name
    tags.GRAPH_NODE: tags.NODE_OUTPUT,
    tags.GRAPH_OUTPUT: tags.VALUE_NAME,
    tags.GRAPH_VALUE: tags.VALUE_NAME,
}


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


def rewritten(
    model: ModelFile,
    added: Sequence[bytes],
    lifts: Mapping[bytes, Lift],
    locations: Mapping[str, str],
) -> Pieces:
    """The model with more outputs, without some ZipMaps, and with new names for external data."""
    relocate = functools.partial(external.relocate, locations)

    def output(name: bytes) -> bytes:
        if name in lifts:
            return field(tags.GRAPH_OUTPUT, writer.tensor_value(name, TensorElementType.FLOAT))
        return field(tags.GRAPH_OUTPUT, field(tags.VALUE_NAME, name))  # the runtime infers its type

    def without_zip_map(tag: int, name: bytes) -> Pieces:
        if tag == tags.GRAPH_NODE:  # The output keeps its name, and the optimiser drops this node.
            return [field(tag, writer.node(b"Identity", [lifts[name].scores], [name]))]
        return [output(name)] if tag == tags.GRAPH_OUTPUT else []

    def in_graph(tag: int, contents: Blob) -> Pieces | None:
        if lifts and tag in _NAMED_BY:
            name = text(contents, _NAMED_BY[tag])
            if name in lifts:
                return without_zip_map(tag, name)
        if locations:
            return relocate("graph", tag, contents)
        return _without_hit_rates(contents) if tag == tags.GRAPH_NODE else None

    pieces = writer.in_main_graph(model.whole, in_graph, functools.partial(relocate, "model"))
    # Protobuf merges a second graph into the first.
    return [*pieces, field(tags.MODEL_GRAPH, b"".join(map(output, added)))]


def _without_hit_rates(node: Blob) -> Pieces | None:
    """A large forest without its hit rates, an optional hint that the runtime never uses.

    They are an eighth of the file. The runtime's time for parsing them is about what it costs us
    to copy the model.
    """
    if not isinstance(node, Extent) or Node(node, 0).operator not in _FORESTS:
        return None

    def in_node(tag: int, contents: Blob) -> Pieces | None:
        is_hit_rates = tag == tags.NODE_ATTRIBUTE and leading_name(contents) == b"nodes_hitrates"
        return [] if is_hit_rates else None

    return around(tags.GRAPH_NODE, changed(node, in_node))


def for_a_trial(model: ModelFile, last: Collection[bytes]) -> Pieces:
    """The model with each large or external initializer of its main graph as an input.

    The runtime can then say whether it would load the model, without reading the weights.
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
        tensor = stored(contents)
        if not (tensor.external or isinstance(contents, Extent)):
            return None
        value = writer.tensor_value(tensor.name, tensor.element_type, tensor.shape)
        return [] if tensor.name in inputs else [field(tags.GRAPH_INPUT, value)]

    return writer.in_main_graph(model.whole, in_graph) + around(tags.MODEL_GRAPH, moved)
