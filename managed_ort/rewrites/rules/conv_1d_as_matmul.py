"""A 1-D convolution of a short sequence becomes one matrix product for the whole batch.

The runtime multiplies for each row of a batch by itself, and packs the weights anew each time. With
a few positions in a row, as in a voice detector, the packing is most of the work. Here a `Gather`
lays out every window of every row, and one `MatMul` multiplies them with weights that were packed
while loading.

It applies if the length is known and short, since on a long sequence the windows outgrow the cache.
It leaves out layers with groups, and small ones, where the extra nodes cost more than they save.
No product is added to those of the convolution, so a NaN reaches only the windows that hold it.
"""

import math

import numpy as np

from managed_ort._untyped import Array
from managed_ort.graph.model import Node
from managed_ort.rewrites.convolutions import (
    Convolution,
    convolution,
    parameters,
    swap_channels_and_length,
)
from managed_ort.rewrites.editing import Editor, integers

_MOST_POSITIONS = 16
_FEWEST_WEIGHTS = 8192


def apply(graph: Editor) -> int:
    return sum(_rewrite(graph, node) for node in graph.nodes("Conv"))


def _rewrite(graph: Editor, node: Node) -> bool:
    layer = convolution(graph, node, ranks=[3])
    if layer is None or layer.groups != 1:
        return False
    if layer.input_channels * layer.output_channels * layer.kernel[0] < _FEWEST_WEIGHTS:
        return False
    shape = graph.shape(layer.input) or ()
    length = shape[2] if len(shape) == 3 and shape[1] == layer.input_channels else None
    if not length or not 0 < (positions := layer.output_length(length)) <= _MOST_POSITIONS:
        return False

    # Where in the input each tap of each window is. A tap that sees only padding is dropped.
    starts = np.arange(positions) * layer.strides[0] - layer.pads[0]
    places = starts[:, None] + np.arange(layer.kernel[0]) * layer.dilations[0]
    taps = ((places >= 0) & (places < length)).any(axis=0)
    if not taps.any() or not (old := parameters(graph, layer)):
        return False
    matrix = old.weights.transpose(2, 1, 0)[taps].reshape(-1, layer.output_channels)
    result = graph.add("MatMul", _windows(graph, layer, length, places[:, taps]), matrix)
    if old.bias.any():
        result = graph.add("Add", result, old.bias)
    graph.replace(layer.output, graph.add("Transpose", result, perm=(0, 2, 1)))
    return True


def _windows(graph: Editor, layer: Convolution, length: int, places: Array) -> str:
    """A tensor of [batch, position, tap * channel], with the input at each of these places."""
    positions, taps = places.shape
    sequence = swap_channels_and_length(graph, layer.input)
    if not np.array_equal(places.ravel(), np.arange(length)):
        sequence = _gathered(graph, layer, sequence, length, places)
    return graph.reshape(sequence, 0, positions, taps * layer.input_channels)


def _gathered(graph: Editor, layer: Convolution, sequence: str, length: int, places: Array) -> str:
    outside = (places < 0) | (places >= length)
    if outside.any():  # one more position, of zeros, stands for all the padding
        sequence = graph.add("Pad", sequence, integers(0, 0, 0, 0, 1, 0))
        places = np.where(outside, length, places)
    elif (np.diff(places) == 1).all():
        # A spectrogram has one channel and long windows, which are copied in runs of samples.
        run = math.gcd(places.shape[1], length, *places[:, 0].tolist())
        if run > 1:
            sequence = graph.reshape(sequence, 0, length // run, run * layer.input_channels)
            places = places[:, ::run] // run
    return graph.add("Gather", sequence, places.astype(np.int64), axis=1)
