"""Cases for managed_ort/graph/operators/spatial.py."""

from tests.graph.cases.common import FLOAT, case, replaced, scale, zero
from tests.graph.random_graphs import MS, ROWS


def window(g, count):
    pads = [g.pick(0, 1) for _ in range(2 * count)]
    padding = g.pick({"pads": pads}, {"auto_pad": "SAME_UPPER"}, {})
    return {"strides": [g.pick(1, 2) for _ in range(count)], **padding}


@case("Conv ConvInteger ConvTranspose QLinearConv")
@case("FusedConv", MS)
def conv(g, op):
    dtype = "u1" if op in ("ConvInteger", "QLinearConv") else "f"
    x = g.x(g.pick(3, 4), 0, dtype)
    channels = [x.shape[1], 2] if op == "ConvTranspose" else [2, x.shape[1]]
    weights = g.weight(channels + [g.pick(1, 2)] * (x.rank - 2), dtype)
    if op == "QLinearConv":
        rest = scale(g), zero(g)
        return g.op(op, x, *rest, weights, *rest, *rest, **window(g, x.rank - 2))
    if "Fused" in op:
        addend = g.tensor(replaced(x.shape, 1, 2), usual=0)
        return g.op(op, x, weights, None, addend, activation="Tanh", auto_pad="SAME_UPPER")
    return g.op(op, x, weights, **window(g, x.rank - 2))


@case("AveragePool LpPool MaxPool")
@case("QLinearAveragePool", MS)
def pool(g, op):
    x = g.x(g.pick(3, 4), 0, "u1" if MS in op else "f")
    more = {"kernel_shape": [2] * (x.rank - 2), "ceil_mode": g.pick(0, 1), **window(g, x.rank - 2)}
    if MS in op:
        return g.op(op, x, scale(g), zero(g), scale(g), zero(g), channels_last=g.pick(0, 1), **more)
    return g.op(op, x, outputs=g.pick(1, 2) if op == "MaxPool" else 1, **more)


@case("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def pool_globally(g, op):
    return g.op(op, g.x(g.pick(3, 4), 0))


@case("Resize Upsample")
def resize(g, op):
    if op == "Upsample":
        g.opset = 9
    x = g.x(g.pick(2, 3, 4, 4), 0)
    mode = g.pick("nearest", "linear")
    scales = [1] * (x.rank - 2) + [g.pick(1, 1, 2), g.pick(1, 2, 1.5, 1.3)]
    if op == "Upsample":
        return g.op(op, x, g.constant(scales, "f"), mode=mode)
    if g.chance(0.2):
        box = g.constant([0.5] * x.rank + [1] * x.rank, "f")
        crop = {"coordinate_transformation_mode": "tf_crop_and_resize"}
        return g.op(op, x, box, g.constant(scales, "f"), mode=mode, **crop)
    if g.chance(0.5):
        return g.op(op, x, None, g.constant(scales, "f"), mode=mode)
    return g.op(op, x, None, None, g.shape_like(x, [*x.shape[:-1], g.size()]), mode=mode)


@case("GridSample")
def grid_sample(g, op):
    x = g.x(4, 0)
    grid = g.op("Cast", g.tensor([x.shape[0], 2, g.size(), 2], "i4", (-1, 2), usual=0), to=FLOAT)
    return g.op(op, x, grid)


@case("STFT")
def fourier(g, op):
    signal = g.tensor([g.pick(ROWS, 1), g.pick(2 * ROWS, 9), 1])
    return g.op(op, signal, g.constant(2), g.weight([2]))
