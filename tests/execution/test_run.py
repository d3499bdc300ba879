import concurrent.futures
import logging
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    NamedOnnxValue,
    OnnxRuntimeError,
    OrtValue,
    SessionOptions,
    live_handles,
)
from tests import models
from tests.models import INT64, floats, node, tensor
from tests.support import WARM, isolated, nothing_left

FEED = {"a": floats(5, 7), "b": floats(1, 2)}


@pytest.fixture
def session(open_model):
    """Warmed up, so that every mistake has the fast path to get past."""
    session = open_model(models.sum_and_difference())
    for _ in range(WARM):
        session.run(FEED)
    return session


def read(results):
    return {output.name: output.numpy().tolist() for output in results}


def test_results_are_a_sequence_with_names(session):
    results = session.run(FEED)
    assert read(results) == {"sum": [6, 9], "difference": [4, 5]}
    assert (len(results), results.names) == (2, ("sum", "difference"))
    assert results[1] is results[-1] is results["difference"] is results[::-1][0]
    assert "sum" in results
    assert repr(results) == "<RunResults 'sum': float32[2], 'difference': float32[2]>"
    with pytest.raises(KeyError, match="did you mean 'sum'"):
        results["Sum"]
    with pytest.raises(IndexError):
        results[2]


def test_chosen_outputs_come_in_the_order_asked_for(session):
    for names in ["difference", "sum"], ["difference"], None, ("sum",):
        for _ in range(WARM):
            assert session.run(FEED, names).names == tuple(names or session.output_names)
    assert read(session.run(FEED, "sum")) == {"sum": [6, 9]}


def test_inputs_come_in_any_order_and_from_an_earlier_run(session, open_model):
    named = [NamedOnnxValue(name, FEED[name]) for name in "ba"]
    assert read(session.run(named)) == read(session.run(FEED))
    after = open_model(models.build([node("Neg", ["sum"], ["y"])], [tensor("sum")], [tensor("y")]))
    assert read(after.run(session.run(FEED, ["sum"]))) == {"y": [-6, -9]}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([{"a": FEED["a"]}], r"missing input 'b: float32\[n\]'"),
        ([{"a": FEED["a"], "B": FEED["b"]}], "unknown input 'B'; did you mean 'b'"),
        ([FEED | {"c": 1}], "unknown input 'c'. Valid: 'a', 'b'"),
        ([[NamedOnnxValue("a", 1)] * 2], "input 'a' is given twice"),
        ([FEED | {"b": np.ones(2)}], "input 'b': expected float32 elements, got float64"),
        ([FEED | {"b": np.ones((1, 2), "f")}], r"'b': expected float32\[n\], got float32\[1, 2\]"),
        ([FEED, ["summ"]], "unknown output 'summ'; did you mean 'sum'"),
        ([FEED, ["sum", "sum"]], "twice"),
        ([FEED, []], "no output"),
        ([None, FEED], "inputs come first"),
        ([["sum"], FEED], "inputs come first"),
        ([FEED["a"]], "mapping by name"),
        ([np.array(1.0)], "mapping by name"),
        ([[NamedOnnxValue(["a"], 1)]], "name is a str"),
        ([FEED, [["sum"]]], "names"),
        ([FEED, [1]], "unknown output 1"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_session_usable(session, arguments, cause):
    with nothing_left(), pytest.raises(InvalidArgumentError, match=cause) as caught:
        session.run(*arguments)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert read(session.run(FEED))["sum"] == [6, 9]


def test_a_runtime_failure_is_raised_and_not_logged(open_model, caplog, capfd):
    ends = [tensor("at", INT64)], [tensor("y")]
    session = open_model(
        models.build([node("Gather", ["w", "at"], ["y"])], *ends, {"w": floats(4)})
    )
    for _ in range(2 * WARM):
        for _ in range(WARM):
            assert session.run({"at": np.array([0])})[0].numpy() == 4
        with pytest.raises(OnnxRuntimeError, match="out of data bounds") as caught:
            session.run({"at": np.array([9])})
    assert pickle.loads(pickle.dumps(caught.value)).code == caught.value.code == 2
    assert (caplog.text, capfd.readouterr()) == ("", ("", ""))


@pytest.mark.parametrize("size", [2, 500_000])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("first_kept", range(WARM))
def test_kept_results_and_views_never_change(open_model, size, dtype, first_kept):
    session = open_model(models.unary("Identity", helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
    for make_user in lambda it: it, np.asarray, lambda it: it.numpy()[1:], OrtValue.from_dlpack:
        for turn in range(first_kept + 3):
            output = session.run({"x": np.full(size, turn, dtype)})[0]
            assert output.numpy()[-1] == turn
            if turn == first_kept:
                kept = make_user(output)
            del output
        assert (np.asarray(kept) == first_kept).all()
        del kept


@pytest.mark.parametrize("size", [2, 20_000, 500_000])
def test_a_session_keeps_no_input(open_model, size):
    session = open_model(models.neg())
    for _ in range(20):
        given = np.ones(size, np.float32)
        session.run({"x": given})
        gone, given = weakref.ref(given), None
        assert gone() is None


def subgraph(name, count):
    constant = node("Constant", [], [name], value_floats=[1.0] * count)
    return helper.make_graph([constant], name, [], [tensor(name, shape=None)])


SHAPED_BY_VALUE = {
    "fill": [node("ConstantOfShape", ["x"], ["y"])],
    "slice": [node("Slice", ["w", "zero", "x"], ["y"])],
    "if": [
        node("Equal", ["x", "two"], ["is_two"]),
        node("If", ["is_two"], ["y"], then_branch=subgraph("a", 2), else_branch=subgraph("b", 3)),
    ],
}


@pytest.mark.parametrize("declared", [[2], ["n"], [None]])
@pytest.mark.parametrize("name", SHAPED_BY_VALUE)
def test_an_output_may_leave_its_declared_or_usual_shape(open_model, caplog, name, declared):
    constants = {"w": floats(1, 2, 3), "zero": np.array([0]), "two": np.array([2])}
    ends = [tensor("x", INT64)], [tensor("y", shape=declared)]
    session = open_model(models.build(SHAPED_BY_VALUE[name], *ends, constants), log_level="error")
    caplog.set_level(logging.INFO)
    for size in ([2] * WARM + [3] * WARM) * 2:
        assert session.run({"x": np.array([size])})[0].numpy().shape == (size,)
    assert not caplog.text


def test_a_wrongly_declared_shape_is_right_and_silent(open_model, caplog):
    ends = [tensor("x")], [tensor("y", shape=[1])]
    session = open_model(models.build([node("Neg", ["x"], ["y"])], *ends))
    for _ in range(WARM):
        assert read(session.run({"x": floats(1, 2)})) == {"y": [-1, -2]}
    assert read(session.run({"x": [1, 2]}, out={"y": floats(0, 0)})) == {"y": [-1, -2]}
    with session.prepare({"x": [1, 2]}) as step:
        step.inputs["x"] = [3, 4]
        step.run()
        assert step.outputs["y"].tolist() == [-3, -4]
    assert not caplog.text


def test_out_fills_arrays_and_values(session):
    out = {"sum": floats(0, 0), "difference": OrtValue.empty(2, np.float32)}
    session.run(FEED, out=out).close()
    assert (out["sum"].tolist(), out["difference"].numpy().tolist()) == ([6, 9], [4, 5])
    assert read(session.run(FEED, out={"sum": out["sum"]}))["difference"] == [4, 5]


def test_out_may_be_an_input(session):
    a = floats(5, 7)
    results = session.run(FEED | {"a": a}, out={"sum": a})
    assert read(results) == {"sum": [6, 9], "difference": [4, 5]}
    a[:] = 5, 7
    assert read(session.run(FEED | {"a": a}, out={"difference": a})) == {
        "sum": [6, 9],
        "difference": [4, 5],
    }


def test_out_may_overlap_part_of_an_input(session):
    memory = floats(0, 5, 7, 0, 0)
    results = session.run(
        FEED | {"a": memory[1:3]}, out={"sum": memory[:2], "difference": memory[2:4]}
    )
    assert read(results) == {"sum": [6, 9], "difference": [4, 5]}


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ({"sum": np.zeros(4, "f")[::2]}, "in place: it is not C-contiguous"),
        ({"sum": np.frombuffer(bytes(8), "f")}, "read-only"),
        ({"sum": np.zeros(2, ">f4")}, "byte order"),
        ({"sum": np.zeros(2)}, r"'sum': expected float32\[n\], got float64"),
        ({"sum": np.zeros(3, "f")}, "'sum' does not have that output's shape"),
        ({"sum": np.zeros((1, 2), "f")}, "'sum' does not have that output's shape"),
        ({"sum": [0, 0]}, "got a list"),
        ({"total": floats(0, 0)}, "unknown output 'total'"),
        (dict.fromkeys(["sum", "difference"], floats(0, 0)), "overlap"),
        (floats(0, 0), "mapping"),
    ],
)
def test_a_buffer_that_cannot_be_filled_is_refused(session, out, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        session.run(FEED, out=out)


@pytest.mark.parametrize(("size", "sizes"), [(2, 1), (2, 5), (9000, 3), (100_000, 1)])
@isolated
def test_many_threads_each_get_their_own_results(size, sizes):
    import sys
    import time

    sys.setswitchinterval(1e-5)

    def work(start):
        for n in range(start, start + 400):
            results = session.run({"x": np.full(size + n % sizes, n, "f")})
            time.sleep(0)
            assert (results[0].numpy() == -n).all()

    session = InferenceSession(models.neg(), SessionOptions(intra_op_threads=2))
    with session, concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(0, 12_800, 400)))) == 32


def test_a_subclass_may_have_arguments_of_its_own():
    class Tagged(InferenceSession):
        def __init__(self, model, *, tag):
            super().__init__(model)
            self.tag = tag

    with Tagged(models.neg(), tag="mine") as session:
        assert (session.tag, read(session.run({"x": [1]}))) == ("mine", {"y": [-1]})


def test_an_error_in_the_users_code_keeps_the_users_variables(open_model):
    class Faulty:
        def __array__(self, dtype=None, copy=None):
            clue = "mine"
            raise ZeroDivisionError(clue)

    session = open_model(models.neg())
    with pytest.raises(ZeroDivisionError) as caught:
        session.run({"x": Faulty()})
    session.close()
    assert (caught.traceback[-1].locals["clue"], live_handles()["session"]) == ("mine", 0)


def test_results_as_a_dict_and_each_ones_shape_and_dtype(open_model):
    with open_model(models.classifier(("b", "a"))).run({"x": np.ones((2, 4), "f")}) as results:
        plain, (labels, rows) = results.to_dict(), results
        assert (labels.shape, labels.dtype, rows.shape, rows.dtype) == ((2,), object, None, None)
        assert rows.as_sequence()[0].shape is None
        assert plain["probabilities"] == rows.to_python()
    assert (list(plain), plain["label"].shape) == (["label", "probabilities"], (2,))
    y = open_model(models.neg()).run({"x": [1, 2, 3]})["y"]
    assert (y.shape, y.dtype) == ((3,), np.float32)


def test_a_buffer_for_an_output_that_is_not_asked_for(open_model):
    session, out = open_model(models.sum_and_difference()), {"difference": np.ones(1, np.float32)}
    with pytest.raises(InvalidArgumentError, match="'difference' is not in output_names"):
        session.run({"a": [1], "b": [2]}, "sum", out=out)
