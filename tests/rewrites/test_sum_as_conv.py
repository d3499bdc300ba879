import numpy as np
import pytest
from onnx import TensorProto

from tests.rewrites.support import Sketch, hard_swish, rewrites_of, seeds


@seeds
def test_a_sum_of_columns_becomes_a_convolution(seed):
    sketch = Sketch(seed)
    shape = (2, sketch.pick(64, 101), sketch.pick(65, 128))
    x = sketch.input(["n", *shape[1:]])
    axis = sketch.pick(-2, 1)
    y = sketch.with_axes("ReduceSum", x, [axis], **sketch.pick({}, {"keepdims": 0}))
    model = sketch.model(y, hard_swish(sketch, x))
    # Runtime 1.24 itself ignores a negative axis when there are no rows.
    feeds = [feed for feed in sketch.feeds(*shape) if axis > 0 or feed["x"].size]
    assert rewrites_of(model, feeds) == {"hard_swish": 1, "sum_as_conv": 1}


@pytest.mark.parametrize(
    ("axes", "rows", "element"),
    [
        ([2], 64, TensorProto.FLOAT),
        ([0], 64, TensorProto.FLOAT),
        ([1, 2], 64, TensorProto.FLOAT),
        ([1], "rows", TensorProto.FLOAT),
        ([1], 64, TensorProto.DOUBLE),
    ],
)
def test_a_near_miss_is_left_alone(axes, rows, element):
    sketch = Sketch()
    x = sketch.input([64, rows, 64])
    y = sketch.with_axes("ReduceSum", sketch.Cast(x, to=element), axes)
    model = sketch.model(y, hard_swish(sketch, x))
    assert rewrites_of(model, [{"x": np.ones((64, 64, 64), np.float32)}]) == {"hard_swish": 1}


def test_it_is_not_applied_alone():
    sketch = Sketch()
    x = sketch.input(["n", 64, 64])
    near_miss = sketch.Mul(x, sketch.Clip(sketch.Add(x, 1), 0, 6))
    model = sketch.model(sketch.with_axes("ReduceSum", x, [1]), near_miss)
    assert not rewrites_of(model, sketch.feeds(2, 64, 64))
