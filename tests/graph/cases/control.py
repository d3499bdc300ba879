"""Cases for managed_ort/graph/operators/control.py."""

import numpy as np
from onnx import AttributeProto, helper

from tests.graph.cases.common import BOOL, FLOAT, INT64, case, some_scalar


def step(g, x, rank):
    """A node for a subgraph, which keeps the shape of `x`, and may mix its rows."""
    return g.op("Neg", x) if g.chance(0.5) else g.op("Softmax", x, axis=g.axis(rank))


@case("If")
def branch(g, op):
    x = g.x()
    shared = g.fed(np.array(g.pick(0, 3), g.pick("i8", "f")), None)
    number = g.pick(g.op("Cast", shared, to=FLOAT), some_scalar(g, x))
    conditions = [
        g.op("Greater", number, g.constant(1.5, "f")),
        g.op("Cast", shared, to=BOOL),
        g.op("Equal", g.size_of(x, g.axis(x.rank)), g.integers(1)),
    ]
    first = g.subgraph([], lambda: [step(g, x, x.rank)])
    second = g.subgraph([], lambda: [g.op(g.pick("Abs", "Abs", "Transpose"), x)])
    return g.op(op, g.pick(*conditions), then_branch=first, else_branch=second)


@case("Scan")
def scan(g, op):
    whole = g.x(3)
    axis = g.axis(3)
    state = g.tensor(np.delete(whole.shape, axis).tolist())

    def body(total, part):
        return [g.op("Add", g.pick(total, step(g, total, 2)), part), step(g, total, 2)]

    axes = {"scan_input_axes": [axis], "scan_output_axes": [g.axis(3)]}
    inner = g.subgraph([FLOAT, FLOAT], body)
    return g.op(op, state, whole, body=inner, num_scan_inputs=1, outputs=2, **axes)


@case("Loop")
def loop(g, op):
    x = g.x()
    turns = g.pick(g.constant(2), g.op("Squeeze", g.size_of(x, g.axis(x.rank))))

    def body(turn, running, state):
        is_small = g.op("Less", g.op("ReduceSum", state, keepdims=0), g.constant(0, "f"))
        changed = g.pick(step(g, state, x.rank), g.op("Add", state, x), g.op("Transpose", state))
        is_first = g.op("Less", g.op("Cast", turn, to=FLOAT), g.constant(1, "f"))
        return [g.pick(running, running, is_first, is_small), changed, state]

    inner = g.subgraph([INT64, BOOL, FLOAT], body)
    for declared in inner.input[:2]:
        declared.type.tensor_type.shape.SetInParent()
    is_stacked = g.chance(0.5)
    if not is_stacked:
        del inner.output[2]
    starts = g.op("Less", g.constant(0, "f"), g.op("Cast", turns, to=FLOAT))
    return g.op(op, turns, starts, x, body=inner, outputs=1 + is_stacked)


@case("Softmax")
def in_a_function(g, op):
    x = g.x()
    name = g.name()
    inner = helper.make_node(op, ["a"], ["b"])
    inner.attribute.append(helper.make_attribute_ref("axis", AttributeProto.INT))
    inner.attribute[0].ref_attr_name = "along"
    function = helper.make_function("own", name, ["a"], ["b"], [inner], g.opsets(), ["along"])
    g.functions.append(function)
    return g.op(f"own.{name}", x, along=g.pick(None, g.axis(x.rank), g.axis(x.rank)))
