import numpy as np
import pytest

from tests.rewrites.support import Sketch, rewrites_of, seeds


def random_chain(sketch, x, channels, rank):
    """Two steps or more, of which the first is one that the runtime does not fold."""

    def factor(*shape):
        return (sketch.random.uniform(0.9, 1.1, shape) * sketch.pick(1, -1)).astype(np.float32)

    def operand():
        by_channel = (channels,) + (1,) * (rank - 2)
        return factor(*sketch.pick((), (1,), by_channel, (1, *by_channel)))

    def normalized(x):
        variance = abs(factor(channels))
        return sketch.BatchNormalization(x, *(factor(channels) for _ in range(3)), variance)

    x = sketch.Div(x, operand())
    for _ in range(sketch.pick(1, 2, 3)):
        x = sketch.pick(
            lambda x: sketch.either_way("Mul", x, operand()),
            lambda x: sketch.either_way("Add", x, operand()),
            lambda x: sketch.either_way("Sub", x, operand()),
            normalized,
        )(x)
    return x


def random_layer(sketch, x, axes, operator="Conv"):
    """From 8 channels to 16."""
    return sketch.conv(
        x,
        8,
        16,
        [sketch.pick(1, 2, 3) for _ in range(axes)],
        operator,
        group=sketch.pick(1, 2, 8),
        strides=[sketch.pick(1, 2)] * axes,
        dilations=[sketch.pick(1, 2)] * axes,
        pads=sketch.pick([0, 0] * axes, [sketch.pick(0, 1) for _ in range(2 * axes)]),
    )


@seeds
def test_a_chain_after_a_convolution_is_folded(seed):
    sketch = Sketch(seed)
    sizes = (7,) * sketch.pick(1, 2, 3)
    x = sketch.input(["n", 8, *sizes])
    y = random_layer(sketch, x, len(sizes), sketch.pick("Conv", "ConvTranspose"))
    model = sketch.model(random_chain(sketch, y, 16, len(sizes) + 2))
    assert rewrites_of(model, sketch.feeds(2, 8, *sizes)) == {"scale_and_shift": 1}


@seeds
def test_a_chain_before_a_convolution_is_folded_or_merged(seed):
    sketch = Sketch(seed)
    sizes = (7,) * sketch.pick(1, 2, 3)
    x = sketch.input(["n", 8, *sizes])
    scaled = sketch.Sub(random_chain(sketch, sketch.Relu(x), 8, len(sizes) + 2), 0.25)
    model = sketch.model(random_layer(sketch, scaled, len(sizes)), *sketch.pick([], [scaled]))
    assert rewrites_of(model, sketch.feeds(2, 8, *sizes)) == {"scale_and_shift": 1}


def layer(sketch, x, **attributes):
    return sketch.conv(x, 8, 8, (3, 3), **attributes)


def gelu(sketch, x):
    return sketch.Mul(sketch.Mul(x, sketch.Add(sketch.Erf(sketch.Div(x, 2**0.5)), 1)), 0.5)


NEAR_MISSES = {
    "by column": lambda s, x: [s.Div(layer(s, x, pads=[1] * 4), s.noise(8))],
    "a higher rank": lambda s, x: [s.Div(layer(s, x), s.noise(1, 1, 1, 1, 1))],
    "a reciprocal": lambda s, x: [s.Div(2, layer(s, x))],
    "by zero": lambda s, x: [s.Div(layer(s, x), 0)],
    "an overflow": lambda s, x: [s.Div(s.Div(layer(s, x), 1e-30), 1e-30)],
    "an output": lambda s, x: [y := layer(s, x), s.Div(y, 2)],
    "another reader": lambda s, x: [s.Add(y := layer(s, x), s.Div(y, 2))],
    "the runtime's own": lambda s, x: [s.Add(s.Mul(layer(s, x), 2), s.noise(8, 1, 1))],
    "a shift into padding": lambda s, x: [layer(s, s.Add(x, 1), pads=[0, 0, 0, 1])],
    "automatic padding": lambda s, x: [layer(s, s.Add(x, 1), auto_pad="SAME_UPPER")],
    "a large shift": lambda s, x: [layer(s, s.Sub(s.Abs(s.Add(x, 1e6)), 1e6))],
    "a broadcast": lambda s, x: [layer(s, s.Mul(s.ReduceMax(x, axes=[1]), s.noise(8, 1, 1)))],
    "a new batch axis": lambda s, x: [
        layer(s, s.Mul(s.ReduceMax(x, axes=[0], keepdims=0), s.noise(1, 1, 1, 1)))
    ],
    "the end of a GELU": lambda s, x: [layer(s, gelu(s, x))],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    sketch = Sketch(opset=17)
    outputs = NEAR_MISSES[name](sketch, sketch.input(["n", 8, 8, 8]))
    assert not rewrites_of(sketch.model(*outputs), sketch.feeds(2, 8, 8, 8))


def test_a_standardised_signal_keeps_its_precision():
    sketch = Sketch(opset=17)
    y = layer(sketch, sketch.Div(sketch.Sub(sketch.input(["n", 8, 8, 8]), 10), 0.001))
    rewrites_of(sketch.model(y), [{"x": 10 + sketch.noise(2, 8, 8, 8, scale=0.001)}])
