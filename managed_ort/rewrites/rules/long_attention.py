"""`MatMul(Softmax(MatMul(q, k)), v)` over a long sequence becomes `MultiHeadAttention`.

The scores grow with the square of the length, and those of Whisper's encoder take 54 MB in each
layer. The runtime's own operator computes them in blocks that stay in the cache.

It applies to float32 attention without a mask, whose lengths are known and long. On short ones it
gains nothing. The scores may be scaled by a positive constant, and nothing else may read them. It
needs runtime 1.32, because the operator of 1.24 crashes on an empty batch.
"""

from managed_ort.graph.model import Node
from managed_ort.rewrites.editing import Editor

_SHORTEST = 1024
_FIRST_RELEASE = (1, 32)


def apply(graph: Editor) -> int:
    if graph.context.target.release < _FIRST_RELEASE:
        return 0
    return sum(_rewrite(graph, softmax) for softmax in graph.nodes("Softmax"))


def _rewrite(graph: Editor, softmax: Node) -> bool:
    default_axis = -1 if graph.context.opset >= 13 else 1
    mixing = graph.only_reader(softmax.outputs[0])
    if softmax.integer("axis", default_axis) not in (3, -1) or not graph.only_reader(
        softmax.input(0)
    ):
        return False
    if mixing is None or mixing.operator != "MatMul" or mixing.input(0) != softmax.outputs[0]:
        return False
    scores, scale = _unscaled(graph, softmax.input(0))
    scoring = graph.producer(scores, "MatMul")
    if scoring is None or not graph.only_reader(scores):
        return False
    query, key, value = scoring.input(0), scoring.input(1), mixing.input(1)
    if not (graph.is_float32(query) and (sizes := _heads_and_width(graph, query, key, value))):
        return False
    heads, width = sizes

    def joined(tensor: str, perm: tuple[int, ...]) -> str:
        """As [batch, length, heads * width]. The runtime cancels this against the model's split."""
        return graph.reshape(graph.add("Transpose", tensor, perm=perm), 0, 0, heads * width)

    result = graph.add(
        "com.microsoft.MultiHeadAttention",
        joined(query, (0, 2, 1, 3)),
        joined(key, (0, 3, 1, 2)),
        joined(value, (0, 2, 1, 3)),
        num_heads=heads,
        scale=scale,
    )
    result = graph.add("Transpose", graph.reshape(result, 0, 0, heads, width), perm=(0, 2, 1, 3))
    graph.replace(mixing.outputs[0], result)
    return True


def _unscaled(graph: Editor, scores: str) -> tuple[str, float]:
    """The tensor that the scores are a positive multiple of, and that factor."""
    node = graph.producer(scores, "Mul", "Div")
    constant = graph.constant(node.input(1)) if node else None
    if node is None or constant is None or len(constant.shape) > 4:
        return scores, 1.0
    number = graph.scalar(node.input(1)) or 0
    if not 1e-6 < number < 1e6:
        return scores, 1.0
    return node.input(0), number if node.op_type == "Mul" else 1 / number


def _heads_and_width(graph: Editor, query: str, key: str, value: str) -> tuple[int, int] | None:
    """None unless the sequences are long, and the products broadcast nothing."""
    match graph.shape(query), graph.shape(key), graph.shape(value):
        case [_, int(heads), int(queries), int(width)], [_, *of_key], [_, *of_value]:
            keys = of_key[-1] if of_key else None
            fits = of_key == [heads, width, keys] and of_value == [heads, keys, width]
            if fits and heads and width and min(queries, keys or 0) >= _SHORTEST:
                return (heads, width) if graph.have_the_same_size(0, query, key, value) else None
    return None
