"""What every session needs to know about its graph: for the fast path, and for in-place caches.

This is worked out while a model opens. So it asks the table of operators only what needs no
shapes, and skims the file with `model_file.reader` without making a `Model` of it.
"""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from managed_ort._native.functions import decode, encode
from managed_ort.graph.operators import OPERATORS
from managed_ort.model_file.reader import Graph, ModelFile, Node

_MOST_NODES_WHEN_SMALL = 500

# The columns of the table, by the operators' names as the reader has them.
_TABLE = {encode(name): operator for name, operator in OPERATORS.items()}
_SIZED_BY = {name: each.sized_by for name, each in _TABLE.items() if each.sized_by is not None}
_SHAPE_READERS = {name for name, each in _TABLE.items() if not each.reads_elements}
_LOOPS = {name for name, each in _TABLE.items() if each.repeats}
_IN_PLACE = {name: each.in_place for name, each in _TABLE.items() if each.in_place}


class Facts(NamedTuple):
    """The defaults prove nothing, as for a model that cannot be read."""

    steered_by: list[str] | None = None
    """The inputs whose values help to decide the output shapes and the cost of a run.

    A sample rate that picks a branch is one. The shapes of all inputs decide the rest. It is None
    if the graph does not prove that, or if the graph is large.
    """
    loops: bool = True
    """Whether the values of the inputs may make a run go on for ever."""
    in_place: dict[str, dict[str, str]] = {}  # noqa: RUF012 (never changed)
    """For each cache input, all the caches of its node, with the output that may overwrite each.

    An operator may take one shared buffer to mean that all are shared, so it is all or none.
    """


def facts_of(model: ModelFile) -> Facts:
    parts = model.walk(*_without_domains(_LOOPS))
    return Facts(
        steered_by=None if model.functions else _steering_inputs(model.graph),
        loops=any(isinstance(part, Node) and part.operator in _LOOPS for part in parts),
        in_place=_caches_in_place(model.graph),
    )


def _without_domains(operators: Iterable[bytes]) -> list[bytes]:
    """The words to search a file for, since a node keeps its domain in another field."""
    return [operator.rpartition(b".")[2] for operator in operators]


def _steering_inputs(graph: Graph) -> list[str] | None:
    tracer = _Tracer()
    return sorted(map(decode, tracer.steering)) if tracer.trace(graph) else None


class _Tracer:
    """Follows, for each tensor, the graph inputs whose values it is computed from."""

    def __init__(self) -> None:
        self.steering: set[bytes] = set()
        self._sources: dict[bytes, set[bytes]] = {b"": set()}
        self._nodes = 0

    def trace(self, graph: Graph) -> bool:
        """False if the graph is large or ambiguous, or has an operator of unknown cost."""
        self._nodes += graph.node_count
        if self._nodes > _MOST_NODES_WHEN_SMALL or _has_hidden_variable(graph):
            return False
        self._sources |= {tensor.name: set() for tensor in graph.initializers()}
        return all(self._trace_node(node) for node in graph.nodes())

    def _trace_node(self, node: Node) -> bool:
        if node.operator not in _SIZED_BY:
            return False
        if node.operator == b"BatchNormalization" and len(node.outputs) > 1:
            return False  # in training, the runtime writes to its inputs
        sizing = [position for position in _SIZED_BY[node.operator] if position < len(node.inputs)]
        self.steering |= self._sources_of(node.inputs[position] for position in sizing)
        sources = set() if node.operator in _SHAPE_READERS else self._sources_of(node.inputs)
        for branch in node.subgraphs:
            outer = self._sources.copy()  # a branch's own names may hide these
            if not self.trace(branch):
                return False
            sources |= self._sources_of(branch.output_names())
            self._sources = outer
        self._sources |= dict.fromkeys(filter(None, node.outputs), sources)
        return True

    def _sources_of(self, names: Iterable[bytes]) -> set[bytes]:
        return set().union(*(self._sources.get(name, {name}) for name in names))


def _has_hidden_variable(graph: Graph) -> bool:
    """Whether a branch has an initializer with the name of an input or a result of this graph.

    The runtime may then read either of the two.
    """
    branches = (part for part in graph.walk(b"If") if isinstance(part, Graph) and part is not graph)
    hiding = {name for branch in branches for name in branch.stored_names()}
    if not hiding:
        return False
    variables = set(graph.tensor_names()).difference(graph.stored_names())
    return not variables.isdisjoint(hiding)


def _caches_in_place(graph: Graph) -> dict[str, dict[str, str]]:
    """An operator may overwrite its caches only if nothing else reads their old contents."""
    candidates = graph.nodes(*_without_domains(_IN_PLACE))
    nodes = [node for node in candidates if node.operator in _IN_PLACE]
    if not nodes:
        return {}
    reads = _count_reads(graph)
    found: dict[str, dict[str, str]] = {}
    for node in nodes:
        pairs = [
            (node.inputs[past], node.outputs[present])
            for past, present in _IN_PLACE[node.operator]
            if past < len(node.inputs) and present < len(node.outputs)
        ]
        if all(reads[past] == 1 for past, _ in pairs):
            caches = {decode(past): decode(present) for past, present in pairs}
            found |= dict.fromkeys(caches, caches)
    return found


def _count_reads(graph: Graph) -> collections.Counter[bytes]:
    """How often the elements of each tensor are read, by a node or as a graph's output."""
    reads = collections.Counter[bytes]()
    for part in graph.walk():
        if isinstance(part, Graph):
            reads.update(part.output_names())
        elif part.operator not in _SHAPE_READERS:
            reads.update(part.inputs)
    return reads
