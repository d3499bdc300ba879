"""The analysis's types, shapes and values, against the outputs of the ONNX standard's cases."""

import io
import itertools
import operator
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from managed_ort.graph.analysis import Analysis, infer
from managed_ort.graph.feeds import Feed, Symbols
from managed_ort.graph.reading import read_model
from managed_ort.graph.sizes import Formula, Symbol, evaluate, limits, symbols_in
from managed_ort.graph.solver import Solver
from tests import models
from tests.support import isolated


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def prepared(case, free):
    """The case's model, feed and outputs. Small inputs of floats become constants."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = ([as_array(each) for each in side] for side in case.data_sets[0])
    if not all(isinstance(each, np.ndarray) for each in inputs + outputs):
        return None
    arrays = {}
    for declared, array in zip(model.graph.input, inputs, strict=True):
        if array.dtype == np.float32 and array.ndim < 2:
            model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
        else:
            arrays[declared.name] = array
            for size in declared.type.tensor_type.shape.dim if free else ():
                size.Clear()
    feed = Feed({name: array.shape for name, array in arrays.items()}, {}, arrays)
    return read_model(model.SerializeToString()), feed, outputs


def agrees(value, array, numbers):
    """Whether all that is claimed is true. A size that is not known claims nothing."""
    if value.element_type and value.element_type.dtype != array.dtype and array.dtype.kind != "U":
        return False
    if value.shape is None:
        return True
    claims = list(zip(value.shape, array.shape, strict=False))
    if value.elements is not None:
        claims += zip(value.elements.flat, array.flat, strict=False)
    return value.rank == array.ndim and all(
        evaluate(claim, numbers) == true
        if isinstance(claim, Formula)
        else claim == true or true != true
        for claim, true in claims
        if symbols_in(claim) <= numbers.keys()
    )


@pytest.mark.slow
@isolated  # collecting the cases leaves much memory behind
def test_the_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    wrong = []
    known = []
    for case, free in itertools.product(cases, [False, True]):
        if not (ready := prepared(case, free)):
            continue
        model, feed, outputs = ready
        symbols = Symbols(model.graph, feed, as_numbers=False)
        numbers = symbols.numbers_in(feed)
        with_example = Analysis(model, Solver(numbers), ()).run(symbols.inputs)
        without_example = infer(model)[model.graph]
        has_no_empty_tensor = all(array.size for array in [*feed.values.values(), *outputs])
        for declared, array in zip(model.graph.outputs, outputs, strict=True):
            value = with_example[declared.name]
            known.append(value.shape is not None and all(map(symbols.determine, value.shape)))
            if not agrees(value, array, numbers):
                wrong.append(case.name)
            if has_no_empty_tensor and not agrees(without_example[declared.name], array, {}):
                wrong.append(f"{case.name}, without an example")
    assert not wrong, sorted(set(wrong))
    assert np.mean(known) > 0.75  # the rest are mostly of operators that have no rule


def test_formulas_compute_as_numbers_do():
    random = np.random.default_rng(0)
    symbols = [Symbol(name, 0, 50) for name in "abc"]
    for _ in range(2000):
        numbers = {symbol: int(random.integers(51)) for symbol in symbols}
        formula, number = Formula.of(symbols[0]), numbers[symbols[0]]
        for _ in range(5):
            step = random.choice(
                [operator.add, operator.sub, operator.mul, *[operator.floordiv] * 2]
            )
            other = int(random.integers(1, 9))
            if random.random() < 0.3:
                other += Formula.of(random.choice(symbols))
            formula, number = step(formula, other), step(number, evaluate(other, numbers))
        least, most = limits(formula)
        assert least <= evaluate(formula, numbers) == number <= most


def inferred(graph, **promises):
    model = read_model(io.BytesIO(models.parse(graph)))
    return infer(model, **promises)[model.graph]


def test_only_the_inputs_declared_shapes_are_believed():
    graph = "(float[n, 4] x, float[n, 4] z) => (float[7, 7] y) { y = Neg(x) }"
    values = inferred(graph)
    assert values["y"].shape == values["x"].shape != values["z"].shape
    assert inferred(graph, shapes={"x": (5, None)})["y"].shape == (5, 4)


def test_a_fixed_input_decides_a_shape_and_a_replaceable_one_does_not():
    graph = """(float[12] x, int64[2] s) => (y, z) <int64[2] t = {2, 6}>
        { y = Reshape(x, s)  z = Reshape(x, t) }"""
    values = inferred(graph, fixed={"s": np.array([3, -1])})
    assert (values["y"].shape, values["z"].shape) == ((3, 4), (2, 6))
    assert [type(size) for size in inferred(graph, replaceable=["t"])["z"].shape] == [Formula] * 2


@pytest.mark.parametrize("step", ["s = Shape({0})  {1} = Tile({0}, s)", "{1} = Gather({0}, {0})"])
@pytest.mark.parametrize("shape", ["3, 3", "n, m"])
def test_a_graph_whose_sizes_explode_is_given_up_on(step, shape):
    steps = (step.format(f"x{n}", f"x{n + 1}").replace("s ", f"s{n} ") for n in range(100))
    body = " ".join(text.replace(", s)", f", s{n})") for n, text in enumerate(steps))
    assert inferred(f"(int64[{shape}] x0) => (x100) {{ {body} }}")["x100"].shape is None
