"""Cases for managed_ort/graph/operators/elementwise.py."""

import numpy as np

from tests.graph.cases.common import INT64, case, replaced, scale, some_scalar, zero
from tests.graph.random_graphs import MS


@case(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
)
@case("FastGelu Gelu QuickGelu", MS)
def unary(g, op):
    return g.op(op, g.x())


@case("Swish")
def recent_unary(g, op):
    g.opset = 24
    return g.op(op, g.x())


@case("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Pow Sub Sum")
def binary(g, op):
    x = g.x()
    return g.op(op, x, g.beside(x))


@case("And Or Xor BitShift BitwiseAnd BitwiseOr BitwiseXor Mod StringConcat")
def binary_of_another_type(g, op):
    dtype = {"And": "?", "Or": "?", "Xor": "?", "StringConcat": "O"}.get(op, "u4")
    x = g.x(dtype=dtype)
    direction = "LEFT" if op == "BitShift" else None
    return g.op(op, x, g.beside(x, dtype, (1, 5)), direction=direction)


@case("BitwiseNot Not RegexFullMatch")
def unary_of_another_type(g, op):
    dtype = {"Not": "?", "BitwiseNot": "i4", "RegexFullMatch": "O"}[op]
    return g.op(op, g.x(dtype=dtype), pattern="a.*" if dtype == "O" else None)


@case("BiasGelu FastGelu", MS)
def with_bias(g, op):
    x = g.x()
    return g.op(op, x, g.tensor(x.shape[-1:], batched=0.5))


@case("Where")
def where(g, op):
    x = g.x()
    return g.op(op, g.beside(x, "?"), x, g.beside(x))


@case("Clip Div")
def with_a_scalar(g, op):
    x = g.x()
    return g.op(op, x, some_scalar(g, x))


@case("Cast CastLike")
def cast(g, op):
    x = g.op("Greater", g.x(), g.constant(0, "f"))
    return g.op(op, x, to=INT64) if op == "Cast" else g.op(op, x, g.x(dtype="i4"))


@case("Dropout")
def dropout(g, op):
    return g.op(op, g.x(), g.constant(0.5, "f"), g.constant(g.chance(0.4)), outputs=2)


@case("QuantizeLinear DequantizeLinear")
@case("QuantizeLinear DequantizeLinear", MS)
def quantize(g, op):
    x = g.x(dtype="u1" if "Dequantize" in op else "f")
    axis = g.axis(x.rank)
    kind = g.pick("one", "one", "each", "blocks")
    if kind == "blocks" and MS not in op:  # one block fits any number of rows
        scales = g.constant(g.random.uniform(0.1, 1, replaced(x.shape, axis, 1)), "f")
        return g.op(op, x, scales, axis=axis, block_size=8)
    shape = [] if kind == "one" else [x.shape[axis]]
    scales = g.constant(g.random.uniform(0.1, 1, shape), "f")
    return g.op(op, x, scales, g.constant(np.full(shape, 3, "u1")), axis=axis)


@case("DynamicQuantizeLinear")
def quantize_dynamically(g, op):
    return g.op(op, g.x(), outputs=3)


@case("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QLinearGlobalAveragePool", MS)
def quantized_unary(g, op):
    x = g.x(4, 0, dtype="u1")
    more = {
        f"{MS}.QLinearSoftmax": {"axis": g.axis(4), "opset": g.pick(11, 13)},
        f"{MS}.QLinearGlobalAveragePool": {"channels_last": g.pick(0, 1)},
    }
    return g.op(op, x, scale(g), zero(g), g.constant(1 / 64, "f"), zero(g), **more.get(op, {}))


@case("QLinearAdd QLinearMul", MS)
def quantized_binary(g, op):
    x = g.x(dtype="u1")
    rest = scale(g), zero(g)
    return g.op(op, x, *rest, g.beside(x, "u1"), *rest, *rest)
