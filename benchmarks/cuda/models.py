"""Models with the layers and sizes of well-known ones, and with random weights."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 30522
DECODER_LAYERS = 12
DECODER_HEADS = 12
HEAD_WIDTH = 64
CACHE_LENGTH = 128
CACHES = [f"{layer}.{part}" for layer in range(DECODER_LAYERS) for part in ("key", "value")]


class Builder:
    def __init__(self):
        self.nodes = []
        self.constants = []
        self.random = np.random.default_rng(0)

    def apply(self, operator, *inputs, output=None, **attributes):
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, shape, inputs):
        """Random weights that keep the size of the values, given how many each output sums."""
        return self.constant(self.random.standard_normal(shape, np.float32) * inputs**-0.5)

    def dense(self, x, rows, columns):
        product = self.apply("MatMul", x, self.weights((rows, columns), rows))
        return self.apply("Add", product, self.weights(columns, columns))

    def normalise(self, x, width):
        return self.apply("LayerNormalization", x, self.constant(np.ones(width, np.float32)))

    def reshape(self, x, *shape):
        return self.apply("Reshape", x, self.constant(np.array(shape, np.int64)))

    def transformer_layer(self, x, bias, heads, width, with_cache=lambda _, new: new):
        """`bias` is added to the attention scores. `with_cache` adds earlier keys or values."""

        def by_head():
            split = self.reshape(self.dense(x, width, width), 0, 0, heads, width // heads)
            return self.apply("Transpose", split, perm=[0, 2, 1, 3])

        query = by_head()
        keys = with_cache("key", by_head())
        values = with_cache("value", by_head())
        scores = self.apply("MatMul", query, self.apply("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.apply("Mul", scores, self.constant(np.float32((width // heads) ** -0.5)))
        mixed = self.apply("MatMul", self.apply("Softmax", self.apply("Add", scores, bias)), values)
        mixed = self.reshape(self.apply("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, width)
        x = self.normalise(self.apply("Add", x, self.dense(mixed, width, width)), width)
        inner = self.apply("Gelu", self.dense(x, width, 4 * width))
        return self.normalise(self.apply("Add", x, self.dense(inner, 4 * width, width)), width)

    def convolve(self, x, inputs, outputs, size, stride=1):
        weights = self.weights((outputs, inputs, size, size), inputs * size * size)
        bias = self.weights(outputs, outputs)
        return self.apply("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def model(self, inputs, outputs, opset=21):
        graph = helper.make_graph(self.nodes, "benchmark", inputs, outputs, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
        )


def tensor(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def products():
    """y = x @ w @ v, and state_out = state_in @ w, with rows of 256."""
    graph = Builder()
    w, v = (graph.weights((256, 256), 256) for _ in "wv")
    graph.apply("MatMul", graph.apply("MatMul", "x", w), v, output="y")
    graph.apply("MatMul", "state_in", w, output="state_out")
    inputs = [tensor("x", ["rows", 256]), tensor("state_in", [1, 256])]
    return graph.model(inputs, [tensor("y", ["rows", 256]), tensor("state_out", [1, 256])])


def remainder():
    """Its kernel waits for the device to look for a zero, so capturing it fails."""
    graph = Builder()
    graph.apply("Mod", "a", "b", output="y")
    a, b, y = (tensor(name, [64], TensorProto.INT32) for name in "aby")
    return graph.model([a, b], [y])


def minilm():
    graph = Builder()
    x = graph.apply("Gather", graph.weights((VOCABULARY, 384), 1), "ids")
    for _ in range(6):
        x = graph.transformer_layer(x, "bias", heads=12, width=384)
    graph.apply("ReduceMean", x, graph.constant(np.array([1])), keepdims=0, output="y")
    inputs = [tensor("ids", [1, "n"], TensorProto.INT64), tensor("bias", ["n"])]
    return graph.model(inputs, [tensor("y", [1, 384])])


def resnet50():
    graph = Builder()
    x = graph.apply("Relu", graph.convolve("image", 3, 64, size=7, stride=2))
    x = graph.apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            branch = graph.apply("Relu", graph.convolve(x, channels, width, size=1))
            branch = graph.apply("Relu", graph.convolve(branch, width, width, 3, stride))
            branch = graph.convolve(branch, width, 4 * width, size=1)
            if block == 0:
                x = graph.convolve(x, channels, 4 * width, 1, stride)
            x = graph.apply("Relu", graph.apply("Add", x, branch))
            channels = 4 * width
    x = graph.apply("Flatten", graph.apply("GlobalAveragePool", x))
    graph.apply("MatMul", x, graph.weights((channels, 1000), channels), output="y")
    return graph.model([tensor("image", [1, 3, 224, 224])], [tensor("y", [1, 1000])])


def decoder(*, in_place):
    """GPT-2's layers, for one token. Its caches grow, or have a fixed length and a `position`."""
    graph = Builder()
    width = DECODER_HEADS * HEAD_WIDTH
    x = graph.apply("Gather", graph.weights((VOCABULARY, width), 1), "ids")
    for layer in range(DECODER_LAYERS):

        def with_cache(part, new, layer=layer):
            past, present = f"past.{layer}.{part}", f"present.{layer}.{part}"
            if in_place:
                return graph.apply("TensorScatter", past, new, "position", output=present)
            return graph.apply("Concat", past, new, axis=2, output=present)

        x = graph.transformer_layer(x, "bias", DECODER_HEADS, width, with_cache)
    graph.apply("MatMul", x, graph.weights((width, VOCABULARY), width), output="y")

    def caches(kind):
        length = CACHE_LENGTH if in_place else kind
        return [tensor(f"{kind}.{name}", [1, DECODER_HEADS, length, HEAD_WIDTH]) for name in CACHES]

    inputs = [tensor("ids", [1, 1], TensorProto.INT64), tensor("bias", ["n"]), *caches("past")]
    if in_place:
        inputs.append(tensor("position", [1], TensorProto.INT64))
    return graph.model(inputs, [tensor("y", [1, 1, VOCABULARY]), *caches("present")], opset=24)


def feed_for(name, seed):
    random = np.random.default_rng(seed)
    if name == "minilm":
        return {"ids": random.integers(0, VOCABULARY, (1, 32)), "bias": np.zeros(32, np.float32)}
    if name == "resnet50":
        return {"image": random.standard_normal((1, 3, 224, 224), np.float32)}
    if name == "remainder":
        return {name: random.integers(1, 99, 64, np.int32) for name in "ab"}
    x = random.standard_normal((4, 256), np.float32)
    return {"x": x, "state_in": x[:1]}


def decoder_feed(position, *, in_place):
    """A step's inputs, other than the caches."""
    ids = np.array([[position * 7]])
    if not in_place:
        return {"ids": ids, "bias": np.zeros(1, np.float32)}
    bias = np.where(np.arange(CACHE_LENGTH) <= position, 0, -1e9).astype(np.float32)
    return {"ids": ids, "bias": bias, "position": np.array([position])}


def empty_cache(*, in_place):
    return np.zeros((1, DECODER_HEADS, CACHE_LENGTH if in_place else 0, HEAD_WIDTH), np.float32)


MAKERS = {
    "products": products,
    "remainder": remainder,
    "minilm": minilm,
    "resnet50": resnet50,
    "decoder": lambda: decoder(in_place=False),
    "decoder_in_place": lambda: decoder(in_place=True),
}


class Folder(NamedTuple):
    """Where the models are kept. Each is made when it is first needed."""

    path: str

    def model(self, name):
        file = Path(self.path, f"{name}.onnx")
        if not file.exists():
            onnx.save(MAKERS[name](), file)
        return str(file)
