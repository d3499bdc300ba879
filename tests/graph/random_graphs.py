"""Builds random graphs without regard to where their rows are, and runs them merged and alone.

Sizes are small, and often equal to the number of rows by chance. So a graph that mixes its rows
still runs, and only its answers show the fault.
"""

import numpy as np
from onnx import helper, numpy_helper

from managed_ort import GraphOptimization, InferenceSession, OnnxRuntimeError, SessionOptions
from managed_ort.graph.feeds import Feed
from managed_ort.graph.proof import Proof, Prover
from managed_ort.graph.reading import read_model

ROWS = 3
MS, ML = "com.microsoft", "ai.onnx.ml"
WORDS = np.array(["a", "b a", "", "c b a b", "B", "#"], object)


class DoesNotRunError(Exception):
    """The runtime refuses the graph, which says nothing about the proof."""


class Tensor(str):
    """A name, with the shape that the tensor has in the merged run."""

    def sized(self, shape):
        self.shape = tuple(shape)
        self.rank = len(shape)
        return self


class Builder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.functions = [], [], [], []
        self.feed, self.axes = {}, {}
        self.opset = 21
        self.last = None  # the previous case's result, on which the next may build
        self.names = 0

    # Chance.

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def axis(self, rank):
        return int(self.random.integers(-rank, rank))

    def size(self):
        return self.pick(1, 2, 2, ROWS, 4, 4, 5)

    def sizes(self, rank=None, usual=None):
        """A shape with room for the rows, mostly on the `usual` axis."""
        shape = [self.size() for _ in range(rank or self.pick(1, 2, 2, 3, 3, 4))]
        axis = usual if usual is not None and self.chance(0.7) else self.axis(len(shape))
        shape[axis] = self.pick(ROWS, ROWS, ROWS, 2 * ROWS)
        return shape

    def values(self, shape, dtype, span=None, wild=False):
        dtype = np.dtype(dtype)
        if dtype.kind == "O":
            return np.array(self.random.choice(WORDS, shape), object)
        if dtype.kind == "b":
            return np.array(self.random.random(shape) < 0.5)
        if dtype.kind in "iu":
            return np.array(self.random.integers(*span or (0, 9), shape), dtype)
        array = np.array(self.random.standard_normal(shape), dtype)
        if wild and array.size and self.chance(0.4):
            array.flat[self.random.integers(array.size)] = self.pick(np.nan, np.nan, 50, -50)
        return array

    # Tensors.

    def name(self):
        self.names += 1
        return Tensor(f"t{self.names}")

    def constant(self, array, dtype=None):
        array = np.array(array, dtype)
        name = self.name().sized(array.shape)
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def integers(self, *numbers):
        return self.constant(numbers, np.int64)

    def fed(self, array, axis):
        """An input, with its rows on `axis`, or shared if that is None."""
        name = self.name().sized(array.shape)
        declared = [
            "n" if at == axis else self.pick(size, None) for at, size in enumerate(array.shape)
        ]
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element_type, declared))
        self.feed[name] = array
        if axis is not None:
            self.axes[name] = axis
        return name

    def tensor(self, shape, dtype="f", span=None, batched=0.85, usual=None):
        """A tensor with rows on any axis that has room for them, or else a constant."""
        shape = list(shape)
        roomy = [axis for axis, size in enumerate(shape) if size in (ROWS, 2 * ROWS)]
        if not (roomy and self.chance(batched)):
            return self.constant(self.values(shape, dtype, span))
        axis = usual if usual in roomy and self.chance(0.8) else self.pick(*roomy)
        if shape[axis] == ROWS:
            return self.fed(self.values(shape, dtype, span, wild=True), axis)
        # The rows are folded together with an axis after them, or before them.
        inner_first = self.chance(0.3)
        unfolded = [*shape[:axis], *([2, ROWS] if inner_first else [ROWS, 2]), *shape[axis + 1 :]]
        source = self.fed(self.values(unfolded, dtype, span, wild=True), axis + inner_first)
        target = self.integers(*shape[:axis], -1, *shape[axis + 1 :])
        return self.op("Reshape", source, target).sized(shape)

    def weight(self, shape, dtype="f", span=None):
        return self.tensor(shape, dtype, span, batched=0.15)

    def x(self, rank=None, usual=None, dtype="f", span=None):
        """The main input of a case."""
        if dtype == "f" and self.last and rank in (None, self.last.rank):
            return self.last
        return self.tensor(self.sizes(rank, usual), dtype, span, batched=1, usual=usual)

    def beside(self, x, dtype="f", span=None):
        """A tensor that broadcasts with `x`."""
        shape = [
            self.pick(size, size, 1) if size > 1 else self.pick(1, 1, ROWS) for size in x.shape
        ]
        return self.tensor(shape[self.pick(0, 0, 1) :], dtype, span, batched=0.7)

    def size_of(self, x, axis):
        """One size of a tensor, as a vector that the graph computes."""
        return self.op("Gather", self.op("Shape", x), self.integers(axis))

    def shape_like(self, x, shape):
        """A vector with these sizes, each a constant or read from an equal size of `x`."""
        parts = []
        for size in shape:
            equal = [axis for axis, own in enumerate(x.shape) if own == size]
            is_read = equal and self.chance(0.85)
            parts.append(self.size_of(x, self.pick(*equal)) if is_read else self.integers(size))
        return self.op("Concat", *parts, axis=0)

    # Nodes.

    def op(self, operator, *inputs, outputs=1, **attributes):
        """Its output, or a list of them. An attribute that is None is left out."""
        domain, _, op_type = operator.rpartition(".")
        names = [self.name() for _ in range(outputs)]
        given = [name or "" for name in inputs]
        self.nodes.append(helper.make_node(op_type, given, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def subgraph(self, inputs, build):
        """`build` takes names for the `inputs`, which are element types, and gives the outputs."""
        outer, self.nodes = self.nodes, []
        names = [self.name() for _ in inputs]
        results = [self.op("Identity", name) for name in build(*names)]
        declared = [
            helper.make_tensor_value_info(*each, None) for each in zip(names, inputs, strict=True)
        ]
        outputs = map(helper.make_empty_tensor_value_info, results)
        graph = helper.make_graph(self.nodes, "inner", declared, list(outputs))
        self.nodes = outer
        return graph

    def opsets(self):
        versions = {"": self.opset, MS: 1, ML: 5 if self.uses("TreeEnsemble") else 3, "own": 1}
        return [helper.make_opsetid(*each) for each in versions.items()]

    def uses(self, op_type):
        return any(node.op_type == op_type for node in self.nodes)

    def model(self, outputs):
        """With only the nodes that these outputs need, since no other is proved."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(_reads(node))
                nodes.insert(0, node)
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(nodes, "random", self.inputs, declared, self.weights)
        return helper.make_model(
            graph, opset_imports=self.opsets(), ir_version=10, functions=self.functions
        )

    def build_on(self, name):
        """Lets the next case start from this tensor."""
        with opened(self.model([name])) as session:
            [array] = run(session, self.feed)
        if array.dtype == np.float32 and array.ndim and array.size:
            self.last = name.sized(array.shape)


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def opened(model):
    options = SessionOptions(
        intra_op_threads=1, graph_optimization=GraphOptimization.DISABLED, log_level="fatal"
    )
    try:
        return InferenceSession(model.SerializeToString(), options)
    except OnnxRuntimeError as error:
        raise DoesNotRunError(str(error)) from None


def run(session, feed):
    try:
        with session.run(feed) as results:
            return list(map(_array_of, results))
    except OnnxRuntimeError as error:
        raise DoesNotRunError(str(error)) from None


def _array_of(result):
    is_zip_map = result.dtype is None
    return np.array(result.as_table()[1] if is_zip_map else result.numpy())


def feed_of(arrays, axes):
    shapes = {name: array.shape for name, array in arrays.items()}
    return Feed(shapes, axes, {name: array for name, array in arrays.items() if name not in axes})


def check(builder, outputs):
    """Holds each output that is proved to its promise. Returns how many of them have rows."""
    prover = Prover(read_model(builder.model(outputs).SerializeToString()))
    feed = feed_of(builder.feed, builder.axes)
    verdicts = {name: prover.prove(feed, [name]) for name in outputs}
    layouts = {name: v.outputs[name] for name, v in verdicts.items() if isinstance(v, Proof)}
    if not (layouts and builder.axes):
        return 0
    with opened(builder.model(layouts)) as session:
        merged = dict(zip(layouts, run(session, builder.feed), strict=True))
        for rows in [0], [1], [2], [1, 2]:
            request = {
                name: array.take(rows, builder.axes[name]) if name in builder.axes else array
                for name, array in builder.feed.items()
            }
            try:
                alone = dict(zip(layouts, run(session, request), strict=True))
            except DoesNotRunError as error:
                raise AssertionError(f"a request fails alone, but not merged: {error}") from None
            for name, layout in layouts.items():
                _assert_shape(layout.shape(feed), merged[name])
                _assert_shape(layout.shape(feed_of(request, builder.axes)), alone[name])
                _assert_same(_cut(merged[name], layout.axis, rows), alone[name])
    return sum(layout.axis is not None for layout in layouts.values())


def _assert_shape(claimed, array):
    assert len(claimed) == array.ndim
    assert all(size in (None, true) for size, true in zip(claimed, array.shape, strict=True))


def _cut(array, axis, rows):
    if axis is None:
        return array
    parts = np.split(array, ROWS, axis)
    return np.concatenate([parts[row] for row in rows], axis)


def _assert_same(merged, alone):
    if merged.dtype.kind == "f":
        np.testing.assert_allclose(merged, alone, rtol=1e-3, atol=1e-4)
    else:
        np.testing.assert_array_equal(merged, alone)
