"""Finds where a model spends its time, from the runtime's trace."""

import collections
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from managed_ort import InferenceSession, OnnxRuntimeError, SessionOptions
from managed_ort._untyped import Reflected, UserData

Event = Mapping[str, Reflected]

_NODE_SUFFIX = "_kernel_time"  # The trace names a node's event after the node, with this added.


@attrs.define
class NodeTime:
    """The time that one node of the optimised graph takes in a run, without its subgraphs."""

    name: str
    operator: str
    inputs: list[str]
    outputs: list[str]
    seconds: float = 0.0


def time_nodes(
    model: str | bytes, options: SessionOptions, feed: Mapping[str, UserData], runs: int
) -> list[NodeTime]:
    """Each node that ran, slowest first. This opens a session of its own, as tracing is slow."""
    with tempfile.TemporaryDirectory() as folder:
        tracing = attrs.evolve(options, profile_prefix=Path(folder, "trace"))
        with InferenceSession(model, tracing) as session:
            for _ in range(runs):
                session.run(feed)
            trace = session.end_profiling().read_text("utf-8", "replace")
    try:
        events = json.loads(trace, strict=False)
    except ValueError as error:  # The runtime does not escape the names of nodes.
        raise OnnxRuntimeError(f"the runtime's trace is not valid JSON: {error}") from None

    nodes: dict[tuple[str, str], NodeTime] = {}
    for event, microseconds in _own_times(events):
        details = event["args"]
        name = event["name"].removesuffix(_NODE_SUFFIX)
        key = (name, details["op_name"])
        if key not in nodes:
            nodes[key] = NodeTime(
                name=name,
                operator=details["op_name"],
                inputs=_shapes(details.get("input_type_shape", ())),
                outputs=_shapes(details.get("output_type_shape", ())),
            )
        nodes[key].seconds += microseconds / 1e6 / runs
    return sorted(nodes.values(), key=lambda node: node.seconds, reverse=True)


def seconds_by_operator(nodes: Iterable[NodeTime]) -> dict[str, float]:
    """The total for each operator, slowest first."""
    totals: dict[str, float] = collections.defaultdict(float)
    for node in nodes:
        totals[node.operator] += node.seconds
    return dict(sorted(totals.items(), key=lambda item: item[1], reverse=True))


def _own_times(events: Iterable[Event]) -> Iterator[tuple[Event, int]]:
    """Each node's event, with its microseconds less those of the nodes that ran inside it.

    The duration of an `If` or a `Loop` includes its subgraph's nodes, which have events of their
    own. The trace lists an event when it ends. So the events inside a node are those of the same
    thread that are listed before it and did not start before it.
    """
    finished_by_thread: dict[int, list[Event]] = collections.defaultdict(list)
    for event in events:
        if not event["name"].endswith(_NODE_SUFFIX):
            continue
        finished = finished_by_thread[event["tid"]]
        own_time = event["dur"]
        while finished and finished[-1]["ts"] >= event["ts"]:
            own_time -= finished.pop()["dur"]
        finished.append(event)
        yield event, max(own_time, 0)


def _shapes(tensors: Iterable[Mapping[str, list[int]]]) -> list[str]:
    """The trace has `{"float": [1, 3]}` for each tensor, which becomes `float[1, 3]`."""
    return [f"{element}{shape}" for tensor in tensors for element, shape in tensor.items()]
