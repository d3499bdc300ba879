"""Which providers took a model's nodes."""

import re
from collections.abc import Iterator
from ctypes import byref
from typing import Literal

from managed_ort._native import api, library
from managed_ort._native.functions import CHARS, PTR, Function, check, decode
from managed_ort._native.handles import Handle
from managed_ort._native.logs import Record, appending_to
from managed_ort._native.pointers import read_pointers

_PLACED = re.compile(rb" (?:All nodes|Node\(s\)) placed on \[(.*)\]")


def record_is_partial() -> bool:
    """Older runtimes leave out the nodes of a provider that prefers NHWC, as WebGPU does."""
    return library.load().release < (1, 31)


def recorded(session: Handle) -> list[str]:
    """The provider of each part of the graph. The runtime records this only for .onnx files."""
    parts = read_pointers(*api.Session_GetEpGraphAssignmentInfo(session))
    return [api.EpAssignedSubgraph_GetEpName(part) for part in parts]


def nodes(session: Handle) -> Iterator[tuple[str, str, str, str]]:
    """From the runtime's record, each node's provider, name, domain and operator."""
    text = CHARS()
    receiver = byref(text)

    def read(function: Function[str], node: PTR) -> str:
        """`function(node)` at a tenth of the cost, which counts for thousands of nodes."""
        check(function.bare(node, receiver))
        return decode(text.value or b"")

    for part in read_pointers(*api.Session_GetEpGraphAssignmentInfo(session)):
        provider = api.EpAssignedSubgraph_GetEpName(part)
        for node in map(PTR, read_pointers(*api.EpAssignedSubgraph_GetNodes(part))):
            name = read(api.EpAssignedNode_GetName, node)
            domain = read(api.EpAssignedNode_GetDomain, node)
            operator = read(api.EpAssignedNode_GetOperatorType, node)
            yield provider, name, domain, operator


def memory(session: Handle, end: Literal["Input", "Output"]) -> list[tuple[int, int]]:
    """Where each input or each output is: an OrtMemoryInfoDeviceType, and the device's index."""
    is_input = end == "Input"
    get_count = api.SessionGetInputCount if is_input else api.SessionGetOutputCount
    get_infos = (
        api.SessionGetMemoryInfoForInputs if is_input else api.SessionGetMemoryInfoForOutputs
    )
    found = (PTR * get_count(session))()
    if found:
        get_infos(session, found, len(found))
    return [
        (api.MemoryInfoGetDeviceType(each), api.MemoryInfoGetId(each)) if each else (0, 0)
        for each in found
    ]


def uses_device_memory(session: Handle) -> bool:
    places = memory(session, "Input") + memory(session, "Output")
    return any(device_type for device_type, _ in places)  # the CPU's type is 0


class PlacementLog:
    """Finds the providers in a session's verbose log, for when the runtime keeps no record.

    The session calls into this object, so it must outlive the session.
    """

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._callback = appending_to(self._records.append)

    def attach(self, session_options: Handle) -> None:
        api.SetSessionLogSeverityLevel(session_options, 0)
        api.SetUserLoggingFunction(session_options, self._callback, None)

    def providers(self) -> list[str]:
        matches = (_PLACED.match(record[-1]) for record in self._records)
        return [decode(match[1]) for match in matches if match]
