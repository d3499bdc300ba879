"""A wide 1-D convolution with a kernel of 5 is computed by Winograd's method.

Each tile of 8 inputs gives 4 outputs with 8 matrix products, where the direct way takes 20. The
tiles and the weights are evaluated as polynomials at 8 points, multiplied, and interpolated.

The method mixes the elements of a tile. A NaN, an infinity or an extreme outlier would spoil
outputs whose windows do not hold it. So the graph looks at each input first, and runs the
convolution itself if it finds one.

It applies to a stride of 1 and a known length in the hundreds, with 192 to 512 channels. On others
the transforms cost what the products save. A 2-D convolution of width 1 counts as 1-D. It needs
x86-64, where it was measured, and at most two threads, since the transforms barely use more.
"""

import functools

import attrs
import numpy as np

from managed_ort._untyped import Array
from managed_ort.graph.model import Node
from managed_ort.rewrites.convolutions import (
    Convolution,
    Parameters,
    convolution,
    parameters,
    swap_channels_and_length,
)
from managed_ort.rewrites.editing import Builder, Editor, integers

_KERNEL = 5
_OUTPUTS = 4  # of a tile
_POINTS = _KERNEL + _OUTPUTS - 1
_MOST_THREADS = 2
_CHANNELS = range(192, 513)
_LENGTHS = range(200, 1025)
# An element of this many times the mean size costs its neighbours about 5e-5 of a usual output.
_LARGEST_OUTLIER = 1024
# Far from where a transform would lose a small element, or overflow.
_SMALLEST_MEAN = 1e-20
_LARGEST_MEAN = 1e20


@attrs.frozen
class _Transforms:
    """For one tile, `outputs = interpolate @ ((of_weights @ weights) * (of_inputs @ inputs))`."""

    of_inputs: Array
    of_weights: Array
    interpolate: Array


def apply(graph: Editor) -> int:
    target = graph.context.target
    if not target.is_x86_64 or target.threads > _MOST_THREADS:
        return 0
    return sum(_rewrite(graph, node) for node in graph.nodes("Conv"))


def _rewrite(graph: Editor, node: Node) -> bool:
    weights = graph.constant(node.input(1))
    if weights is None or weights.shape[2:] not in ((_KERNEL,), (_KERNEL, 1)):
        return False
    layer = convolution(graph, node)
    if layer is None or not _suits(layer):
        return False
    shape = graph.shape(layer.input) or ()
    if len(shape) != layer.rank or shape[1] != layer.input_channels or shape[3:] not in ((), (1,)):
        return False
    length = shape[2]
    if length is None or length not in _LENGTHS or not (old := parameters(graph, layer)):
        return False

    has_width = layer.rank == 4
    sequence = graph.squeeze(layer.input, 3) if has_width else layer.input
    sequence = swap_channels_and_length(graph, sequence)
    fast = Builder(graph.context)
    direct = Builder(graph.context)
    result = graph.add(
        "If",
        _has_no_outliers(graph, sequence),
        then_branch=fast.as_branch(_by_tiles(fast, sequence, layer, old, length)),
        else_branch=direct.as_branch(_directly(direct, sequence, layer, old)),
    )
    graph.replace(layer.output, graph.unsqueeze(result, 3) if has_width else result)
    return True


def _suits(layer: Convolution) -> bool:
    return (
        layer.groups == 1
        and layer.input_channels in _CHANNELS
        and layer.output_channels in _CHANNELS
        and set(layer.strides + layer.dilations) == {1}
        and max(layer.pads) < _KERNEL
        and (layer.rank == 3 or layer.pads[1] == layer.pads[3] == 0)
    )


def _has_no_outliers(graph: Editor, sequence: str) -> str:
    """It is false for a NaN, for an infinity and for an empty batch, which all show in the mean."""
    sizes = graph.add("Abs", sequence)
    mean = graph.add("ReduceMean", sizes, keepdims=0)
    limit = graph.add("Mul", mean, np.array(_LARGEST_OUTLIER, np.float32))
    is_even = graph.add("Less", graph.add("ReduceMax", sizes, keepdims=0), limit)
    is_large_enough = graph.add("Greater", mean, np.array(_SMALLEST_MEAN, np.float32))
    is_small_enough = graph.add("Less", mean, np.array(_LARGEST_MEAN, np.float32))
    return graph.add("And", is_even, graph.add("And", is_large_enough, is_small_enough))


def _directly(branch: Builder, sequence: str, layer: Convolution, old: Parameters) -> str:
    weights = old.weights.reshape(old.weights.shape[:3])
    pads = layer.pads[0], layer.pads[len(layer.kernel)]
    by_channel = branch.add("Transpose", sequence, perm=(0, 2, 1))
    return branch.add("Conv", by_channel, weights, old.bias, pads=pads)


def _by_tiles(
    branch: Builder, sequence: str, layer: Convolution, old: Parameters, length: int
) -> str:
    transforms = _transforms()
    outputs = layer.output_length(length)
    tiles = -(-outputs // _OUTPUTS)
    before = layer.pads[0]
    after = tiles * _OUTPUTS + _KERNEL - 1 - before - length
    if before or after:
        sequence = branch.add("Pad", sequence, integers(0, before, 0, 0, after, 0))
    places = np.arange(_POINTS, dtype=np.int64)[:, None] + np.arange(tiles) * _OUTPUTS
    tiled = branch.add("Gather", sequence, places, axis=1)
    tiled = branch.reshape(tiled, 0, _POINTS, tiles * layer.input_channels)
    evaluated = branch.add("MatMul", transforms.of_inputs, tiled)
    evaluated = branch.reshape(evaluated, 0, _POINTS, tiles, layer.input_channels)

    # Each point has a product of its own, because the runtime packs only a 2-D weight in advance.
    by_tap = old.weights.reshape(old.weights.shape[:3]).transpose(2, 1, 0).reshape(_KERNEL, -1)
    matrices = (transforms.of_weights @ by_tap).reshape(_POINTS, layer.input_channels, -1)
    attributes = {"axis": 1, "num_outputs": _POINTS} if branch.context.opset >= 18 else {"axis": 1}
    parts = branch.add_with_outputs(_POINTS, "Split", [evaluated], attributes)
    products = [branch.add("MatMul", *pair) for pair in zip(parts, matrices, strict=True)]

    joined = branch.add("Concat", *products, axis=1)
    joined = branch.reshape(joined, 0, _POINTS, tiles * layer.output_channels)
    result = branch.add("MatMul", transforms.interpolate, joined)
    result = branch.reshape(result, 0, _OUTPUTS, tiles, layer.output_channels)
    result = branch.add("Transpose", result, perm=(0, 2, 1, 3))
    result = branch.reshape(result, 0, tiles * _OUTPUTS, layer.output_channels)
    if outputs % _OUTPUTS:
        result = branch.add("Slice", result, integers(0), integers(outputs), integers(1))
    if old.bias.any():
        result = branch.add("Add", result, old.bias)
    return branch.add("Transpose", result, perm=(0, 2, 1))


@functools.cache
def _transforms() -> _Transforms:
    points = np.array([0, 1, -1, 2, -2, 0.5, -0.5])

    def evaluation(terms: int) -> Array:
        """Of a polynomial at the points, and at infinity, where it is its last coefficient."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    of_inputs = np.linalg.inv(evaluation(_POINTS)).T
    balance = np.abs(of_inputs).max(axis=1, keepdims=True)
    return _Transforms(
        of_inputs=(of_inputs / balance).astype(np.float32),
        of_weights=(evaluation(_KERNEL) * balance).astype(np.float32),
        interpolate=evaluation(_OUTPUTS).T.astype(np.float32),
    )
