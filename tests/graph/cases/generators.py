"""Cases for managed_ort/graph/operators/generators.py."""

import numpy as np
from onnx import numpy_helper

from tests.graph.cases.common import FLOAT, INT64, case
from tests.graph.random_graphs import ROWS


@case("Constant")
def constant(g, op):
    return g.op("Mul", g.x(), g.op(op, value_float=2.0))


@case("Shape Size")
def measure(g, op):
    x = g.x()
    start = g.axis(x.rank) if op == "Shape" else None
    measured = g.op(op, g.pick(x, g.weight([2] * x.rank)), start=start)
    count = g.op("Cast", g.op("ReduceProd", measured, keepdims=0), to=FLOAT)
    return [measured, g.op("Add", x, count)]


@case("Add Sub Mul Div Mod Max Min Equal Less Greater LessOrEqual GreaterOrEqual")
def arithmetic_on_sizes(g, op):
    x = g.x()
    other = g.pick(g.integers(g.pick(-2, 1, 2, 3, 4)), g.size_of(x, 0))
    operands = [g.size_of(x, g.axis(x.rank)), other]
    number = g.op("Cast", g.op(op, *g.pick(operands, operands[::-1])), to=INT64)
    filled = g.op("ConstantOfShape", g.op("Abs", g.op("Add", number, g.integers(1))))
    return [number, filled, g.op("Add", x, g.op("Cast", number, to=FLOAT))]


@case("ConstantOfShape")
def constant_of_shape(g, op):
    x = g.x()
    value = numpy_helper.from_array(np.float32([2]))
    shape = [*g.random.permutation(x.shape), *g.pick([], [], [ROWS])]
    return g.op(op, g.shape_like(x, shape), value=value)


@case("Range")
def count(g, op):
    x = g.x(2, 0)
    limit = g.op("Squeeze", g.size_of(x, g.pick(0, 0, 1)))
    numbers = g.op(op, g.constant(g.pick(0, 1)), limit, g.constant(g.pick(1, 2)))
    as_floats = g.op("Cast", numbers, to=FLOAT)
    zeros = g.op("ConstantOfShape", g.op("Shape", numbers))
    return [numbers, as_floats, zeros, g.op("Mul", g.op("ReduceSum", as_floats), x)]


@case("Bernoulli RandomNormalLike RandomUniformLike")
def random_like(g, op):
    return g.op(op, g.op("Sigmoid", g.x()))


@case("RandomNormal RandomUniform")
def random(g, op):
    return g.op("Add", g.x(), g.op(op, shape=[1]))
