import numpy as np
import pytest
from onnx import TensorProto

from tests.rewrites.support import Sketch, rewrites_of, seeds


def embedding(sketch, x, classes, weights):
    one_hot = sketch.Cast(sketch.either_way("Equal", x, classes), to=TensorProto.FLOAT)
    return sketch.MatMul(one_hot, weights)


@seeds
def test_every_index_gets_its_row_or_zeros(seed):
    sketch = Sketch(seed)
    dtype = sketch.pick(np.int32, np.int64)
    count = sketch.pick(1, 2, 11)
    inner = sketch.pick((), (16,))
    x = sketch.input(["n", *inner, 1], dtype=dtype)
    classes = np.arange(count, dtype=dtype).reshape(sketch.pick((-1,), (1, -1)))
    y = looked_up = embedding(sketch, x, classes, sketch.noise(count, 6))
    for _ in range(sketch.pick(0, 2, 5)):
        y = sketch.pick(
            lambda y: sketch.either_way("Add", y, sketch.noise(1, 6)),
            lambda y: sketch.either_way("Mul", y, looked_up),
            lambda y: sketch.Sub(y, sketch.noise(1, 1, 1, 6)),  # which raises the rank
            lambda y: sketch.Add(y, sketch.noise(*inner, 1)),  # which differs by position
            lambda y: sketch.Clip(y, "", 0.5),
            lambda y: sketch.LeakyRelu(y, alpha=0.3),
            lambda y: sketch.Softmax(y, axis=0),
        )(y)
    limits = np.iinfo(dtype)
    # The halves of an int64 are compared apart in some of the runtime's vector code.
    extremes = [limits.min, limits.max, limits.max // 2 + 1, limits.min // 2, 2**31 - 1, -(2**31)]
    if dtype == np.int64:
        extremes += [2**31, 2**32 - 1, 2**32, 2**32 + 1, -(2**31) - 1, -(2**32), 1 - 2**32]
    pool = np.array([*range(-count - 2, 2 * count + 2), *extremes], dtype)
    indices = sketch.random.choice(pool, (64, *inner, 1))
    model = sketch.model(*dict.fromkeys([y, sketch.pick(y, looked_up)]))
    assert rewrites_of(model, [{"x": indices}, {"x": indices[:0]}]) == {"one_hot": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"classes": np.array([1, 2, 3, 4])},
        {"classes": np.array([0, 1, 3, 2])},
        {"classes": np.arange(4).reshape(1, 1, 4)},
        {"classes": np.arange(4, dtype=np.float32)},
        {"width": 4},
        {"width": "w"},
        {"weights": np.full((4, 3), np.inf, np.float32)},
        {"weights": np.ones(4, np.float32)},
    ],
    ids=str,
)
def test_a_near_miss_is_left_alone(change):
    sketch = Sketch()
    classes = change.get("classes", np.arange(4))
    x = sketch.input(["n", change.get("width", 1)], dtype=classes.dtype)
    y = embedding(sketch, x, classes, change.get("weights", sketch.noise(4, 3)))
    indices = sketch.random.integers(-1, 6, (9, 4 if "width" in change else 1))
    assert not rewrites_of(sketch.model(y), [{"x": indices.astype(classes.dtype)}])
