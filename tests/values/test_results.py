"""A tensor result acts as its array, and a run's results act as a sequence with names."""

import operator

import numpy as np
import pandas as pd
import pytest
from onnx import helper

from managed_ort import InvalidArgumentError, InvalidTypeError, ObjectDisposedError
from tests import models
from tests.support import same

BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and_ or_ xor".split()  # noqa: SIM905
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
USES = {
    "==": lambda it: it == 1,
    "!=": lambda it: it != 1,
    "+": lambda it: 1 + it,
    "bool": bool,
    "len": len,
    "index": lambda it: it[0],
    "iter": iter,
    "in": lambda it: 1 in it,
}


@pytest.fixture
def result_of(open_model):
    def run(array):
        array = np.asarray(array)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return open_model(models.identity(models.tensor_type(element))).run({"x": array})[0]

    return run


@pytest.mark.parametrize("name", BINARY + COMPARISONS)
def test_an_operator_gives_what_the_array_gives(result_of, name):
    apply = getattr(operator, name)
    array = np.array([[1, 2], [3, 4]])
    result = result_of(array)
    for other in [array.T, [2, 3]] + [2] * (name != "matmul"):
        same(apply(result, other), apply(array, other))
        same(apply(other, result), apply(other, array))
    same(apply(result, result), apply(array, array))


@pytest.mark.parametrize("name", BINARY)
def test_an_in_place_operator_leaves_the_result_unchanged(result_of, name):
    array = np.array([[1, 2], [3, 4]])
    result = result_of(array)
    in_place = getattr(operator, "i" + name.rstrip("_"))
    same(in_place(result, array), getattr(operator, name)(array, array))
    same(result.numpy(), array)


def test_nothing_else_writes_to_a_result(result_of):
    result = result_of([[1, 2]])
    with pytest.raises(ValueError, match="read-only"):
        result[0] += 1
    with pytest.raises(InvalidTypeError, match=r"numpy\(\)"):
        np.add(result, 1, out=result)
    with pytest.raises(InvalidTypeError, match=r"numpy\(\)"):
        np.add.at(result, 0, 1)
    assert result.numpy().tolist() == [[1, 2]]
    assert result.numpy().flags.writeable


def test_truth_length_indexing_and_iteration(result_of):
    assert (bool(result_of([0])), bool(result_of([1]))) == (False, True)
    result = result_of([[1, -2], [3, 4], [5, 6]])
    with pytest.raises(ValueError, match="ambiguous"):
        bool(result)
    assert (len(result), result[1, 0], 4 in result, 7 in result) == (3, 3, True, False)
    assert [row.tolist() for row in result] == [[1, -2], [3, 4], [5, 6]]
    assert result[result > 4].tolist() == [5, 6]
    assert (-abs(result))[0].tolist() == [-1, -2]
    assert np.shares_memory(result[1:], result.numpy())
    assert np.sum(result, where=result_of([True, False])) == 9
    assert not (result == "text").any()


def test_a_scalar_result_is_a_number(result_of):
    result = result_of(2)
    assert (int(result), float(result), "abc"[result]) == (2, 2.0, "c")
    for use in len, iter:
        with pytest.raises(TypeError):
            use(result)


def test_a_string_result_compares_with_strings(result_of):
    label = result_of(np.array(["cat", "dog"], object))
    assert (label == "dog").tolist() == [False, True]
    assert (label[0], list(label), "dog" in label) == ("cat", ["cat", "dog"], True)
    assert np.shares_memory(label[:1], label[:1])  # the strings are decoded once
    label.numpy()[0] = "cow"
    assert label[0] == "cat"


@pytest.mark.parametrize("labels", [np.array([1, 0]), np.array(["a", "b"], object)])
def test_a_result_is_a_column_of_a_table(result_of, labels):
    label = result_of(labels)
    frame = pd.DataFrame({"truth": labels[[0, 0]]})
    frame["p"] = label
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"truth": labels[[0, 0]], "p": labels}))
    assert (frame["truth"] == label).tolist() == [True, False]
    assert (label != frame["truth"]).tolist() == [False, True]
    assert (frame["truth"] + label).tolist() == (frame["truth"] + labels).tolist()
    frame.loc[0, "p"] = labels[1]
    same(label.numpy(), labels)


def test_a_result_is_hashed_by_identity(result_of):
    first = result_of([1, 2])
    second = result_of([1, 2])
    names = {first: "first", second: "second"}
    first.close()
    assert (names[first], names[second]) == ("first", "second")


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_other_kinds_and_closed_results_say_what_to_do(open_model, result_of, use):
    optional = helper.make_optional_type_proto(models.tensor_type())
    for model, feed, method in (
        (models.classifier(), {"x": np.ones((1, 4), np.float32)}, "as_table"),
        (models.pass_through(models.map_type()), {"x": {1: 2.0}}, "as_map"),
        (models.pass_through(optional), {"x": None}, "to_python"),
        (models.sparse_constant(), {}, "numpy"),
    ):
        with pytest.raises(InvalidTypeError, match=rf"{method}\(\)"):
            use(open_model(model).run(feed)[-1])
    with result_of([1]) as closed:
        pass
    with pytest.raises(ObjectDisposedError):
        use(closed)


def test_one_result_can_be_the_whole_feed(open_model):
    session = open_model(models.pass_through(models.tensor_type()))
    (x,) = session.run({"x": [1, 2]})
    assert session.run(x)[0].numpy().tolist() == [1, 2]


def test_an_output_is_found_by_its_name_or_its_identity(open_model):
    session = open_model(models.sum_and_difference())
    feed = {"a": [3, 4], "b": [0, 0]}  # the two outputs are equal
    results = session.run(feed)
    for item in "difference", results[1]:
        assert (item in results, results.index(item), results.count(item)) == (True, 1, 1)
        with pytest.raises(InvalidArgumentError, match="not among"):
            results.index(item, 0, 1)
    for item in "product", session.run(feed)[0], results[0].numpy(), None:
        assert (item in results, results.count(item)) == (False, 0)
    with pytest.raises(ValueError, match="did you mean 'sum'"):
        results.index("Sum")


def test_to_dict_gives_the_outputs_that_are_left(open_model):
    with open_model(models.sum_and_difference()).run({"a": [3], "b": [1]}) as results:
        results.take("sum")
        assert results.to_dict() == {"difference": 2}
    with pytest.raises(ObjectDisposedError):
        results.to_dict()
