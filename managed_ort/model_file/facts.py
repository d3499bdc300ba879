"""What a graph proves about its runs."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from managed_ort._native.functions import decode
from managed_ort.model_file.operators import LOOPS, SHAPE_READERS, SIZED_BY, UPDATES_IN_PLACE
from managed_ort.model_file.reader import Graph, ModelFile, Node

_MOST_NODES_WHEN_SMALL = 500


class Facts(NamedTuple):
    """The defaults prove nothing, as for a model that cannot be read."""

    # It is small, and the shapes of the inputs decide the shapes of the outputs and the cost.
    fixed_cost: bool = False
    # The values of its inputs may make it run for ever.
    loops: bool = True
    # For each of these inputs, the output that may be written over it.
    in_place: dict[str, str] = {}  # noqa: RUF012 (never changed)


def facts_of(model: ModelFile) -> Facts:
    candidates = (part for part in model.walk(*_words(LOOPS)) if isinstance(part, Node))
    loops = any(node.operator in LOOPS for node in candidates)
    return Facts(
        not model.functions and _has_fixed_cost(model.graph), loops, _in_place(model.graph)
    )


def _words(operators: Iterable[bytes]) -> list[bytes]:
    """How the file spells operators: without their domain."""
    return [operator.rpartition(b".")[2] for operator in operators]


def _has_fixed_cost(graph: Graph) -> bool:
    if graph.node_count > _MOST_NODES_WHEN_SMALL:
        return False
    # The tensors whose values are constant, or computed from shapes alone.
    settled = {b"", *(tensor.name for tensor in graph.initializers())}
    for node in graph.nodes():
        sizing, inputs = SIZED_BY.get(node.operator), node.inputs
        if sizing is None or any(inputs[at] not in settled for at in sizing if at < len(inputs)):
            return False
        if node.operator in SHAPE_READERS or settled.issuperset(inputs):
            settled.update(node.outputs)
    return True


def _in_place(graph: Graph) -> dict[str, str]:
    """An operator may overwrite its cache only if nothing else reads the old contents."""
    pairs = [
        (node.inputs[past], node.outputs[present])
        for node in graph.nodes(*_words(UPDATES_IN_PLACE))
        for past, present in UPDATES_IN_PLACE.get(node.operator, ())
        if past < len(node.inputs) and present < len(node.outputs)
    ]
    readers = collections.Counter[bytes]()
    for part in graph.walk() if pairs else ():
        if isinstance(part, Graph):
            readers.update(part.output_names())
        elif part.operator not in SHAPE_READERS:
            readers.update(part.inputs)
    return {decode(past): decode(present) for past, present in pairs if readers[past] == 1}
