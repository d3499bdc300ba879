import pytest

from managed_ort._native import library
from tests.rewrites.support import Sketch, rewrites_of, seeds

LENGTH = 1030


def attention(sketch, heads=2, length=LENGTH, scale=lambda s, x: x, axis=-1, memory=None):
    """The result and the probabilities, with a table of positions as an encoder has it."""
    x = sketch.Add(sketch.input(["n", length, 8]), sketch.noise(length, 8))

    def split(tensor, perm):
        projected = sketch.MatMul(tensor, sketch.noise(8, heads * 4, scale=0.25))
        return sketch.Transpose(sketch.Reshape(projected, [0, 0, heads, 4]), perm=perm)

    source = memory(sketch, x) if memory else x
    scores = sketch.MatMul(split(x, [0, 2, 1, 3]), split(source, [0, 2, 3, 1]))
    probabilities = sketch.Softmax(scale(sketch, scores), axis=axis)
    return sketch.MatMul(probabilities, split(source, [0, 2, 1, 3])), probabilities


@seeds
def test_attention_over_a_long_sequence_is_fused(seed):
    sketch = Sketch(seed)
    y, _ = attention(
        sketch,
        heads=sketch.pick(1, 2),
        scale=sketch.pick(lambda s, x: x, lambda s, x: s.Mul(x, 0.3), lambda s, x: s.Div(x, 8)),
        axis=sketch.pick(3, -1),
        memory=sketch.pick(None, lambda s, x: s.Slice(x, [3], [LENGTH], [1])),
    )
    ordinary, empty, *extreme = sketch.feeds(sketch.pick(1, 2), LENGTH, 8)
    feeds = [ordinary, empty, sketch.pick(*extreme[:3])]
    applied = rewrites_of(sketch.model(y), feeds, sketch.pick(1, 2))
    assert applied == ({"long_attention": 1} if library.load().release >= (1, 32) else {})


NEAR_MISSES = {
    "short": {"length": 600},
    "another axis": {"axis": 2},
    "a mask": {"scale": lambda s, x: s.Add(x, s.noise(LENGTH))},
    "a negative scale": {"scale": lambda s, x: s.Mul(x, -1)},
    "a scale of zero": {"scale": lambda s, x: s.Mul(x, 0)},
    "one memory for all rows": {"memory": lambda s, x: s.Slice(x, [0], [1], [0])},
    "probabilities as an output": {},
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    sketch = Sketch()
    outputs = attention(sketch, **NEAR_MISSES[name])
    x = sketch.noise(2, NEAR_MISSES[name].get("length", LENGTH), 8)
    model = sketch.model(*outputs[: 1 if NEAR_MISSES[name] else 2])
    assert not rewrites_of(model, [{"x": x}])
