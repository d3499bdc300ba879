"""Asking a native session where it runs."""

from managed_ort._native import placement
from managed_ort._native.handles import Handle
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.metadata.placement import NodePlacement, Placement

_DEVICE_TYPES = {1: "gpu", 2: "fpga", 3: "npu"}  # OrtMemoryInfoDeviceType


def placement_of(session: Handle, model: Description) -> Placement:
    nodes = [
        NodePlacement(
            name, operator if domain in ("", "ai.onnx") else f"{domain}.{operator}", taker
        )
        for taker, name, domain, operator in placement.nodes(session)
    ]
    inputs, outputs = (
        FrozenMap(zip(names, map(_name, placement.memory(session, end)), strict=True))
        for end, names in (("Input", model.inputs), ("Output", model.outputs))
    )
    return Placement(tuple(nodes), inputs, outputs, placement.record_is_partial())


def _name(memory: tuple[int, int]) -> str:
    kind, index = memory
    return f"{_DEVICE_TYPES[kind]}:{index}" if kind in _DEVICE_TYPES else "cpu"
