"""Copying what a native session says of its model into plain data."""

from managed_ort._native import api
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator, read_dimensions, take_pointers, take_text
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType


def describe(session: Handle) -> Description:
    return Description(
        _nodes(session, "Input"),
        _nodes(session, "Output"),
        _nodes(session, "OverridableInitializer"),
        _model(api.SessionGetModelMetadata(session)),
    )


def _nodes(session: Handle, group: str) -> FrozenMap[NodeMetadata]:
    count, name_at, type_at = (
        getattr(api, f"SessionGet{group}{what}") for what in ("Count", "Name", "TypeInfo")
    )
    nodes = (
        _node(type_at(session, index), take_text(name_at(session, index, allocator())))
        for index in range(count(session))
    )
    return FrozenMap((node.name, node) for node in nodes)


def _node(info: Handle, name: str = "") -> NodeMetadata:
    kind = OnnxValueType(api.GetOnnxTypeFromTypeInfo(info))
    key_type = None
    match kind:
        case OnnxValueType.TENSOR | OnnxValueType.SPARSE_TENSOR:
            tensor = api.CastTypeInfoToTensorInfo(info)
            sizes = [n if n >= 0 else label or None for n, label in read_dimensions(tensor)]
            shape = tuple(sizes) if sizes or api.TensorTypeAndShape_HasShape(tensor) else None
            return NodeMetadata(
                name, kind, TensorElementType(api.GetTensorElementType(tensor)), shape
            )
        case OnnxValueType.SEQUENCE:
            inner = api.GetSequenceElementType(api.CastTypeInfoToSequenceTypeInfo(info))
        case OnnxValueType.OPTIONAL:
            inner = api.GetOptionalContainedTypeInfo(api.CastTypeInfoToOptionalTypeInfo(info))
        case OnnxValueType.MAP:
            map_info = api.CastTypeInfoToMapTypeInfo(info)
            key_type = TensorElementType(api.GetMapKeyType(map_info))
            inner = api.GetMapValueType(map_info)
        case _:
            return NodeMetadata(name, kind)
    return NodeMetadata(name, kind, key_type=key_type, contained=_node(inner))


def _model(metadata: Handle) -> ModelMetadata:
    def text(function: str, *key: str) -> str:
        return take_text(getattr(api, f"ModelMetadata{function}")(metadata, allocator(), *key))

    keys = take_pointers(*api.ModelMetadataGetCustomMetadataMapKeys(metadata, allocator()))
    return ModelMetadata(
        producer_name=text("GetProducerName"),
        graph_name=text("GetGraphName"),
        domain=text("GetDomain"),
        description=text("GetDescription"),
        graph_description=text("GetGraphDescription"),
        version=api.ModelMetadataGetVersion(metadata),
        custom_metadata=FrozenMap(
            (key, text("LookupCustomMetadataMap", key)) for key in sorted(map(take_text, keys))
        ),
    )
