import pytest

from tests.rewrites.support import Sketch, needs_x86_64, rewrites_of, seeds

pytestmark = needs_x86_64


def feeds_of_many_lengths(sketch, channels, longest):
    """With lengths that are too short for the kernel among them, which must fail on both sides."""
    short = [{"x": sketch.noise(1, channels, length)} for length in (0, 1, 2, 3, 7, 20)]
    return sketch.feeds(2, channels, longest) + short


@seeds
def test_a_layer_is_lifted_for_every_length(seed):
    sketch = Sketch(seed)
    inputs, outputs, group, kernel = sketch.pick(
        (32, 32, 1, 3),
        (64, 48, 1, 2),
        (129, 32, 1, 3),
        (16, 128, 1, 7),
        (48, 48, 48, 5),
        (64, 64, 2, 4),
        (1, 130, 1, 128),
    )
    y = sketch.conv(
        sketch.input(["n", inputs, "length"]),
        inputs,
        outputs,
        [kernel],
        group=group,
        strides=[sketch.pick(1, 1, 2, 5)],
        dilations=[sketch.pick(1, 1, 3)],
        pads=[sketch.pick(0, 1, 2, 9), sketch.pick(0, 1, 2, 9)],
    )
    feeds = feeds_of_many_lengths(sketch, inputs, 3 * kernel + 40)
    assert rewrites_of(sketch.model(y), feeds) == {"conv_1d_as_2d": 1}


@seeds
def test_the_nodes_between_layers_follow(seed):
    sketch = Sketch(seed)
    tensors = [sketch.input(["n", 32, "length"])]
    for _ in range(3):
        tensors.append(sketch.conv(tensors[-1], 32, 32, [3], pads=[1, 1]))
        for _ in range(2):
            tensors.append(
                sketch.pick(
                    lambda y: sketch.LeakyRelu(y, alpha=0.2),
                    lambda y: sketch.Relu(y),
                    lambda y: sketch.either_way("Add", y, sketch.pick(*tensors)),
                    lambda y: sketch.Abs(sketch.Mul(sketch.Abs(y), sketch.noise(32, 1))),
                    lambda y: sketch.Abs(sketch.Sub(sketch.noise(1, 1, 1), sketch.Abs(y))),
                )(tensors[-1])
            )
    higher_rank = sketch.Max(tensors[1], sketch.noise(1, 1, 1, 1))
    model = sketch.model(tensors[-1], higher_rank, sketch.pick(*tensors[1:-1]))
    feeds = [{"x": sketch.noise(rows, 32, length)} for rows, length in [(2, 30), (1, 1), (0, 5)]]
    assert rewrites_of(model, feeds) == {"conv_1d_as_2d": 3}


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "threads", "attributes"),
    [
        (4, 4, 3, 1, {}),
        (64, 64, 1, 1, {}),
        (65, 64, 3, 1, {}),
        (64, 64, 3, 2, {}),
        (64, 64, 4, 1, {"auto_pad": "SAME_LOWER"}),
    ],
)
def test_a_near_miss_is_left_alone(inputs, outputs, kernel, threads, attributes):
    sketch = Sketch()
    y = sketch.conv(sketch.input(["n", inputs, "length"]), inputs, outputs, [kernel], **attributes)
    assert not rewrites_of(sketch.model(y), sketch.feeds(1, inputs, 9), threads)


def test_a_wide_layer_is_lifted_for_two_threads():
    sketch = Sketch()
    y = sketch.conv(sketch.input(["n", 64, "length"]), 64, 128, [3])
    assert rewrites_of(sketch.model(y), sketch.feeds(1, 64, 9), threads=2) == {"conv_1d_as_2d": 1}
