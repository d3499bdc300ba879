import numpy as np
import pytest

from tests.rewrites.support import Sketch, rewrites_of, seeds


def hard_swish(sketch, x, shape=(), three=3, low=0, high=6, six=6, other=None, dtype=np.float32):
    """The result, and the output of its Clip."""
    shifted = sketch.either_way("Add", x, np.full(shape, three, dtype))
    clipped = sketch.Clip(shifted, np.array(low, dtype), np.array(high, dtype))
    match sketch.pick("divide last", "multiply last", "divide first"):
        case "divide last":
            y = sketch.Div(
                sketch.either_way("Mul", other or x, clipped), np.full(shape, six, dtype)
            )
        case "multiply last":
            product = sketch.either_way("Mul", other or x, clipped)
            y = sketch.either_way("Mul", product, np.full(shape, 1 / six, dtype))
        case "divide first":
            y = sketch.either_way(
                "Mul", other or x, sketch.Div(clipped, np.full(shape, six, dtype))
            )
    return y, clipped


@seeds
def test_each_spelling_is_rewritten_whoever_else_reads_its_steps(seed):
    sketch = Sketch(seed)
    x = sketch.input(["n", 16, 5, "w"])
    if sketch.pick(True, False):
        x = sketch.conv(x, 16, 32, (3, 3), pads=[1] * 4)
    y, clipped = hard_swish(sketch, x, shape=sketch.pick((), (1,), (1, 1, 1, 1)))
    model = sketch.model(y, *sketch.pick([], [clipped], [sketch.Neg(clipped)]))
    assert rewrites_of(model, sketch.feeds(2, 16, 5, 7, scale=4)) == {"hard_swish": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"three": 3.001},
        {"low": -1},
        {"high": 5},
        {"six": 6.001},
        {"shape": (1, 1, 1)},  # which raises the rank
        {"shape": (3,), "three": [3, 3, 2]},
        {"other": "negated"},
        {"dtype": np.float16},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_a_near_miss_is_left_alone(change, seed):
    sketch = Sketch(seed, oldest_opset=13)
    dtype = change.get("dtype", np.float32)
    x = sketch.input(["n", 3], dtype=dtype)
    if "other" in change:
        change = {"other": sketch.Neg(x)}
    y, _ = hard_swish(sketch, x, **change)
    assert not rewrites_of(sketch.model(y), [{"x": sketch.noise(9, 3, scale=4).astype(dtype)}])
