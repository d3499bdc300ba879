"""A rough estimate of what a run costs, from the shapes of its tensors.

The unit is the time that a CPU takes to read or write one element, about a quarter of a nanosecond.
Part of the work is *fixed*: every run visits each node and reads the weights, however many rows it
has. The rest grows with the rows. Their ratio tells a batcher what merging can save.
"""

import collections
import math
from collections.abc import Mapping

from managed_ort.graph.feeds import Feed, Symbols
from managed_ort.graph.model import Graph, Node
from managed_ort.graph.sizes import Shape
from managed_ort.graph.values import Value

_WORK_OF_A_RUN = 200_000  # for the call itself, and for handing it to a thread
_WORK_OF_A_NODE = 2_000
_MULTIPLICATIONS_PER_UNIT = 16
# An operator with one of these in its name multiplies each position of its output by its weights.
_PRODUCTS = "MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN", "Attention"


class Work:
    """The work of the runs that one analysis covers. Tensors of unknown size count as nothing."""

    def __init__(self, values: Mapping[Graph, Mapping[str, Value]], symbols: Symbols) -> None:
        self.fixed = _WORK_OF_A_RUN
        self._symbols = symbols
        # The work for each element of a shape. A deep model has few different shapes.
        self._per_element = collections.defaultdict[Shape, float](float)
        for graph, tensors in values.items():
            for node in graph.nodes:
                self._add(node, tensors)
        self._sizes = {size for shape in self._per_element for size in shape}

    def of_rows(self, feed: Feed) -> float:
        """The work that this feed's rows add to the fixed work."""
        numbers = {size: self._symbols.size_in(feed, size) for size in self._sizes}
        return sum(
            work * math.prod(map(numbers.__getitem__, shape))
            for shape, work in self._per_element.items()
        )

    def _add(self, node: Node, tensors: Mapping[str, Value]) -> None:
        outputs = [tensors[name] for name in node.outputs if name in tensors]
        shapes = [output.sizes for output in outputs if output.axis is not None]
        if not shapes:  # it computes a constant or a shape
            return
        self.fixed += _WORK_OF_A_NODE
        for shape in shapes:
            self._add_elements(shape, 1)
        if any(word in node.op_type for word in _PRODUCTS):
            weights = sum(_fixed_size(tensors[name]) for name in node.inputs if name in tensors)
            self.fixed += weights
            shape = shapes[0]
            positions = (shape[0], *shape[2:]) if "Conv" in node.op_type else shape[:-1]
            self._add_elements(positions, weights / _MULTIPLICATIONS_PER_UNIT)

    def _add_elements(self, shape: Shape, work: float) -> None:
        if all(map(self._symbols.determine, shape)):
            self._per_element[shape] += work


def _fixed_size(value: Value) -> int:
    """The number of elements, or 0 if that depends on the request."""
    if value.shape is None:
        return 0
    return math.prod(size if isinstance(size, int) else 0 for size in value.shape)
