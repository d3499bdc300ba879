"""Cases for managed_ort/graph/operators/indexing.py."""

from tests.graph.cases.common import case, replaced
from tests.graph.random_graphs import MS, ROWS


def indices_into(g, shape, size):
    return g.tensor(shape, "i8", (-size, size))


@case("Gather")
def gather(g, op):
    source = g.pick(g.x(), g.weight(g.sizes()))
    axis = g.axis(source.rank)
    shape = g.pick([], [2], g.sizes(2))
    return g.op(op, source, indices_into(g, shape, source.shape[axis]), axis=axis)


def row_numbers(g, x):
    limit = g.op("Squeeze", g.size_of(x, g.pick(0, 0, 0, 1)))
    return g.op("Range", g.constant(0), limit, g.constant(1))


@case("Gather Add Mul")
def gather_from_flattened_rows(g, op):
    x = g.tensor([ROWS, g.pick(ROWS, 4), 2], batched=1, usual=0)
    width = x.shape[1]
    scores = g.tensor([ROWS, g.pick(width, width, width + 1)], usual=0)
    best = g.op("ArgMax", scores, axis=1, keepdims=0)
    fixed = g.constant(g.pick(-1, 0, width - 1, width))
    within = g.pick(best, fixed, fixed, indices_into(g, [ROWS], 2))
    step = g.pick(g.size_of(x, 1), g.constant(width), g.constant(width - 1))
    places = g.op("Add", within, g.op("Mul", row_numbers(g, x), step))
    return g.op("Gather", g.op("Flatten", x, axis=2), places)


@case("GatherND Concat Max")
def gather_by_row_number(g, op):
    x = g.tensor([ROWS, ROWS, 2], batched=1, usual=0)
    rows = g.op("Add", row_numbers(g, x), g.constant(g.pick(0, 0, 0, -1)))
    if op == "Max":
        rows = g.op("Max", rows, g.constant(1))
        return [rows, g.op("Expand", g.weight([1]), g.op("Shape", rows))]
    columns = [g.op("Unsqueeze", rows, g.integers(1)), indices_into(g, [ROWS, 1], ROWS)]
    return g.op("GatherND", x, g.op("Concat", *g.pick(columns, columns, columns[::-1]), axis=-1))


@case("GatherBlockQuantized", MS)
def gather_quantized(g, op):
    table = g.weight([4, 8], "u1", (0, 255))
    return g.op(op, table, g.x(dtype="i8", span=(0, 4)), g.weight([4, 1]), block_size=16)


@case("GatherElements ScatterElements")
def by_element(g, op):
    source = g.pick(g.x(), g.x(), g.weight(g.sizes()))
    axis = g.axis(source.rank)
    shape = replaced(source.shape, axis, g.pick(1, ROWS))
    indices = indices_into(g, shape, source.shape[axis])
    if op == "GatherElements":
        return g.op(op, source, indices, axis=axis)
    return g.op(op, source, indices, g.tensor(shape), axis=axis, reduction="add")


@case("GatherND")
def gather_nd(g, op):
    source = g.tensor(g.sizes(3), batched=0.7)
    paired = g.pick(0, 1)
    shape = [*source.shape[:paired], g.size(), 1]
    return g.op(op, source, indices_into(g, shape, source.shape[paired]), batch_dims=paired)


@case("ScatterND")
def scatter_nd(g, op):
    target = g.x(3, 1)
    count = g.pick(1, ROWS)
    indices = g.weight([count, 1], "i8", (-1, 1))
    return g.op(op, target, indices, g.tensor([count, *target.shape[1:]]), reduction="add")


@case("TensorScatter")
def tensor_scatter(g, op):
    g.opset = 24
    cache = g.x(3, 0)
    update = g.tensor(replaced(cache.shape, 1, 1), usual=0)
    return g.op(op, cache, update, g.tensor(cache.shape[:1], "i8", (0, cache.shape[1])))


@case("OneHot")
def one_hot(g, op):
    x = g.x(dtype="i8", span=(-3, 3))
    depth = g.pick(g.integers(3), g.size_of(x, 0))
    return g.op(op, x, depth, g.constant([0, 1], "f"), axis=g.axis(x.rank + 1))
