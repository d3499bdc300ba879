"""Operators that work along some axes and keep the others apart: reductions and normalisations."""

from collections.abc import Sequence

from managed_ort.graph.call import ALONG_BATCH, Call, axis_in
from managed_ort.graph.operators.family import MICROSOFT, Family
from managed_ort.graph.operators.layout import with_size
from managed_ort.graph.sizes import Shape, product
from managed_ort.graph.values import INTEGER_RANGES, Bounds, Value, array_of
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file.reader import element_type_numbered

FAMILY = Family()


def _reduced(call: Call, x: Value, axes: Sequence[int], keeps_axes: bool) -> Shape:
    call.works_along(x, axes)
    reduced = {axis_in(x.rank, axis) for axis in axes}
    if keeps_axes:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x.sizes))
    return tuple(size for axis, size in enumerate(x.sizes) if axis not in reduced)


@FAMILY.rule(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""",
    sized_by=(1,),
)
def _reduce(call: Call) -> Value:
    x = call.data(0)
    axes = call.integers(1, "axes")
    if not axes:
        axes = [] if call.node.integer("noop_with_empty_axes", 0) else list(range(x.rank))
    shape = _reduced(call, x, axes, bool(call.node.integer("keepdims", 1)))
    is_count = call.node.op_type == "ReduceProd" and x.element_type in INTEGER_RANGES
    if is_count and x.elements is not None and x.rank == 1 and axes:  # as of a shape's elements
        count = product(x.elements.flat)
        most = min(INTEGER_RANGES[x.element_type][1], 2**53)  # it may multiply them as doubles
        if call.solver.at_most(0, count) and call.solver.expects(call.solver.at_most(count, most)):
            return Value(x.element_type, shape, array_of([count], shape))
    return Value(x.element_type, shape)


@FAMILY.rule("ArgMax ArgMin")
def _arg_extreme(call: Call) -> Value:
    x = call.data(0)
    axis = call.node.integer("axis", 0)
    shape = _reduced(call, x, [axis], bool(call.node.integer("keepdims", 1)))
    return Value(TensorElementType.INT64, shape, bounds=Bounds(0, x.sizes[axis] - 1))


@FAMILY.rule("TopK", sized_by=(1,))
def _top_k(call: Call) -> Sequence[Value]:
    x = call.data(0)
    axis = axis_in(x.rank, call.node.integer("axis", -1))
    call.works_along(x, [axis])
    count = call.sizes(1)[0] if call.has(1) else call.node.integer("k")
    shape = with_size(x.sizes, axis, count)
    indices = Value(TensorElementType.INT64, shape, bounds=Bounds(0, x.sizes[axis] - 1))
    return Value(x.element_type, shape), indices


def _along(call: Call, axes: Sequence[int]) -> Value:
    """A result like the first input, whose elements along these axes depend on each other."""
    x = call.data(0)
    if x.shape is not None:
        call.works_along(x, axes)
    return Value(x.element_type, x.shape)


def _from_axis(x: Value, axis: int) -> range:
    return range(axis_in(x.rank, axis), x.rank)


@FAMILY.rule("Hardmax LogSoftmax Softmax")
def _softmax(call: Call) -> Value:
    return _softmax_of_opset(call, call.opset)


@FAMILY.rule("QLinearSoftmax", domain=MICROSOFT)
def _softmax_quantized(call: Call) -> Value:
    return _softmax_of_opset(call, call.node.integer("opset"), default_axis=-1)


def _softmax_of_opset(call: Call, opset: int, default_axis: int = 1) -> Value:
    if opset >= 13:
        return _along(call, [call.node.integer("axis", -1)])
    return _along(call, _from_axis(call.shared(0), call.node.integer("axis", default_axis)))


@FAMILY.rule("CumProd CumSum")
def _accumulate(call: Call) -> Value:
    if call.shared(0).axis is None:
        return _along(call, [])
    return _along(call, call.integers(1) or [])


@FAMILY.rule("Trilu")
def _triangle(call: Call) -> Value:
    return _along(call, [-2, -1])


@FAMILY.rule("LpNormalization")
def _lp_normalization(call: Call) -> Value:
    return _along(call, [call.node.integer("axis", -1)])


@FAMILY.rule("MeanVarianceNormalization")
def _mean_variance_normalization(call: Call) -> Value:
    if call.opset < 9:
        return _along(call, range(call.shared(0).rank))
    return _along(call, call.node.integers("axes") or range(call.shared(0).rank))


@FAMILY.rule("GroupNormalization InstanceNormalization LRN")
def _normalize_each_sample(call: Call) -> Value:
    return _along(call, _from_axis(call.shared(0), 1))


@FAMILY.rule("BatchNormalization")
def _batch_normalization(call: Call) -> Value:
    x = call.data(0)
    if call.node.integer("training_mode", 0) or len(call.node.outputs) > 1:
        call.refuse("takes its statistics from the whole batch, as in training")
    if x.axis is not None and x.rank > 1:
        is_spatial = call.node.integer("spatial", 1)
        call.works_along(x, [1] if is_spatial else _from_axis(x, 1))
    return Value(x.element_type, x.shape)


@FAMILY.rule("LayerNormalization")
def _layer_normalization(call: Call) -> Sequence[Value]:
    result, statistic = _normalize_layer(call, call.shared(0).element_type)
    return result, statistic, statistic


@FAMILY.rule("RMSNormalization SimplifiedLayerNormalization")
def _rms_normalization(call: Call) -> Sequence[Value]:
    return _normalize_layer(call, call.shared(1).element_type)


def _normalize_layer(call: Call, element_type: TensorElementType) -> tuple[Value, Value]:
    """The result, and a statistic such as the mean."""
    x = call.data(0)
    statistic = _reduced(call, x, _from_axis(x, call.node.integer("axis", -1)), keeps_axes=True)
    for position in call.positions[1:]:
        call.broadcast(x.sizes, call.shared(position).sizes)
    statistic_type = element_type_numbered(call.node.integer("stash_type", 1))
    return Value(element_type, x.sizes), Value(statistic_type, statistic)


@FAMILY.rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_layer_normalization(call: Call) -> Sequence[Value]:
    x = call.data(0)
    # The runtime repeats a smaller `skip` along the first axis only.
    skip = call.data(1)
    call.require(x.axis in (None, 0) or skip.shape == x.shape, ALONG_BATCH)
    call.broadcast(x.sizes, skip.sizes)
    statistic = Value(TensorElementType.FLOAT, _reduced(call, x, [-1], keeps_axes=True))
    result = Value(x.element_type, x.sizes)
    return result, statistic, statistic, result
