"""What a file declares of its model, as the plain data that a session would report."""

from collections.abc import Iterable

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidModelError
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import NO_VERSION, Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.model_file import tags
from managed_ort.model_file.reader import ModelFile, element_type_numbered, entry
from managed_ort.model_file.wire import DAMAGED, Blob, fields, integer, merged, parts, text

_KINDS = {
    tags.TYPE_TENSOR: OnnxValueType.TENSOR,
    tags.TYPE_SEQUENCE: OnnxValueType.SEQUENCE,
    tags.TYPE_MAP: OnnxValueType.MAP,
    tags.TYPE_OPAQUE: OnnxValueType.OPAQUE,
    tags.TYPE_SPARSE: OnnxValueType.SPARSE_TENSOR,
    tags.TYPE_OPTIONAL: OnnxValueType.OPTIONAL,
}
_DEEPEST_TYPE = 64
FIRST_IR_WITH_OVERRIDES = 4  # before it, every initializer had to be listed as an input


def description_of(model: ModelFile) -> Description:
    graph = model.graph
    inputs = list(map(value_of, graph.inputs))
    stored = set(map(decode, graph.stored_names()))
    overridable = model.ir_version >= FIRST_IR_WITH_OVERRIDES
    return Description(
        _by_name(node for node in inputs if node.name not in stored),
        _by_name(map(value_of, graph.outputs)),
        _by_name(node for node in inputs if node.name in stored and overridable),
        _metadata(model),
    )


def opsets_of(imports: Iterable[Blob]) -> dict[str, int]:
    """The version of each domain, with "" for the standard one."""
    domains = ((decode(text(each, tags.OPSET_DOMAIN)), each) for each in imports)
    return {
        "" if domain == "ai.onnx" else domain: integer(each, tags.OPSET_VERSION)
        for domain, each in domains
    }


def value_of(message: Blob) -> NodeMetadata:
    """From a ValueInfoProto."""
    name = decode(text(message, tags.VALUE_NAME))
    return _typed(name, merged(message, tags.VALUE_TYPE), 0)


def _typed(name: str, message: Blob, depth: int) -> NodeMetadata:
    """From a TypeProto."""
    if depth > _DEEPEST_TYPE:
        raise InvalidModelError(DAMAGED)
    given = [field for field, _, _ in fields(message) if field in _KINDS]
    if not given:
        return NodeMetadata(name, OnnxValueType.UNKNOWN)
    kind = _KINDS[given[-1]]  # they are alternatives, of which the last one counts
    inner = merged(message, given[-1])
    match kind:
        case OnnxValueType.TENSOR | OnnxValueType.SPARSE_TENSOR:
            dimensions = parts(merged(inner, tags.SHAPE), tags.SHAPE_DIMENSION)
            shape = tuple(map(_size, dimensions)) if parts(inner, tags.SHAPE) else None
            element_type = element_type_numbered(integer(inner, tags.ELEMENT_TYPE))
            return NodeMetadata(name, kind, element_type, shape)
        case OnnxValueType.MAP:
            key_type = element_type_numbered(integer(inner, tags.MAP_KEY))
            values = _typed("", merged(inner, tags.MAP_VALUE), depth + 1)
            return NodeMetadata(name, kind, key_type=key_type, contained=values)
        case OnnxValueType.SEQUENCE | OnnxValueType.OPTIONAL:
            contained = _typed("", merged(inner, tags.CONTAINED), depth + 1)
            return NodeMetadata(name, kind, contained=contained)
    return NodeMetadata(name, kind)


def _size(dimension: Blob) -> int | str | None:
    size = integer(dimension, tags.DIMENSION_SIZE, -1)
    return size if size >= 0 else decode(text(dimension, tags.DIMENSION_NAME)) or None


def _metadata(model: ModelFile) -> ModelMetadata:
    whole = model.whole
    graph = dict(model.graph.others)
    properties = dict(map(entry, parts(whole, tags.MODEL_PROPERTY)))
    return ModelMetadata(
        producer_name=decode(text(whole, tags.MODEL_PRODUCER)),
        graph_name=decode(bytes(graph.get(tags.GRAPH_NAME, b""))),
        domain=decode(text(whole, tags.MODEL_DOMAIN)),
        description=decode(text(whole, tags.MODEL_DOC)),
        graph_description=decode(bytes(graph.get(tags.GRAPH_DOC, b""))),
        version=integer(whole, tags.MODEL_VERSION, NO_VERSION),
        custom_metadata=FrozenMap(sorted(properties.items())),
    )


def _by_name(nodes: Iterable[NodeMetadata]) -> FrozenMap[NodeMetadata]:
    return FrozenMap((node.name, node) for node in nodes)
