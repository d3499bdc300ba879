"""A GELU that is spelled out becomes the runtime's `Gelu` or `FastGelu`.

    x / 2 * (1 + Erf(x * sqrt(1 / 2)))
    x / 2 * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x)))

That is one pass over the tensor, where Keras and JAX write up to nine. The arithmetic may be in any
order, and `1 - Erf(-z)` may stand for `1 + Erf(z)`.

It applies to float32 only. PyTorch's spellings, which divide by sqrt(2) or use `Pow`, are left to
the runtime, which fuses them together with the bias before them.
"""

import math

from managed_ort.graph.model import Node
from managed_ort.rewrites.editing import Editor
from managed_ort.rewrites.polynomials import Terms, find_activation

_TANH_SCALE = math.sqrt(2 / math.pi)
_ARGUMENTS: dict[str, Terms] = {
    "Erf": {(1, 0): math.sqrt(0.5)},
    "Tanh": {(1, 0): _TANH_SCALE, (3, 0): _TANH_SCALE * 0.044715},
}
_FUSED = {"Erf": "com.microsoft.Gelu", "Tanh": "com.microsoft.FastGelu"}
_LOWEST_RANK = {"Erf": 0, "Tanh": 1}  # FastGelu refuses a scalar


def apply(graph: Editor) -> int:
    return sum(_rewrite(graph, function) for function in graph.nodes("Erf", "Tanh"))


def _rewrite(graph: Editor, function: Node) -> bool:
    # A new node is one that `one_hot` has applied to a table, where the runtime will fold it away.
    if function.source is None or not graph.producer(function.input(0), "Mul"):
        return False
    for sign in 1, -1:  # both functions are odd
        argument = {powers: sign * each for powers, each in _ARGUMENTS[function.op_type].items()}
        match = find_activation(graph, function, argument, result={(1, 0): 0.5, (1, 1): sign / 2})
        if match is None or _adds_a_bias_of_free_size(graph, match.x):
            continue
        if graph.has_rank_of_at_least(match.x, _LOWEST_RANK[function.op_type]):
            graph.replace(match.result, graph.add(_FUSED[function.op_type], match.x))
            return True
    return False


def _adds_a_bias_of_free_size(graph: Editor, x: str) -> bool:
    """The runtime would fuse it if the sizes have one name, and then refuse to broadcast it."""
    addition = graph.producer(x, "Add")
    if addition is None or any(map(graph.constant, addition.inputs)):
        return False
    return any(graph.shape(name) == (None,) for name in addition.inputs)
