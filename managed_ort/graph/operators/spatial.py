"""Operators that slide over or resample the last axes of each sample, as convolutions do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from managed_ort.graph.call import ALONG_BATCH, Call, axis_in
from managed_ort.graph.operators.family import MICROSOFT, Family
from managed_ort.graph.sizes import Shape, Size, UnknownError, has_rows
from managed_ort.graph.solver import unknown_size
from managed_ort.graph.values import Value
from managed_ort.metadata.element_types import TensorElementType

FAMILY = Family()

_LARGEST_EXACT_FLOAT = 2**24
_LARGEST_SIMPLE_NUMERATOR = 64  # of a scale such as 2 or 1.5, whose products are exact


class _Window(NamedTuple):
    """How a kernel moves along one axis."""

    span: Size  # from its first element to its last, with the gaps of any dilation
    stride: int
    pad_before: int
    pad_after: int


def _windows(call: Call, kernel: Shape) -> list[_Window]:
    count = len(kernel)
    strides = call.node.integers("strides") or (1,) * count
    dilations = call.node.integers("dilations") or (1,) * count
    has_pads = call.node.text("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (has_pads and call.node.integers("pads")) or (0,) * 2 * count
    return [
        _Window((size - 1) * dilations[axis] + 1, strides[axis], pads[axis], pads[count + axis])
        for axis, size in enumerate(kernel)
    ]


def _keeps_size(call: Call) -> bool:
    return call.node.text("auto_pad", "NOTSET").startswith("SAME")


def _places(call: Call, size: Size, window: _Window) -> Size:
    """How many places the window takes along an axis of this size."""
    stride = window.stride
    if _keeps_size(call):
        return (size + stride - 1) // stride
    room = size + window.pad_before + window.pad_after - window.span
    if stride > 1 and not call.solver.expects(call.solver.at_most(0, room)):
        raise UnknownError("has a window that is larger than its input")
    if not call.node.integer("ceil_mode", 0):
        return room // stride + 1
    places = (room + stride - 1) // stride + 1
    starts_in_padding = call.solver.at_most(size + window.pad_before, (places - 1) * stride)
    if starts_in_padding is None:
        call.refuse("has a size that is not known")
        return unknown_size()
    return places - 1 if starts_in_padding else places


def _samples(call: Call, rank: int) -> Shape:
    """The shape of the first input, whose rows must be its first axis."""
    call.rows_along({0: 0})
    x = call.shared(0)
    if x.shape is None:
        call.refuse("reads a tensor of unknown rank")
        return tuple(unknown_size() for _ in range(rank))
    if x.axis not in (None, 0):
        raise UnknownError(ALONG_BATCH)
    return x.shape


def _slid(call: Call, sizes: Shape, kernel: Shape) -> Shape:
    pairs = zip(sizes, _windows(call, kernel), strict=True)
    return tuple(_places(call, size, window) for size, window in pairs)


def _convolved(call: Call, weights: Value) -> Shape:
    sizes = _samples(call, weights.rank)
    return (sizes[0], weights.sizes[0], *_slid(call, sizes[2:], weights.sizes[2:]))


@FAMILY.rule("Conv")
@FAMILY.rule("FusedConv", domain=MICROSOFT)
def _conv(call: Call) -> Value:
    call.rows_along({0: 0, 3: 0})  # FusedConv adds its fourth input to the result
    return Value(call.shared(1).element_type, _convolved(call, call.shared(1)))


@FAMILY.rule("ConvInteger")
def _conv_integer(call: Call) -> Value:
    return Value(TensorElementType.INT32, _convolved(call, call.shared(1)))


@FAMILY.rule("QLinearConv")
def _conv_quantized(call: Call) -> Value:
    return Value(call.shared(7).element_type, _convolved(call, call.shared(3)))


@FAMILY.rule("ConvTranspose")
def _conv_transpose(call: Call) -> Value:
    weights = call.shared(1)
    sizes = _samples(call, weights.rank)
    count = weights.rank - 2
    extras = call.node.integers("output_padding") or (0,) * count
    grown = []
    for size, window, extra in zip(
        sizes[2:], _windows(call, weights.sizes[2:]), extras, strict=True
    ):
        full = (size - 1) * window.stride + window.span + extra
        if not _keeps_size(call):
            grown.append(full - window.pad_before - window.pad_after)
        elif call.solver.at_most(size * window.stride, full):
            grown.append(size * window.stride)
        else:
            raise UnknownError("has a kernel that is shorter than its stride")
    given = call.node.integers("output_shape")
    channels = weights.sizes[1] * call.node.integer("group", 1)
    return Value(weights.element_type, (sizes[0], channels, *(given[-count:] if given else grown)))


@FAMILY.rule("AveragePool LpPool MaxPool")
@FAMILY.rule("QLinearAveragePool", domain=MICROSOFT)
def _pool(call: Call) -> Sequence[Value]:
    kernel = call.node.integers("kernel_shape") or ()
    sizes = _samples(call, len(kernel) + 2)
    if _keeps_size(call) and max(call.node.integers("dilations") or [1]) > 1:
        raise UnknownError("has a size on which the runtime and the standard differ")
    if call.node.integer("channels_last", 0):
        shape = (sizes[0], *_slid(call, sizes[1:-1], kernel), sizes[-1])
    else:
        shape = (*sizes[:2], *_slid(call, sizes[2:], kernel))
    if any(call.node.outputs[1:]) and has_rows(sizes[0]):
        call.refuse("gives indices that count from the start of the batch")
    return Value(call.shared(0).element_type, shape), Value(TensorElementType.INT64, shape)


@FAMILY.rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
@FAMILY.rule("QLinearGlobalAveragePool", domain=MICROSOFT)
def _pool_globally(call: Call) -> Value:
    x = call.data(0)
    pooled = range(1, x.rank - 1) if call.node.integer("channels_last", 0) else range(2, x.rank)
    call.works_along(x, pooled)
    shape = tuple(1 if axis in pooled else size for axis, size in enumerate(x.sizes))
    return Value(x.element_type, shape)


@FAMILY.rule("Resize", sized_by=(1, 2, 3, 4))
@FAMILY.rule("Upsample", sized_by=(1,))
def _resize(call: Call) -> Value:
    x = call.data(0)
    axes = [axis_in(x.rank, axis) for axis in call.node.integers("axes") or range(x.rank)]
    shape = list(x.sizes)
    if call.has(3) and call.shared(3).shape != (0,):
        if call.node.text("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UnknownError("has sizes that follow from an aspect ratio")
        for axis, size in zip(axes, call.sizes(3, may_count_rows=True), strict=True):
            shape[axis] = size
        call.require(x.axis is None or shape[x.axis] == x.sizes[x.axis], ALONG_BATCH)
    else:
        scales = call.node.reals("scales") or call.reals(2 if call.opset > 10 else 1)
        for axis, scale in zip(axes, scales, strict=True):
            shape[axis] = _scaled(call, shape[axis], scale)
    if x.axis is not None:
        # Interpolation gives a neighbour the weight zero, which does not keep its NaN out. The
        # runtime treats the first axis as samples only for four or more axes.
        is_nearest = call.node.text("mode", "nearest") == "nearest"
        call.require(is_nearest or (x.axis == 0 and x.rank >= 4), ALONG_BATCH)
        coordinates = call.node.text("coordinate_transformation_mode", "half_pixel")
        call.require(not coordinates.startswith("tf_"), "may shift or crop the batch axis")
    return Value(x.element_type, tuple(shape))


def _scaled(call: Call, size: Size, scale: float) -> Size:
    """The runtime multiplies in float32, and rounds down."""
    if scale == 1:
        return size
    if has_rows(size):
        raise UnknownError(ALONG_BATCH)
    numerator, denominator = float(scale).as_integer_ratio()
    is_simple = numerator <= _LARGEST_SIMPLE_NUMERATOR
    if is_simple and call.solver.expects(
        call.solver.at_most(size * numerator, _LARGEST_EXACT_FLOAT)
    ):
        return size * numerator // denominator
    return math.floor(np.float32(call.solver.number(size)) * np.float32(scale))


@FAMILY.rule("GridSample", sized_by=None)
def _grid_sample(call: Call) -> Value:
    call.rows_along({0: 0, 1: 0})
    x = call.shared(0)
    return Value(x.element_type, (*x.sizes[:2], *call.shared(1).sizes[1:-1]))


@FAMILY.rule("STFT", sized_by=None)
def _short_time_fourier_transform(call: Call) -> Value:
    call.rows_along({0: 0})
    signal = call.shared(0)
    if signal.axis is not None and signal.rank == 3:
        # Runtime 1.24 steps twice as far through a complex signal as it should.
        call.require(call.is_one(signal.sizes[2]), "may read complex frames from another row")
    [step] = call.integers(1) or []
    length = call.shared(2).sizes[0] if call.has(2) else call.sizes(3)[0]
    frames = _places(call, signal.sizes[1], _Window(length, step, 0, 0))
    bins = length // 2 + 1 if call.node.integer("onesided", 1) else length
    return Value(signal.element_type, (signal.sizes[0], frames, bins, 2))
