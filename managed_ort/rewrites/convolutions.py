"""What several rules need to know about a convolution."""

from collections.abc import Container

import attrs
import numpy as np

from managed_ort._untyped import Array
from managed_ort.graph.model import Node
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.rewrites.editing import Editor


@attrs.frozen
class Convolution:
    """A `Conv` or a `ConvTranspose` with constant float32 weights, and padding in numbers."""

    node: Node
    input_channels: int
    output_channels: int
    groups: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    """For the start of each axis, and then for the end of each."""

    @property
    def input(self) -> str:
        return self.node.inputs[0]

    @property
    def output(self) -> str:
        return self.node.outputs[0]

    @property
    def rank(self) -> int:
        """Of its input, its weights and its output."""
        return len(self.kernel) + 2

    def output_length(self, length: int) -> int:
        """Of a `Conv` along its first axis, for an input of this length."""
        span = (self.kernel[0] - 1) * self.dilations[0] + 1
        padded = self.pads[0] + length + self.pads[len(self.kernel)]
        return (padded - span) // self.strides[0] + 1


@attrs.frozen
class Parameters:
    weights: Array
    bias: Array


def convolution(graph: Editor, node: Node, ranks: Container[int] = (3, 4, 5)) -> Convolution | None:
    """None unless its weights have one of these ranks and its parts fit together.

    The runtime reports a node whose parts do not.
    """
    weights = graph.constant(node.input(1))
    if weights is None or len(weights.shape) not in ranks:
        return None
    if weights.element_type is not TensorElementType.FLOAT or not weights.size:
        return None
    kernel = weights.shape[2:]
    groups = node.integer("group", 1)
    if groups < 1 or weights.shape[0] % groups or len(node.inputs) > 3 or len(node.outputs) != 1:
        return None
    channels = weights.shape[1] * groups, weights.shape[0]
    input_channels, output_channels = channels if node.op_type == "Conv" else channels[::-1]
    if node.input(2):
        bias = graph.constant(node.input(2))
        if bias is None or bias.shape != (output_channels,):
            return None
    strides = node.integers("strides") or (1,) * len(kernel)
    dilations = node.integers("dilations") or (1,) * len(kernel)
    pads = node.integers("pads") or (0, 0) * len(kernel)
    auto_pad = node.text("auto_pad", "NOTSET")
    fits = (
        (auto_pad == "NOTSET" or (auto_pad == "VALID" and not any(pads)))
        and node.integers("kernel_shape") in (None, kernel)
        and len(strides) == len(dilations) == len(pads) / 2 == len(kernel)
        and min(strides + dilations) > 0
        and min(pads) >= 0
    )
    if not fits:
        return None
    return Convolution(
        node, input_channels, output_channels, groups, kernel, strides, dilations, pads
    )


def parameters(graph: Editor, layer: Convolution) -> Parameters | None:
    """Its weights and its bias, if they are in the model's own file, and finite."""
    weights = graph.floats(layer.node.input(1))
    bias: Array | None = np.zeros(layer.output_channels, np.float32)
    if layer.node.input(2):
        bias = graph.floats(layer.node.input(2))
    return None if weights is None or bias is None else Parameters(weights, bias)


def swap_channels_and_length(graph: Editor, tensor: str) -> str:
    """From [batch, channels, length] to [batch, length, channels], or back.

    The runtime moves a `Transpose` through pointwise nodes and slices, until it meets its inverse.
    """
    node = graph.producer(tensor, "Transpose")
    if node and node.integers("perm") == (0, 2, 1):
        return node.input(0)
    return graph.add("Transpose", tensor, perm=(0, 2, 1))
