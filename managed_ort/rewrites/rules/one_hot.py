"""`MatMul(Cast(Equal(x[..., None], [0, 1, ...])), weights)` becomes a `Gather` from the weights.

JAX and Keras look embeddings up so, with a multiplication that is nearly all zeros. An index out of
range matches nothing, so it gets a row of zeros. Pointwise nodes after the product are applied to
the table instead, which the runtime does once, while it loads.

It applies to int32 and int64 indices and to finite float32 weights, since zero times infinity would
reach every row.
"""

import numpy as np

from managed_ort.graph.model import Node
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.rewrites.editing import Editor, Operand
from managed_ort.rewrites.pointwise import POINTWISE

_MOST_CLASSES = 2**24  # up to which a float32 holds every whole number


def apply(graph: Editor) -> int:
    return sum(_rewrite(graph, product) for product in graph.nodes("MatMul"))


def _rewrite(graph: Editor, product: Node) -> bool:
    cast = graph.producer(product.input(0), "Cast")
    equal = cast and graph.producer(cast.input(0), "Equal")
    if not equal:
        return False
    x, compared_with = equal.input(0), equal.input(1)
    if graph.constant(x):
        x, compared_with = compared_with, x
    classes = graph.values(compared_with)
    weights = graph.floats(product.input(1))
    if classes is None or weights is None or classes.dtype not in (np.int32, np.int64):
        return False
    if weights.ndim != 2 or not weights.size or classes.shape[-1:] != weights.shape[:1]:
        return False
    if len(weights) > _MOST_CLASSES or not np.array_equal(classes.ravel(), np.arange(len(weights))):
        return False
    shape = graph.shape(x)
    if not shape or shape[-1] != 1 or len(shape) < classes.ndim:
        return False

    # The row of zeros is the last, which -1 picks too.
    table = np.vstack([weights, np.zeros_like(weights[:1])])
    # The indices are clipped as floats, because some runtimes clip a large int64 wrongly.
    rows = graph.add("Cast", graph.squeeze(x, -1), to=TensorElementType.FLOAT)
    rows = graph.add("Clip", rows, np.array(-1, np.float32), np.array(len(weights), np.float32))
    rows = graph.add("Cast", rows, to=TensorElementType.INT32)
    graph.replace(product.outputs[0], graph.add("Gather", table, rows))
    _apply_readers_to_table(graph, product.outputs[0], len(shape))
    return True


def _apply_readers_to_table(graph: Editor, looked_up: str, rank: int) -> None:
    """Turn each `f(Gather(table, rows))` into `Gather(f(table), rows)`."""
    first = graph.producer(looked_up, "Gather")
    assert first
    rows = first.inputs[1]
    tables = {looked_up: first.inputs[0]}
    waiting = [looked_up]
    while waiting:
        for node in graph.readers(waiting.pop()):
            if node.operator not in POINTWISE:
                continue
            operands = [_for_table(graph, name, tables, rank) for name in node.inputs]
            known = [operand for operand in operands if operand is not None]
            if len(known) == len(operands):
                output = node.outputs[0]
                tables[output] = graph.add_like(node, *known)
                graph.replace(output, graph.add("Gather", tables[output], rows))
                waiting.append(output)


def _for_table(graph: Editor, name: str, tables: dict[str, str], rank: int) -> Operand | None:
    """What stands for an operand in the same node on the table, or None if it varies by row."""
    if not name or name in tables:
        return tables.get(name, "")
    constant = graph.constant(name)
    if constant is None or len(constant.shape) > rank or any(n != 1 for n in constant.shape[:-1]):
        return None
    values = graph.values(name)
    return None if values is None else values.reshape(constant.shape[-1:])
