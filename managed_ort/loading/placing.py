"""Asking a native session which provider took each node, and where its inputs and outputs live."""

from collections.abc import Iterable

from managed_ort._native import placement
from managed_ort._native.handles import Handle
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.metadata.placement import NodePlacement, Placement

_DEVICE_TYPES = {1: "gpu", 2: "fpga", 3: "npu"}  # by the C API's OrtMemoryInfoDeviceType
_STANDARD_DOMAINS = ("", "ai.onnx")


def placement_of(session: Handle, description: Description) -> Placement:
    nodes = []
    for provider, name, domain, operator in placement.nodes(session):
        full_operator = operator if domain in _STANDARD_DOMAINS else f"{domain}.{operator}"
        nodes.append(NodePlacement(name, full_operator, provider))
    inputs = _memory_by_name(description.inputs, placement.memory(session, "Input"))
    outputs = _memory_by_name(description.outputs, placement.memory(session, "Output"))
    return Placement(tuple(nodes), inputs, outputs, placement.record_is_partial())


def _memory_by_name(names: Iterable[str], places: Iterable[tuple[int, int]]) -> FrozenMap[str]:
    """Pair each name with its place, spelled as `"cpu"` or `"gpu:0"`."""
    spelled = [
        f"{_DEVICE_TYPES[kind]}:{index}" if kind in _DEVICE_TYPES else "cpu"
        for kind, index in places
    ]
    return FrozenMap(zip(names, spelled, strict=True))
