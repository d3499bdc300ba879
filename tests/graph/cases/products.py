"""Cases for managed_ort/graph/operators/products.py."""

from tests.graph.cases.common import case, scale, zero
from tests.graph.random_graphs import MS


@case("MatMul")
@case("FusedMatMul", MS)
def matmul(g, op):
    x = g.x()
    columns = g.size()
    shape = g.pick([x.shape[-1]], [x.shape[-1], columns], [*x.shape[:-2], x.shape[-1], columns])
    if op == "MatMul" or len(shape) == 1:
        return g.op(op, x, g.tensor(shape, batched=0.6))
    return g.op(op, x, g.tensor([*shape[:-2], shape[-1], shape[-2]], batched=0.6), transB=1)


@case("MatMulInteger QLinearMatMul")
@case("DynamicQuantizeMatMul MatMulIntegerToFloat", MS)
def matmul_quantized(g, op):
    x = g.x(dtype="f" if "Dynamic" in op else "u1")
    weights = g.weight([x.shape[-1], g.size()], "u1")
    rest = scale(g), zero(g)
    if "Dynamic" in op:
        return g.op(op, x, weights, *rest)
    if "ToFloat" in op:
        scales = g.pick(scale(g), g.weight([*x.shape[:-1], 1]))
        return g.op(op, x, weights, scales, scale(g))
    if op == "MatMulInteger":
        return g.op(op, x, weights, zero(g))
    return g.op(op, x, *rest, weights, *rest, *rest)


@case("MatMulNBits", MS)
def matmul_packed(g, op):
    x = g.tensor([*g.sizes(2), 32], batched=1)
    weights = g.weight([4, 1, 16], "u1", (0, 255))
    packing = {"K": 32, "N": 4, "bits": 4, "block_size": 32}
    return g.op(op, x, weights, g.weight([4]), accuracy_level=g.pick(0, 4), **packing)


@case("Gemm")
@case("FusedGemm QGemm", MS)
def gemm(g, op):
    dtype = "u1" if "QGemm" in op else "f"
    x = g.x(2, dtype=dtype)
    flips = {"transA": g.pick(0, 1), "transB": g.pick(0, 1)}
    rows, summed = x.shape[::-1] if flips["transA"] else x.shape
    columns = g.size()
    right = g.weight([columns, summed] if flips["transB"] else [summed, columns], dtype)
    shape = g.pick([columns], [rows, 1], [rows, columns])
    if dtype == "f":
        activation = "Tanh" if "Fused" in op else None
        return g.op(op, x, right, g.tensor(shape), activation=activation, **flips)
    rest = scale(g), zero(g)
    return g.op(op, x, *rest, right, *rest, g.tensor(shape, "i4"), **flips)


@case("CDist", MS)
def distances(g, op):
    x = g.x(2)
    return g.op(op, x, g.weight([g.size(), x.shape[1]]), metric="sqeuclidean")


@case("Einsum")
def einsum(g, op):
    equation = g.pick("ij,jk->ik", "ij,ij->i", "ij,kj", "...j,jk->...k", "ii,ij->ij", "ij,k->ijk")
    sizes = dict(zip("ijk", g.sizes(3, 0), strict=True))
    terms = equation.partition("->")[0].replace("...", "i").split(",")
    operands = [g.tensor([sizes[label] for label in term]) for term in terms]
    return g.op(op, *operands, equation=equation)


@case("GRU LSTM RNN")
@case("DynamicQuantizeLSTM", MS)
def recurrent(g, op):
    x = g.x(3, 1)
    time, rows, width = x.shape
    gates = 2 * {"GRU": 3, "RNN": 1}.get(op, 4)
    if "Quantize" in op:
        weights = g.weight([1, width, gates], "u1"), g.weight([1, 2, gates], "u1")
        rest = g.constant([0.1], "f"), g.constant([3], "u1")
        return g.op(op, x, *weights, *[None] * 5, *rest, *rest, hidden_size=2)
    ways = g.pick(1, 2)
    weights = g.weight([ways, gates, width]), g.weight([ways, gates, 2])
    lengths = g.pick(None, g.tensor([rows], "i4", (0, time + 1)))
    state = g.pick(None, g.tensor([ways, rows, 2]))
    direction = g.pick("forward", "reverse") if ways == 1 else "bidirectional"
    more = {"hidden_size": 2, "direction": direction, "outputs": 3 if op == "LSTM" else 2}
    return g.op(op, x, *weights, None, lengths, state, **more)
