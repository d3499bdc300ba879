"""Building small graphs, and comparing their runs with and without rewrites."""

import os
import platform

import numpy as np
import pytest
from onnx import helper, numpy_helper

from managed_ort import InferenceSession, OnnxRuntimeError, SessionOptions

# Set the variable to look further than CI does.
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("MANAGED_ORT_TEST_SEEDS", 24))))
needs_x86_64 = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86-64 processor"
)


class Sketch:
    """A graph that is being written, as in `sketch.Add("x", sketch.Relu("x"))`.

    An operand that is no name becomes a constant, in either of the ways that a file can hold one.
    """

    def __init__(self, seed=0, opset=None, oldest_opset=11, prefix=""):
        self.prefix = prefix
        self.random = np.random.default_rng(seed)
        self.opset = opset or self.pick(*[n for n in (11, 12, 13, 17, 18, 21) if n >= oldest_opset])
        self.nodes = []
        self.inputs = []
        self.initializers = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def noise(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def input(self, shape, name="x", dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def initializer(self, name, value):
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def constant(self, value):
        value = np.float32(value) if type(value) in (int, float) else np.asarray(value)
        if self.pick(True, False):
            return self.Constant(value=numpy_helper.from_array(np.asarray(value)))
        return self.initializer(f"{self.prefix}k{len(self.initializers)}", np.asarray(value))

    def __getattr__(self, operator):
        def add(*operands, **attributes):
            inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
            output = f"{self.prefix}t{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
            return output

        return add

    def either_way(self, operator, *operands):
        """For an operator whose operands may be swapped."""
        return getattr(self, operator)(*operands[:: self.pick(1, -1)])

    def with_axes(self, operator, x, axes, **attributes):
        if self.opset >= 13:
            return getattr(self, operator)(x, np.array(axes), **attributes)
        return getattr(self, operator)(x, axes=axes, **attributes)

    def conv(self, x, inputs, outputs, kernel, operator="Conv", group=1, **attributes):
        """With random weights, and with or without a bias."""
        channels = (outputs, inputs // group) if operator == "Conv" else (inputs, outputs // group)
        weights = self.noise(*channels, *kernel, scale=(inputs / group * np.prod(kernel)) ** -0.5)
        bias = self.pick([], [self.noise(outputs)])
        return getattr(self, operator)(x, weights, *bias, group=group, **attributes)

    def graph(self, *outputs):
        """The outputs' types are left to the runtime, whose inference must stay as it was too."""
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "test", self.inputs, declared, self.initializers)

    def proto(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def model(self, *outputs):
        return self.proto(*outputs).SerializeToString()

    def feeds(self, *shape, scale=1.0):
        """Values for `x`: ordinary ones, no rows, and a few with one extreme element."""
        ordinary = self.noise(*shape, scale=scale)
        feeds = [{"x": ordinary}, {"x": ordinary[:0] if shape else ordinary}]
        for extreme in np.nan, np.inf, -np.inf, 1e12, -1e12:
            x = np.array(ordinary)
            x.flat[self.random.integers(x.size)] = extreme
            feeds.append({"x": x})
        return feeds


def rewrites_of(model, feeds, threads=1, **options):
    """Check that rewriting changes neither results nor metadata, and return what was applied."""
    options = {"intra_op_threads": threads, "log_level": "fatal", **options}
    with (
        InferenceSession(model, SessionOptions(**options)) as rewritten,
        InferenceSession(model, SessionOptions(rewrite=False, **options)) as original,
    ):
        assert not original.rewrites
        assert rewritten.input_metadata == original.input_metadata
        assert rewritten.output_metadata == original.output_metadata
        original.run(feeds[0]).close()  # lest a faulty test pass by failing on both sides
        for feed in feeds:
            expected = _results(original, feed)
            results = _results(rewritten, feed)
            if isinstance(expected, str):
                assert isinstance(results, str), f"only the original failed: {expected}"
                continue
            assert not isinstance(results, str), f"only the rewritten graph failed: {results}"
            for pair in zip(results, expected, strict=True):
                assert_same_up_to_rounding(*pair)
        return dict(rewritten.rewrites)


def _results(session, feed):
    """The outputs, or the error's message."""
    try:
        return [np.array(result) for result in session.run(feed)]
    except OnnxRuntimeError as error:
        return str(error)


def assert_same_up_to_rounding(result, expected):
    """Huge elements have a tolerance of their own, so that they hide no error in the others."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    is_huge = np.abs(expected, dtype=np.float64) > 1e4
    for chosen in is_huge, ~is_huge:
        largest = np.abs(expected[chosen & np.isfinite(expected)]).max(initial=0.1)
        np.testing.assert_allclose(result[chosen], expected[chosen], rtol=0, atol=2e-5 * largest)


def hard_swish(sketch, x):
    """The smallest pattern that is rewritten."""
    return sketch.Div(sketch.Mul(x, sketch.Clip(sketch.Add(x, 3), 0, 6)), 6)
