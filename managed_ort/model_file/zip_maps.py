"""Finding the ZipMaps that can be taken out of a graph. `loading/output_edits.py` says why."""

from typing import NamedTuple

from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Labels
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.model_file import tags
from managed_ort.model_file.declarations import value_of
from managed_ort.model_file.reader import Graph, Node
from managed_ort.model_file.wire import integers, parts

_ZIP_MAP = b"ai.onnx.ml.ZipMap"


class Lift(NamedTuple):
    """A ZipMap that is left out, so that its output has the scores that it would have read."""

    scores: bytes
    labels: Labels
    declared: NodeMetadata  # the sequence of maps


def final_zip_maps(graph: Graph) -> dict[bytes, Lift]:
    """The ZipMaps whose result is an output of the graph and nothing else, by that output.

    One that is at all unusual is left out here. It stays in the graph, for the runtime to run or
    to refuse.
    """
    outputs = dict(zip(graph.output_names(), graph.outputs, strict=True))
    lifts = {}
    for node in graph.nodes(b"ZipMap"):
        if node.operator != _ZIP_MAP or len(node.inputs) != 1 or len(node.outputs) != 1:
            continue
        name = node.outputs[0]
        labels = _labels(node)
        maps = _as_maps(value_of(outputs[name]), labels) if labels and name in outputs else None
        if maps:
            lifts[name] = Lift(node.inputs[0], labels, maps)
    nodes = (part for part in graph.walk(*lifts) if isinstance(part, Node))
    read = {name for node in nodes for name in node.inputs}
    return {name: lift for name, lift in lifts.items() if name not in read}


def _labels(node: Node) -> Labels:
    """Empty unless the node has exactly one list of labels, and that is valid."""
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
