import math

import numpy as np
import pytest

from tests.rewrites.support import Sketch, rewrites_of, seeds


def with_tanh(sketch, x, cubic=0.044715):
    if sketch.pick(True, False):
        cube = sketch.either_way("Mul", x, sketch.either_way("Mul", x, sketch.Mul(cubic, x)))
    else:
        cube = sketch.either_way("Mul", cubic, sketch.either_way("Mul", x, sketch.Mul(x, x)))
    inner = sketch.either_way("Mul", math.sqrt(2 / math.pi), sketch.either_way("Add", x, cube))
    return sketch.either_way("Add", 1, sketch.Tanh(inner))


def with_erf(sketch, x, scale=0.5**0.5):
    return sketch.either_way("Add", 1, sketch.Erf(sketch.either_way("Mul", x, scale)))


def with_erfc(sketch, x):
    return sketch.Sub(1, sketch.Erf(sketch.either_way("Mul", sketch.Neg(x), 0.5**0.5)))


def times_half_of(sketch, x, gate, half=0.5):
    first, second, third = sketch.pick((x, gate, half), (x, half, gate), (gate, half, x))
    return sketch.either_way("Mul", sketch.either_way("Mul", first, second), third)


@seeds
def test_each_spelling_is_rewritten(seed):
    sketch = Sketch(seed)
    shape = sketch.pick((7,), (3, 40), (2, 3, 5, 4))
    x = sketch.input(["n", *shape[1:]])
    if sketch.pick(True, False):  # a bias, which the runtime fuses with the new node
        x = sketch.Add(x, sketch.noise(shape[-1] if shape[1:] else 1))
    gate = sketch.pick(with_tanh, with_erf, with_erfc)(sketch, x)
    half = np.full(sketch.pick((), (1,), (1,) * len(shape)), 0.5, np.float32)
    model = sketch.model(times_half_of(sketch, x, gate, half), *sketch.pick([], [gate]))
    assert rewrites_of(model, sketch.feeds(*shape, scale=3)) == {"gelu": 1}


NEAR_MISSES = {
    "another cubic": lambda s, x: times_half_of(s, x, with_tanh(s, x, cubic=0.0447)),
    "another scale": lambda s, x: times_half_of(s, x, with_erf(s, x, scale=0.7071)),
    "another half": lambda s, x: times_half_of(s, x, with_erf(s, x), half=0.501),
    "another factor": lambda s, x: times_half_of(s, s.Abs(x), with_tanh(s, x)),
    "the other sign": lambda s, x: times_half_of(s, x, with_erf(s, x, scale=-(0.5**0.5))),
    "a higher rank": lambda s, x: times_half_of(s, x, with_erf(s, x), np.float32([[[0.5]]])),
    "terms that cancel": lambda s, x: times_half_of(s, s.Sub(s.Add(x, x), x), with_erf(s, x)),
    "the runtime's own": lambda s, x: s.Mul(s.Mul(x, s.Add(s.Erf(s.Div(x, 2**0.5)), 1)), 0.5),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    sketch = Sketch()
    y = NEAR_MISSES[name](sketch, sketch.input(["n", 8]))
    assert not rewrites_of(sketch.model(y), sketch.feeds(4, 8, scale=3))


@pytest.mark.parametrize("gate", [with_tanh, with_erf])
@pytest.mark.parametrize("shape", [[], None])
def test_a_scalar_still_runs(gate, shape):
    sketch = Sketch()
    x = sketch.input(shape)
    rewrites_of(sketch.model(times_half_of(sketch, x, gate(sketch, x))), sketch.feeds())


@pytest.mark.parametrize("gate", [with_tanh, with_erf])
def test_a_bias_that_is_an_input_still_broadcasts(gate):
    sketch = Sketch()
    x = sketch.Add(sketch.input(["n", "width"]), sketch.input(["width"], "bias"))
    feeds = [{"x": sketch.noise(2, 3), "bias": sketch.noise(size)} for size in (3, 1)]
    rewrites_of(sketch.model(times_half_of(sketch, x, gate(sketch, x))), feeds)
