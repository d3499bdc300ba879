import numpy as np
import pytest

from tests.rewrites.support import Sketch, rewrites_of, seeds


@seeds
def test_a_short_sequence_becomes_a_product(seed):
    sketch = Sketch(seed)
    inputs, kernel, stride = sketch.pick(
        (129, 1, 1),
        (129, 1, 2),
        (65, 2, 2),
        (65, 3, 1),
        (65, 3, 2),
        (33, 5, 3),
        (1, 128, 32),
        (2, 64, 48),
    )
    dilation = sketch.pick(1, 1, 2)
    pads = sketch.pick([0, 0], [kernel // 2] * 2, [sketch.pick(0, 1), sketch.pick(0, 1, 2)])
    shortest = max(1, (kernel - 1) * dilation + 1 - sum(pads))
    length = shortest + sketch.pick(0, 1, 2, 4) * stride + sketch.pick(0, 1) * (stride - 1)
    if length <= 2:  # so that some window holds more than padding
        pads[0] = 0
        length = (kernel - 1) * dilation + 1
    rows = sketch.pick("n", "n", 3)
    x = sketch.input([rows, inputs, length])
    y = sketch.conv(x, inputs, 70, [kernel], strides=[stride], dilations=[dilation], pads=pads)
    y = sketch.pick(lambda y: y, sketch.Relu, sketch.Abs)(y)
    model = sketch.model(y, sketch.conv(y, 70, 64, [3], pads=[1, 1], strides=[sketch.pick(1, 2)]))
    assert rewrites_of(model, sketch.feeds(3, inputs, length)) == {"conv_1d_as_matmul": 2}


@pytest.mark.parametrize(
    ("length", "outputs", "group"), [("length", 70, 1), (500, 70, 1), (5, 2, 1), (5, 700, 5)]
)
def test_a_near_miss_is_left_alone(length, outputs, group):
    sketch = Sketch()
    y = sketch.conv(sketch.input(["n", 65, length]), 65, outputs, [3], group=group)
    assert not rewrites_of(sketch.model(y), sketch.feeds(2, 65, 500 if length == 500 else 5))


def test_an_infinite_weight_still_meets_the_padding():
    sketch = Sketch()
    weights = sketch.noise(70, 65, 3)
    weights[0, 0, 0] = np.inf
    y = sketch.Conv(sketch.input(["n", 65, 1]), weights, pads=[1, 1])
    assert not rewrites_of(sketch.model(y), sketch.feeds(2, 65, 1))


def test_a_length_that_the_file_merely_declares_is_not_trusted():
    sketch = Sketch()
    inner = sketch.Abs(sketch.input(["n", 65, "length"]))
    model = sketch.proto(sketch.conv(inner, 65, 70, [3]))
    model.graph.value_info.append(sketch.inputs[0])
    model.graph.value_info[0].name = inner
    model.graph.value_info[0].type.tensor_type.shape.dim[2].dim_value = 5
    assert not rewrites_of(model.SerializeToString(), sketch.feeds(2, 65, 5))
