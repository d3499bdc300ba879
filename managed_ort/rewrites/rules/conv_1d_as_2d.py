"""A 1-D convolution becomes a 2-D one of height 1.

The runtime has its fastest kernels, which work on blocks of 8 or 16 channels, for two dimensions
only. The activation after such a layer gets the extra axis too, so that it can be fused. The
weights are not read here, so they may be external.

It applies on x86-64, where those kernels exist. It leaves out the layers on which they gain
nothing: narrow ones, those whose channels leave much of a block empty, those with a kernel of 1,
and those with too few channels to keep every thread busy.
"""

import math
from typing import NamedTuple

from managed_ort.graph.model import Node
from managed_ort.rewrites.convolutions import Convolution, convolution
from managed_ort.rewrites.editing import Editor, integers
from managed_ort.rewrites.pointwise import POINTWISE

_HEIGHT = 2  # the new axis
_BLOCK = 16
_CHANNELS_IN_A_TASK = 4 * _BLOCK


class _Lifted(NamedTuple):
    twin: str  # the same elements, with the new axis
    layer: Node  # the convolution that it comes from, through pointwise nodes


def apply(graph: Editor) -> int:
    if not graph.context.target.is_x86_64:
        return 0
    lifted: dict[str, _Lifted] = {}
    count = 0
    for node in graph.nodes("Conv", *POINTWISE):
        if node.op_type == "Conv":
            count += _lift_convolution(graph, node, lifted)
        else:
            _lift_pointwise(graph, node, lifted)
    return count


def _lift_convolution(graph: Editor, node: Node, lifted: dict[str, _Lifted]) -> bool:
    layer = convolution(graph, node, ranks=[3])
    if layer is None or not _gains(layer, graph.context.target.threads):
        return False
    source = lifted.get(layer.input)
    x = source.twin if source else graph.unsqueeze(layer.input, _HEIGHT)
    weights = graph.unsqueeze(node.inputs[1], _HEIGHT)
    if missing := _missing_channels(layer):
        more_channels = integers(0, 0, 0, 0, 0, missing, 0, 0)
        x = graph.add("Pad", x, more_channels)
        weights = graph.add("Pad", weights, more_channels)
    twin = graph.add(
        "Conv",
        x,
        weights,
        *filter(None, node.inputs[2:]),
        group=layer.groups,
        kernel_shape=(1, *layer.kernel),
        strides=(1, *layer.strides),
        dilations=(1, *layer.dilations),
        pads=(0, layer.pads[0], 0, layer.pads[1]),
    )
    graph.replace(layer.output, graph.squeeze(twin, _HEIGHT))
    lifted[layer.output] = _Lifted(twin, node)
    return True


def _missing_channels(layer: Convolution) -> int:
    """How many channels of zeros fill a wide layer's last block, as for a spectrum's 129 bins."""
    is_wide = layer.groups == 1 and layer.input_channels > 8 * _BLOCK
    return -layer.input_channels % _BLOCK if is_wide else 0


def _gains(layer: Convolution, threads: int) -> bool:
    inputs = layer.input_channels // layer.groups + _missing_channels(layer)
    outputs = layer.output_channels // layer.groups
    [kernel] = layer.kernel
    if kernel == 1 or layer.output_channels < 2 * _BLOCK:
        return False
    if inputs == outputs == 1:  # a depthwise layer, of which each block is a task for a thread
        return layer.groups % _BLOCK == 0 and layer.groups >= _BLOCK * threads
    if layer.input_channels == 1:  # a bank of filters, as for a spectrogram
        suits_blocks = kernel >= 128 and outputs >= 128
    else:
        suits_blocks = inputs % _BLOCK == 0 and outputs % _BLOCK == 0 and inputs * kernel >= 96
    # The runtime divides a row of height 1 among its threads by the output channels alone.
    tasks = layer.groups * math.ceil(outputs / _CHANNELS_IN_A_TASK)
    return suits_blocks and tasks % threads == 0


def _lift_pointwise(graph: Editor, node: Node, lifted: dict[str, _Lifted]) -> None:
    """Lift a node that is a function of one layer's output and of single numbers.

    A sum of two layers stays as it is. The runtime may not see that their shapes are equal, and
    older releases then reshape both in a way that fails for an empty batch.
    """
    layers = {lifted[name].layer for name in node.inputs if name in lifted}
    if len(layers) != 1:
        return
    if all(name in lifted or _is_one_number(graph, name) for name in node.inputs if name):
        operands = [lifted[name].twin if name in lifted else name for name in node.inputs]
        twin = graph.add_like(node, *operands)
        graph.replace(node.outputs[0], graph.squeeze(twin, _HEIGHT))
        lifted[node.outputs[0]] = _Lifted(twin, layers.pop())


def _is_one_number(graph: Editor, tensor: str) -> bool:
    constant = graph.constant(tensor)
    return constant is not None and constant.size == 1 and len(constant.shape) <= 3
