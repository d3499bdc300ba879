"""`compare --expected`, which compares a run with saved outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests import models
from tests.models import floats

LINE = "compare two.onnx --input both.npz --expected saved.npz"


def test_outputs_are_compared_by_name_in_any_order_and_type(command):
    np.savez("saved.npz", difference=np.array([4, 5], ">f8"), sum=np.array([6, 9]))
    assert command(LINE).splitlines()[2:] == [
        "difference: agrees, absolute 0, relative 0, cosine 1.000000",
        "sum: agrees, absolute 0, relative 0, cosine 1.000000",
    ]


def test_a_difference_is_relative_to_the_saved_value(command):
    np.savez("saved.npz", sum=floats(12, 18), difference=floats(4, 5, 6))
    printed = command(LINE, code=1)
    assert "sum: DIFFERS in 2 of 2, absolute 9, relative 0.5, cosine 1.000000" in printed
    assert "difference: DIFFERS: numbers [3] against numbers [2]" in printed


def test_arrays_without_names_pair_in_order(command):
    np.savez("saved.npz", floats(6, 9), floats(4, 5))
    assert "arr_1 and difference: agrees" in command(LINE)
    Path("m.onnx").write_bytes(models.neg())
    np.save("y.npy", floats(-1, -2))
    assert "y.npy and y: agrees" in command("compare m.onnx --input b.npy --expected y.npy")


def test_the_file_may_hold_the_inputs_and_only_some_outputs(command):
    np.savez("saved.npz", a=floats(5, 7), b=floats(1, 2), sum=floats(6, 9))
    assert command(LINE).endswith("cosine 1.000000\ndifference: not in the file\n")


def test_an_array_that_the_model_does_not_give_is_a_difference(command):
    np.savez("saved.npz", sum=floats(6, 9), difference=floats(4, 5), product=floats(5, 14))
    assert "product: DIFFERS: only A has it" in command(LINE, code=1)


def test_elements_that_cannot_be_compared_are_refused(command):
    np.savez("saved.npz", sum=np.zeros(2, "V2"))
    assert "convert bfloat16 to float32" in command(LINE, code=1)


STRINGS = models.tensor_type(models.STRING)


@pytest.mark.parametrize(
    ("declared", "value", "other", "entries"),
    [
        (models.tensor_type(TensorProto.BFLOAT16), [1.5], [2], {"x": floats(1.5)}),
        (STRINGS, ["é"], ["e"], {"x": ["é"]}),
        (STRINGS, ["é"], ["e"], {"x": ["é".encode()]}),
        (STRINGS, ["a\0", ""], ["a", ""], {"x/utf8": np.uint8([97, 0]), "x/ends": [2, 2]}),
        (models.sequence_type(), [[1], [2, 3]], [[1]], {"x/0": floats(1), "x/1": floats(2, 3)}),
        (models.map_type(), {7: 2, 9: 3}, {7: 3, 9: 2}, {"x/keys": [9, 7], "x/values": [3.0, 2.0]}),
        (
            models.sequence_type(models.map_type()),
            [{7: 2, 9: 3}],
            [{7: 3, 9: 2}],
            {"x/keys": [9, 7], "x/values": [[3.0, 2.0]]},
        ),
    ],
    ids=range(7),
)
def test_every_layout_of_a_saved_file_is_read(command, declared, value, other, entries):
    """The entries are written out here, so that files from earlier versions stay readable."""
    Path("m.onnx").write_bytes(models.pass_through(declared))
    np.savez("saved.npz", **entries)
    line = "compare m.onnx --input x=x.json --expected saved.npz"
    Path("x.json").write_text(json.dumps(value))
    assert "x: agrees" in command(line)
    Path("x.json").write_text(json.dumps(other))
    assert "x: DIFFERS" in command(line, code=1)


def test_a_saved_sparse_output_is_read(command):
    model = models.proto([], [], [])
    values = numpy_helper.from_array(floats(5, 7), "w")
    indices = numpy_helper.from_array(np.array([1, 5]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    model.graph.output.append(helper.make_sparse_tensor_value_info("w", models.FLOAT, [2, 3]))
    Path("m.onnx").write_bytes(model.SerializeToString())
    command("run m.onnx --output saved.npz")
    with np.load("saved.npz") as saved:
        assert saved["w/coords"].tolist() == [[0, 1], [1, 2]]
    assert "w: agrees" in command("compare m.onnx --expected saved.npz")
