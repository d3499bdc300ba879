"""What a graph proves about its runs."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from managed_ort._native.functions import decode
from managed_ort.model_file.mixing import why_unbatchable
from managed_ort.model_file.operators import (
    LOOPS,
    SHAPE_READERS,
    SIZED_BY,
    UPDATES_IN_PLACE,
    words_of,
)
from managed_ort.model_file.reader import Graph, ModelFile, Node
from managed_ort.model_file.text_steps import keeps_shapes_fixed

_MOST_NODES_WHEN_SMALL = 500


class Facts(NamedTuple):
    """The defaults prove nothing, as for a model that cannot be read."""

    # If it is small, and the shapes of the inputs decide the shapes of the outputs and the cost:
    # the inputs whose values take part in that too, as a sample rate that picks a branch does.
    steered_by: list[str] | None = None
    # The values of its inputs may make it run for ever.
    loops: bool = True
    # For each cache input, all the caches of its node, with the output that may be written over
    # each. An operator may take one shared buffer to mean that all are, so it is all or none.
    in_place: dict[str, dict[str, str]] = {}  # noqa: RUF012 (never changed)
    # Why requests must not share a run, nor be run twice, if the graph shows a reason.
    unbatchable: str | None = "the graph of a .ort file cannot be read"


def facts_of(model: ModelFile) -> Facts:
    candidates = (part for part in model.walk(*words_of(LOOPS)) if isinstance(part, Node))
    loops = any(node.operator in LOOPS for node in candidates)
    steered_by = None if model.functions else _steering(model.graph)
    return Facts(steered_by, loops, _in_place(model.graph), why_unbatchable(model))


def _steering(graph: Graph) -> list[str] | None:
    tracer = _Tracer()
    return sorted(map(decode, tracer.steering)) if tracer.trace(graph) else None


class _Tracer:
    """Follows, for each tensor, the graph inputs whose values it is computed from."""

    def __init__(self) -> None:
        self.steering: set[bytes] = set()
        self._sources: dict[bytes, set[bytes]] = {b"": set()}
        self._nodes = 0

    def trace(self, graph: Graph) -> bool:
        """False if the graph is large, or has an operator that is not on the list."""
        self._nodes += graph.node_count
        if self._nodes > _MOST_NODES_WHEN_SMALL:
            return False
        self._sources |= {tensor.name: set() for tensor in graph.initializers()}
        for node in graph.nodes():
            if node.operator not in SIZED_BY and not keeps_shapes_fixed(node, graph):
                return False
            sizing = SIZED_BY.get(node.operator, ())
            if node.operator == b"BatchNormalization" and len(node.outputs) > 1:
                return False  # in training, the engine writes to its inputs
            self.steering |= self._of(node.inputs[at] for at in sizing if at < len(node.inputs))
            sources = set() if node.operator in SHAPE_READERS else self._of(node.inputs)
            for branch in node.subgraphs:
                outer = self._sources.copy()  # a branch's own names may hide these
                if not self.trace(branch):
                    return False
                sources |= self._of(branch.output_names())
                self._sources = outer
            self._sources |= dict.fromkeys(filter(None, node.outputs), sources)
        return True

    def _of(self, names: Iterable[bytes]) -> set[bytes]:
        return set().union(*(self._sources.get(name, {name}) for name in names))


def _in_place(graph: Graph) -> dict[str, dict[str, str]]:
    """An operator may overwrite its caches only if nothing else reads their old contents."""
    nodes = [
        {
            node.inputs[past]: node.outputs[present]
            for past, present in UPDATES_IN_PLACE[node.operator]
            if past < len(node.inputs) and present < len(node.outputs)
        }
        for node in graph.nodes(*words_of(UPDATES_IN_PLACE))
        if node.operator in UPDATES_IN_PLACE
    ]
    readers = collections.Counter[bytes]()
    for part in graph.walk() if nodes else ():
        if isinstance(part, Graph):
            readers.update(part.output_names())
        elif part.operator not in SHAPE_READERS:
            readers.update(part.inputs)
    return {
        decode(name): {decode(past): decode(present) for past, present in caches.items()}
        for caches in nodes
        if all(readers[past] == 1 for past in caches)
        for name in caches
    }
