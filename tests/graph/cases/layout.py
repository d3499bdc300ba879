"""Cases for managed_ort/graph/operators/layout.py."""

import numpy as np

from tests.graph.cases.common import case, replaced, scale, zero
from tests.graph.random_graphs import MS, ROWS


@case("Transpose")
def transpose(g, op):
    x = g.x()
    return g.op(op, x, perm=g.pick(None, g.random.permutation(x.rank).tolist()))


@case("Unsqueeze")
def unsqueeze(g, op):
    x = g.x()
    return g.op(op, x, g.integers(g.axis(x.rank + 1)))


@case("Squeeze")
def squeeze(g, op):
    x = g.x()
    axis = g.axis(x.rank + 1)
    axes = g.pick(None, g.integers(), g.integers(axis), g.integers(axis))
    return g.op(op, g.op("Unsqueeze", x, g.integers(axis)), axes)


@case("Flatten")
def flatten(g, op):
    x = g.x()
    return g.op(op, x, axis=g.axis(x.rank))


@case("Reshape")
def reshape(g, op):
    """There and back again, with the sizes in any order, and with a Softmax that shows the way."""
    x = g.x()
    shape = list(g.pick(x.shape, g.random.permutation(x.shape)))
    if x.rank > 1 and g.chance(0.6):
        at = g.random.integers(x.rank - 1)
        shape[at : at + 2] = [g.pick(-1, -1, shape[at] * shape[at + 1])]
    elif g.chance(0.5):
        shape = g.pick([-1, 2], [2, -1], [0, -1], [-1, ROWS], [1, -1])
    there = g.op(op, x, g.shape_like(x, shape))
    mixed = g.op("Softmax", there, axis=g.pick(0, -1))
    return [there, *(g.op(op, each, g.op("Shape", x)) for each in (there, mixed))]


@case("Expand")
def expand(g, op):
    x = g.x()
    shape = [g.pick(*x.shape)] * g.pick(0, 1) + list(x.shape)
    return g.op(op, g.beside(x), g.shape_like(x, shape))


@case("Tile")
def tile(g, op):
    x = g.x()
    source = g.pick(x, g.weight([g.pick(1, 2) for _ in x.shape]))
    return g.op(op, source, g.shape_like(x, [g.pick(1, 1, 2, size) for size in x.shape]))


@case("Concat")
@case("QLinearConcat", MS)
def concat(g, op):
    dtype = "f" if op == "Concat" else "u1"
    x = g.x(dtype=dtype)
    axis = g.axis(x.rank)
    other = g.tensor(g.pick(x.shape, replaced(x.shape, axis, g.size())), dtype)
    if op == "Concat":
        joined = g.op(op, x, other, axis=axis)
        return [joined, g.op("Reshape", joined, g.integers(2, -1))]
    rest = scale(g), zero(g)
    return g.op(op, *rest, x, *rest, other, *rest, axis=axis)


@case("Split")
def split(g, op):
    x = g.x()
    axis = g.axis(x.rank)
    if g.chance(0.5):
        return g.op(op, x, axis=axis, num_outputs=2, outputs=2)
    return g.op(op, x, g.integers(1, x.shape[axis] - 1), axis=axis, outputs=2)


@case("Slice")
def slice_(g, op):
    x = g.x()
    source = g.pick(x, x, x, g.constant(np.arange(70_000, dtype="f")))
    start = g.integers(g.pick(0, 0, 1, -1, -2, 9, -9))
    end = g.pick(g.integers(g.pick(2, 4, -1, -9, 2**63 - 1)), g.size_of(x, g.axis(x.rank)))
    step = g.integers(g.pick(1, 1, 2, -1))
    return g.op(op, source, start, end, g.integers(g.axis(source.rank)), step)


@case("Pad")
def pad(g, op):
    x = g.x()
    pads = g.integers(*g.pick((0, 0), (1, 0), (1, -1), (0, 2)))
    return g.op(op, x, pads, None, g.integers(g.axis(x.rank)), mode=g.pick("constant", "edge"))


@case("DepthToSpace SpaceToDepth")
def move_blocks(g, op):
    shape = [g.pick(ROWS, ROWS, 2), 4, g.pick(2, 2 * ROWS), 2]
    return g.op(op, g.tensor(shape), blocksize=2)
