"""Which providers took a model's nodes."""

import re
from collections.abc import Iterator
from ctypes import byref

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
    """From the session's record, which the runtime keeps for the ONNX format only."""
    parts = read_pointers(*api.Session_GetEpGraphAssignmentInfo(session))
    return [api.EpAssignedSubgraph_GetEpName(part) for part in parts]


def nodes(session: Handle) -> Iterator[tuple[str, str, str, str]]:
    """From the same record, each node's provider, name, domain and operator."""
    text = CHARS()
    receiver = byref(text)

    def read(function: Function[str], node: PTR) -> str:  # a tenth of the cost of `function(node)`
        check(function.bare(node, receiver))
        return decode(text.value or b"")

    for part in read_pointers(*api.Session_GetEpGraphAssignmentInfo(session)):
        provider = api.EpAssignedSubgraph_GetEpName(part)
        for node in map(PTR, read_pointers(*api.EpAssignedSubgraph_GetNodes(part))):
            name, domain = (
                read(api.EpAssignedNode_GetName, node),
                read(api.EpAssignedNode_GetDomain, node),
            )
            yield provider, name, domain, read(api.EpAssignedNode_GetOperatorType, node)


def memory(session: Handle, end: str) -> list[tuple[int, int]]:
    """The device type and index of the memory of each "Input" or each "Output"."""
    found = (PTR * getattr(api, f"SessionGet{end}Count")(session))()
    if found:
        getattr(api, f"SessionGetMemoryInfoFor{end}s")(session, found, len(found))
    return [
        (api.MemoryInfoGetDeviceType(each), api.MemoryInfoGetId(each)) if each else (0, 0)
        for each in found
    ]


def uses_device_memory(session: Handle) -> bool:
    return any(kind for end in ("Input", "Output") for kind, _ in memory(session, end))


class PlacementLog:
    """Takes the verbose log of one session, and must outlive it."""

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._callback = appending_to(self._records.append)

    def attach(self, session_options: Handle) -> None:
        api.SetSessionLogSeverityLevel(session_options, 0)
        api.SetUserLoggingFunction(session_options, self._callback, None)

    def providers(self) -> list[str]:
        matches = (_PLACED.match(record[-1]) for record in self._records)
        return [decode(match[1]) for match in matches if match]
