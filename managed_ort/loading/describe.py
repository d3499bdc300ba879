"""Copying what a native session says of its model into plain Python objects."""

from managed_ort._native import api
from managed_ort._native.functions import Function
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator, read_dimensions, take_pointers, take_text
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType


def describe(session: Handle) -> Description:
    """Read a session's inputs, outputs, overridable initializers and metadata."""
    inputs = _read_group(
        session, api.SessionGetInputCount, api.SessionGetInputName, api.SessionGetInputTypeInfo
    )
    outputs = _read_group(
        session, api.SessionGetOutputCount, api.SessionGetOutputName, api.SessionGetOutputTypeInfo
    )
    initializers = _read_group(
        session,
        api.SessionGetOverridableInitializerCount,
        api.SessionGetOverridableInitializerName,
        api.SessionGetOverridableInitializerTypeInfo,
    )
    metadata = _read_model_metadata(api.SessionGetModelMetadata(session))
    return Description(inputs, outputs, initializers, metadata)


def _read_group(
    session: Handle, get_count: Function[int], get_name: Function[int], get_type: Function[Handle]
) -> FrozenMap[NodeMetadata]:
    nodes = {}
    for index in range(get_count(session)):
        name = take_text(get_name(session, index, allocator()))
        nodes[name] = _read_type(get_type(session, index), name)
    return FrozenMap(nodes)


def _read_type(type_info: Handle, name: str = "") -> NodeMetadata:
    kind = OnnxValueType(api.GetOnnxTypeFromTypeInfo(type_info))
    key_type = None
    match kind:
        case OnnxValueType.TENSOR | OnnxValueType.SPARSE_TENSOR:
            tensor_info = api.CastTypeInfoToTensorInfo(type_info)
            element_type = TensorElementType(api.GetTensorElementType(tensor_info))
            return NodeMetadata(name, kind, element_type, _read_shape(tensor_info))
        case OnnxValueType.SEQUENCE:
            contained = api.GetSequenceElementType(api.CastTypeInfoToSequenceTypeInfo(type_info))
        case OnnxValueType.OPTIONAL:
            optional_info = api.CastTypeInfoToOptionalTypeInfo(type_info)
            contained = api.GetOptionalContainedTypeInfo(optional_info)
        case OnnxValueType.MAP:
            map_info = api.CastTypeInfoToMapTypeInfo(type_info)
            key_type = TensorElementType(api.GetMapKeyType(map_info))
            contained = api.GetMapValueType(map_info)
        case _:
            return NodeMetadata(name, kind)
    return NodeMetadata(name, kind, key_type=key_type, contained=_read_type(contained))


def _read_shape(tensor_info: int) -> tuple[int | str | None, ...] | None:
    """Each dimension's size, or else its name, or else None. It is None if the rank is unknown."""
    shape = tuple(
        size if size >= 0 else name or None for size, name in read_dimensions(tensor_info)
    )
    # The runtime reports no dimensions both for a scalar and for an unknown rank.
    return shape if shape or api.TensorTypeAndShape_HasShape(tensor_info) else None


def _read_model_metadata(metadata: Handle) -> ModelMetadata:
    def text(function: Function[int], *arguments: str) -> str:
        return take_text(function(metadata, allocator(), *arguments))

    key_pointers = take_pointers(*api.ModelMetadataGetCustomMetadataMapKeys(metadata, allocator()))
    keys = sorted(map(take_text, key_pointers))
    return ModelMetadata(
        producer_name=text(api.ModelMetadataGetProducerName),
        graph_name=text(api.ModelMetadataGetGraphName),
        domain=text(api.ModelMetadataGetDomain),
        description=text(api.ModelMetadataGetDescription),
        graph_description=text(api.ModelMetadataGetGraphDescription),
        version=api.ModelMetadataGetVersion(metadata),
        custom_metadata=FrozenMap(
            (key, text(api.ModelMetadataLookupCustomMetadataMap, key)) for key in keys
        ),
    )
