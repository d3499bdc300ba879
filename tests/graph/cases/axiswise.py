"""Cases for managed_ort/graph/operators/axiswise.py."""

from tests.graph.cases.common import case
from tests.graph.random_graphs import MS


@case(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
def reduce(g, op):
    x = g.x()
    axes = g.pick(None, g.integers(), *[g.integers(g.axis(x.rank))] * 4)
    reduced = g.op(op, x, axes, keepdims=1, noop_with_empty_axes=g.pick(0, 0, 1))
    return [reduced, g.op("Sub", x, reduced)]


@case("ArgMax ArgMin")
def arg_extreme(g, op):
    x = g.x()
    return g.op(op, x, axis=g.axis(x.rank), keepdims=g.pick(0, 1))


@case("TopK")
def top_k(g, op):
    x = g.x()
    axis = g.axis(x.rank)
    return g.op(op, x, g.pick(g.integers(1), g.size_of(x, axis)), axis=axis, outputs=2)


@case("Hardmax LogSoftmax LpNormalization Softmax")
def along_an_axis(g, op):
    if not g.nodes:
        g.opset = g.pick(12, 21)
    x = g.x()
    return g.op(op, x, axis=g.pick(None, g.axis(x.rank), g.axis(x.rank)))


@case("CumProd CumSum")
def accumulate(g, op):
    if op == "CumProd":
        g.opset = 26
    x = g.x()
    return g.op(op, x, g.constant(g.axis(x.rank)))


@case("Trilu")
def triangle(g, op):
    return g.op(op, g.x(3))


@case("MeanVarianceNormalization")
def mean_variance(g, op):
    return g.op(op, g.x(4, 0), axes=g.pick(None, [2, 3], [1, 2], [1, 2, 3]))


@case("BatchNormalization GroupNormalization InstanceNormalization LRN")
def normalise_channels(g, op):
    x = g.x(4, 0)
    if op == "LRN":
        return g.op(op, x, size=3, alpha=1.0)
    weights = [g.op("Abs", g.weight([x.shape[1]])) for _ in range(4)]
    if op != "BatchNormalization":
        return g.op(op, x, *weights[:2], num_groups=1 if "Group" in op else None)
    if g.chance(0.3):
        return g.op(op, x, *weights, training_mode=1, outputs=3)[0]
    return g.op(op, x, *weights)


@case("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def normalise_layer(g, op):
    if op == "RMSNormalization":
        g.opset = 23
    x = g.x()
    axis = g.axis(x.rank)
    factors = g.weight(g.pick(x.shape[axis:], x.shape[axis:], x.shape, [1]))
    return g.op(op, x, factors, axis=axis, outputs=3 if op == "LayerNormalization" else 1)


@case("SkipLayerNormalization SkipSimplifiedLayerNormalization", MS)
def skip_and_normalise(g, op):
    x = g.x(3, 0)
    skip = g.tensor(g.pick(x.shape, x.shape[1:], (1, *x.shape[1:])), usual=0)
    return g.op(op, x, skip, g.weight(x.shape[-1:]), outputs=4)[::3]
