"""Arithmetic with a constant for each channel, or one for all, is folded into a convolution.

A chain of `Mul`, `Div`, `Add`, `Sub` and `BatchNormalization` is one scale and one shift. Each node
of it is a pass over the tensor, and makes the runtime leave its blocked layout. The chain goes into
the weights of the convolution before it, or else of the one after it.

Padding adds zeros, which are not shifted, so a shift cannot go into a padded convolution after it.
Nor may a large one, which would cancel inside the sums and take their precision with it. Such a
chain becomes one `BatchNormalization`, which the runtime keeps in the blocked layout.

It does not apply to a tensor that something else reads too, to a chain that the runtime folds by
itself, or to the last factor of a GELU, without which the runtime would not fuse that.
"""

import attrs
import numpy as np

from managed_ort._untyped import Array
from managed_ort.graph.model import Node
from managed_ort.rewrites.convolutions import Convolution, convolution, parameters
from managed_ort.rewrites.editing import Editor

_STEPS = "Mul", "Div", "Add", "Sub", "BatchNormalization"
# A shift of up to this many times the size of the values costs a sum about four of its 24 bits.
# The values may be near 1 before the scale, or only after it, as when a signal is standardised.
_LARGEST_SHIFT = 16
_FEWEST_CHANNELS = 8  # which leaves out the scaling of a picture, a negligible part of any run


@attrs.frozen
class _Affine:
    """`result = scale * source + shift`, with a float64 for each channel."""

    source: str
    result: str
    scale: Array
    shift: Array
    nodes: int = 1
    runtime_folds_it: bool = False
    """Into a `Conv` before it."""
    may_broadcast: bool = False
    """Whether the result could have more axes or channels than the source."""

    def then(self, later: "_Affine") -> "_Affine":
        return _Affine(
            source=self.source,
            result=later.result,
            scale=later.scale * self.scale,
            shift=later.scale * self.shift + later.shift,
            nodes=self.nodes + later.nodes,
            runtime_folds_it=self.runtime_folds_it and later.runtime_folds_it,
            may_broadcast=self.may_broadcast or later.may_broadcast,
        )


def apply(graph: Editor) -> int:
    count = sum(_fold_what_follows(graph, node) for node in graph.nodes("Conv", "ConvTranspose"))
    return count + sum(_fold_what_precedes(graph, node) for node in graph.nodes("Conv"))


def _fold_what_follows(graph: Editor, node: Node) -> bool:
    reader = graph.only_reader(node.outputs[0])
    layer = convolution(graph, node) if reader and reader.operator in _STEPS else None
    if layer is None or (chain := _chain_after(graph, layer)) is None:
        return False
    if (chain.runtime_folds_it and node.op_type == "Conv") or not (old := parameters(graph, layer)):
        return False
    scale = chain.scale.astype(np.float32)
    if node.op_type == "Conv":
        weights = old.weights.reshape(layer.output_channels, -1) * scale[:, None]
    else:
        by_group = old.weights.reshape(layer.groups, -1, old.weights.shape[1], *layer.kernel)
        weights = by_group * scale.reshape(layer.groups, 1, -1, *[1] * len(layer.kernel))
    folded = _as_float32(weights.reshape(old.weights.shape), old.bias * chain.scale + chain.shift)
    if folded:
        graph.replace(chain.result, graph.add_like(node, layer.input, *folded))
    return bool(folded)


def _fold_what_precedes(graph: Editor, node: Node) -> bool:
    layer = convolution(graph, node) if graph.producer(node.input(0), *_STEPS) else None
    if layer is None or layer.input_channels < _FEWEST_CHANNELS:
        return False
    if (chain := _chain_before(graph, layer)) is None:
        return False
    usual_size = np.minimum(abs(chain.scale), 1)
    shift_is_small = bool((abs(chain.shift) <= _LARGEST_SHIFT * usual_size).all())
    shift_can_move = not chain.shift.any() or (shift_is_small and not any(layer.pads))
    if not shift_can_move or graph.only_reader(layer.input) is not node:
        return shift_is_small and _merge(graph, chain)
    if not (old := parameters(graph, layer)):
        return False
    # The axes are the group, the output and the input within it, and the place in the kernel.
    weights = old.weights.reshape(layer.groups, -1, old.weights.shape[1], np.prod(layer.kernel))
    scaled = weights * chain.scale.astype(np.float32).reshape(layer.groups, 1, -1, 1)
    moved = np.einsum("goik,gi->go", weights, chain.shift.reshape(layer.groups, -1))
    folded = _as_float32(scaled.reshape(old.weights.shape), old.bias + moved.ravel())
    if folded:
        graph.replace(layer.output, graph.add_like(node, chain.source, *folded))
    return bool(folded)


def _merge(graph: Editor, chain: _Affine) -> bool:
    merged = _as_float32(chain.scale, chain.shift) if chain.nodes > 1 else None
    if merged:
        mean = np.zeros_like(merged[0])
        variance = np.ones_like(merged[0])
        result = graph.add("BatchNormalization", chain.source, *merged, mean, variance, epsilon=0.0)
        graph.replace(chain.result, result)
    return bool(merged)


def _chain_after(graph: Editor, layer: Convolution) -> _Affine | None:
    chain = None
    tensor = layer.output
    while (node := graph.only_reader(tensor)) and node.operator in _STEPS:
        step = _step(graph, node, layer.rank, layer.output_channels)
        if step is None or step.source != tensor:
            break
        chain = chain.then(step) if chain else step
        tensor = step.result
    return chain


def _chain_before(graph: Editor, layer: Convolution) -> _Affine | None:
    chain = None
    tensor = layer.input
    while (node := graph.producer(tensor, *_STEPS)) and not (chain and _ends_chain(graph, tensor)):
        step = _step(graph, node, layer.rank, layer.input_channels)
        if step is None or _belongs_to_the_runtime(graph, step):
            break
        if step.may_broadcast and not _has_the_shape_for(graph, step.source, layer):
            break
        chain = step.then(chain) if chain else step
        tensor = step.source
    return chain


def _has_the_shape_for(graph: Editor, tensor: str, layer: Convolution) -> bool:
    shape = graph.shape(tensor) or ()
    return len(shape) == layer.rank and shape[1] == layer.input_channels


def _ends_chain(graph: Editor, tensor: str) -> bool:
    return graph.only_reader(tensor) is None


def _belongs_to_the_runtime(graph: Editor, step: _Affine) -> bool:
    """Whether the runtime would fuse the step with what comes before it."""
    normalization = graph.producer(step.source, "BatchNormalization")
    origin = normalization.input(0) if normalization else step.source
    if step.runtime_folds_it and graph.producer(origin, "Conv"):
        return True
    halves = (step.scale == 0.5).all() and not step.shift.any()
    return bool(halves and graph.producer(step.source, "Mul"))


def _step(graph: Editor, node: Node, rank: int, channels: int) -> _Affine | None:
    """The node as a scale and a shift of a tensor of this rank, with this many channels."""
    if node.op_type == "BatchNormalization":
        return _normalization(graph, node, channels)
    position = 1 if graph.constant(node.input(1)) else 0
    constant = graph.constant(node.input(position))
    if constant is None or len(constant.shape) > rank or (node.op_type == "Div" and not position):
        return None
    shape = (1,) * (rank - len(constant.shape)) + constant.shape
    by_channel = shape == (1, channels) + (1,) * (rank - 2)
    values = graph.floats(node.input(position)) if by_channel or constant.size == 1 else None
    if values is None:
        return None
    operand = np.broadcast_to(values.ravel().astype(np.float64), channels)
    scale = np.ones(channels)
    shift = np.zeros(channels)
    match node.op_type:
        case "Mul":
            scale = operand
        case "Div":
            scale = 1 / operand
        case "Add":
            shift = operand
        case "Sub" if position:
            shift = -operand
        case "Sub":
            scale = -scale
            shift = operand
    runtime_folds_it = position == 1 and (
        (node.op_type in ("Mul", "Add") and by_channel and values.ndim >= rank - 1)
        or (node.op_type == "Mul" and values.ndim == 0)
    )
    source = node.input(1 - position)
    return _Affine(
        source,
        node.outputs[0],
        scale,
        shift,
        runtime_folds_it=runtime_folds_it,
        may_broadcast=values.size > 1 or values.ndim == rank,
    )


def _normalization(graph: Editor, node: Node, channels: int) -> _Affine | None:
    if len(node.outputs) != 1 or node.integer("training_mode", 0):
        return None
    found = []
    for position in range(1, 5):
        values = graph.floats(node.input(position))
        if values is None or values.shape != (channels,):
            return None
        found.append(values.astype(np.float64))
    gain, bias, mean, variance = found
    scale = gain / np.sqrt(variance + node.real("epsilon", 1e-5))
    shift = bias - mean * scale
    return _Affine(node.inputs[0], node.outputs[0], scale, shift, runtime_folds_it=True)


def _as_float32(*arrays: Array) -> list[Array] | None:
    """None if a value does not fit."""
    rounded = [array.astype(np.float32, copy=False) for array in arrays]
    return rounded if all(np.isfinite(array).all() for array in rounded) else None
