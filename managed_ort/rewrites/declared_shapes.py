"""Finds a model whose declared shapes are wrong, as after its inputs were made dynamic by hand.

The runtime runs many such models. But its optimisers believe the declarations, and would write
their sizes into the nodes that a rule adds. Other sizes would then fail, or be reshaped wrongly.
"""

from collections.abc import Callable, Iterator, Mapping

from managed_ort.graph.analysis import Values
from managed_ort.graph.model import Graph
from managed_ort.graph.sizes import Size, Symbol, symbols_in
from managed_ort.metadata.node import NodeMetadata
from managed_ort.model_file import tags
from managed_ort.model_file.declarations import value_of
from managed_ort.model_file.wire import parts


def declares_a_wrong_size(main: Graph, analyse: Callable[[], Mapping[Graph, Values]]) -> bool:
    """Whether a number is declared for a size that is another, or that varies with the inputs."""
    declarations = [
        (graph, declared)
        for graph in main.walk()
        for declared in _declarations(graph, is_main=graph is main)
        if any(isinstance(size, int) for size in declared.shape or ())
    ]
    if not declarations:
        return False
    analysis = analyse()
    input_sizes = [size for each in main.inputs for size in analysis[main][each.name].shape or ()]
    free = {symbol for size in input_sizes for symbol in symbols_in(size)}
    for graph, declared in declarations:
        if value := analysis.get(graph, {}).get(declared.name):
            pairs = zip(declared.shape or (), value.shape or (), strict=False)
            if any(isinstance(size, int) and _differs(size, found, free) for size, found in pairs):
                return True
    return False


def _declarations(graph: Graph, is_main: bool) -> Iterator[NodeMetadata]:
    """Those from which the runtime infers the shapes of other tensors, without checking them."""
    for message in graph.source:
        yield from map(value_of, parts(message, tags.GRAPH_VALUE))
    if is_main:
        yield from (each for each in graph.outputs if each.name in graph.readers)
    else:
        yield from (*graph.inputs, *graph.outputs)


def _differs(declared: int, found: Size, free: set[Symbol]) -> bool:
    if isinstance(found, int):
        return found != declared
    return not free.isdisjoint(symbols_in(found))
