"""The changes that are made to a model on its way to the runtime. Its file is never changed."""

import functools
from collections.abc import Collection, Mapping, Sequence

from managed_ort._native.functions import decode, encode
from managed_ort.errors import InvalidArgumentError, unknown_name
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file import external, tags, writer
from managed_ort.model_file.reader import (
    Graph,
    ModelFile,
    Node,
    stored,
)
from managed_ort.model_file.wire import Blob, Extent, fields, text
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

    pieces = writer.in_main_graph(model.whole, in_graph, functools.partial(relocate, "model"))
    # Protobuf merges a second graph into the first.
    return [*pieces, field(tags.MODEL_GRAPH, b"".join(map(output, added)))]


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
        name, element_type, shape, _, in_a_file = stored(contents)
        if not (in_a_file or isinstance(contents, Extent)):
            return None
        value = writer.tensor_value(name, element_type, shape)
        return [] if name in inputs else [field(tags.GRAPH_INPUT, value)]

    return writer.in_main_graph(model.whole, in_graph) + around(tags.MODEL_GRAPH, moved)
