"""The registry of cases, and what several families of them use."""

from onnx import TensorProto

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
CASES = {}


def case(names, domain=""):
    def enter(function):
        for name in names.split():
            CASES.setdefault(f"{domain}.{name}".lstrip("."), []).append(function)
        return function

    return enter


def scale(g):
    return g.constant(0.125, "f")


def zero(g):
    return g.constant(3, "u1")


def replaced(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


def some_scalar(g, x):
    """A constant, the batch's largest value, or one of its sizes."""
    largest = g.op("ReduceMax", x, keepdims=0)
    size = g.op("Cast", g.op("Squeeze", g.size_of(x, g.axis(x.rank))), to=FLOAT)
    return g.pick(g.constant(0.5, "f"), largest, size)
