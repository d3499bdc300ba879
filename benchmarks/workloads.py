"""The models under test, each opened by both bindings."""

import contextlib
import itertools

import numpy as np
import onnxruntime
from onnx import helper

import managed_ort
from benchmarks.harness import require_agreement
from tests.models import build, node, tensor, unary


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def relu(shape=(1, 16)):
    return unary("Relu", shape=["batch", shape[1]]), {"x": noise(*shape)}


def mlp(sizes=(32, 64, 64, 8)):
    nodes, weights, last = [], {}, "x"
    for layer in range(len(sizes) - 1):
        weights[f"w{layer}"] = noise(sizes[layer], sizes[layer + 1]) / sizes[layer] ** 0.5
        weights[f"b{layer}"] = noise(sizes[layer + 1])
        nodes.append(node("Gemm", [last, f"w{layer}", f"b{layer}"], [f"g{layer}"]))
        last = f"g{layer}"
        if layer < len(sizes) - 2:
            nodes.append(node("Relu", [last], [last := f"h{layer}"]))
    ends = [tensor("x", shape=["batch", sizes[0]])], [tensor(last, shape=["batch", sizes[-1]])]
    return build(nodes, *ends, weights), {"x": noise(1, sizes[0])}


def relus(count):
    ends = [[tensor(f"{end}{n}", shape=["batch", 16]) for n in range(count)] for end in "xy"]
    nodes = [node("Relu", [f"x{n}"], [f"y{n}"]) for n in range(count)]
    return build(nodes, *ends), {f"x{n}": noise(1, 16) + n for n in range(count)}


def _steps(count, first, prefix):
    """Operators that no optimiser merges, from `first` to the tensor `prefix`."""
    names = [first, *(f"{prefix}_{n}" for n in range(1, count)), prefix]
    return [node("Sin", [given], [made]) for given, made in itertools.pairwise(names)]


def chain(count):
    return build(_steps(count, "x", "y"), [tensor("x")], [tensor("y")])


def nested(depth):
    """Each `If` has 40 nodes and the next one in its branch."""

    def branch(name, nodes):
        return helper.make_graph(nodes, name, [], [tensor(name)])

    nodes = _steps(40, "x", "y0")
    for level in range(1, depth + 1):
        inner, other = (
            branch(f"y{level - 1}", nodes),
            branch(f"z{level}", _steps(40, "x", f"z{level}")),
        )
        nodes = [node("If", ["go"], [f"y{level}"], then_branch=inner, else_branch=other)]
    go = [node("ReduceMax", ["x"], ["top"]), node("Cast", ["top"], ["go"], to=9)]
    return build(go + nodes, [tensor("x")], [tensor(f"y{depth}")])


SMALL = {"Relu": relu(), "MLP": mlp(), "32 Relus": relus(32)}


@contextlib.contextmanager
def both(model, threads=None):
    """Our session and the official one, with their defaults apart from `threads`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 3
    with managed_ort.InferenceSession(
        model, managed_ort.SessionOptions(intra_op_threads=threads)
    ) as ours:
        yield ours, onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def runners(ours, theirs, feed, tolerance=0):
    """Both sides' `run`, with every output read."""

    def run_ours():
        with ours.run(feed) as results:
            for output in results:
                array = output.numpy()
        return array

    def run_theirs():
        for output in theirs.run(None, feed):
            array = output
        return array

    require_agreement(
        [output.numpy() for output in ours.run(feed)], theirs.run(None, feed), tolerance
    )
    return run_ours, run_theirs
