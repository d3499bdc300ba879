"""A `ReduceSum` over the middle one of three axes becomes a convolution whose weights are ones.

A normalisation over time, as JAX writes it, sums so. The runtime adds up such a column one element
at a time, with a long stride. It computes the convolution as a matrix product, many times faster.

It applies to float32 tensors whose last two sizes are known, and large enough to repay two nodes.
The gain is small, so it has no clue of its own, and applies only beside another rule.
"""

import numpy as np

from managed_ort.graph.model import Node
from managed_ort.rewrites.editing import Editor

_SIZES = range(64, 65536)


def apply(graph: Editor) -> int:
    return sum(_rewrite(graph, node) for node in graph.nodes("ReduceSum"))


def _rewrite(graph: Editor, node: Node) -> bool:
    if _axes(graph, node) not in ((1,), (-2,)):
        return False
    x = node.input(0)
    shape = graph.shape(x) or ()
    if len(shape) != 3 or not graph.is_float32(x):
        return False
    _, rows, columns = (size or 0 for size in shape)
    if rows not in _SIZES or columns not in _SIZES:
        return False
    total = graph.add("Conv", x, np.ones((1, rows, 1), np.float32))
    if not node.integer("keepdims", 1):
        total = graph.squeeze(total, 1)
    graph.replace(node.outputs[0], total)
    return True


def _axes(graph: Editor, node: Node) -> tuple[int, ...] | None:
    """They are an attribute before opset 13, and an input from then on."""
    values = graph.values(node.input(1))
    if values is not None and values.ndim == 1 and values.dtype == np.int64:
        return tuple(values.tolist())
    return node.integers("axes")
