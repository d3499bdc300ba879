"""`x * Clip(x + 3, 0, 6) / 6` becomes `x * HardSigmoid(x)`.

Paddle and TensorFlow write hard-swish so. Its four nodes are four passes over the tensor, and make
the runtime leave its blocked layout. The runtime fuses the new form into the convolution before it.

It applies to float32 only, and not if the constants would raise the rank of x.
"""

from managed_ort.graph.model import Node
from managed_ort.rewrites.editing import Editor
from managed_ort.rewrites.polynomials import find_activation


def apply(graph: Editor) -> int:
    return sum(_rewrite(graph, clip) for clip in graph.nodes("Clip"))


def _rewrite(graph: Editor, clip: Node) -> bool:
    if graph.scalar(clip.input(1)) != 0 or graph.scalar(clip.input(2)) != 6:
        return False
    match = find_activation(graph, clip, argument={(1, 0): 1, (0, 0): 3}, result={(1, 1): 1 / 6})
    if match is None:
        return False
    gate = graph.add("HardSigmoid", match.x, alpha=1 / 6, beta=0.5)
    graph.replace(match.result, graph.add("Mul", match.x, gate))
    return True
