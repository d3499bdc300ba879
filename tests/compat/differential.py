"""Making the same calls on the official module and on compat, which must end the same way."""

import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from managed_ort import compat
from tests import models
from tests.models import FLOAT, STRING, floats, node, tensor, tensor_type

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = floats(1, 2)
GRID = np.arange(24).reshape(2, 3, 4)
NUMERIC = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]


def plain(value):
    """A form that compares equal only if types, shapes and bits do."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        flags = value.flags.writeable, value.flags.c_contiguous
        contents = value.tolist() if value.dtype == object else value.tobytes()
        return kind, value.dtype, value.shape, flags, contents
    if isinstance(value, list | tuple):
        return kind, [*map(plain, value)]
    if isinstance(value, dict):
        return kind, {plain(key): plain(item) for key, item in value.items()}
    return kind, repr(value)


def outcome(program, ort):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = plain(program(ort))
        except Exception as error:
            kind = type(error)
            exceptions = ort.capi.onnxruntime_pybind11_state
            assert kind.__module__ == "builtins" or kind is getattr(exceptions, kind.__name__)
            result = "raises", kind.__name__
    return result, {warning.category for warning in caught}


def agree(program, raises=None):
    """`raises` keeps a mistake in a case itself from passing as agreement."""
    theirs, ours = outcome(program, onnxruntime), outcome(program, compat)
    assert ours == theirs, f"compat gave\n{ours}\nand the official module\n{theirs}"
    assert (theirs[0][1] if theirs[0][0] == "raises" else None) == raises, theirs


def made(kind, **settings):
    options = kind()
    for name, value in settings.items():
        setattr(options, name, value)
    return options


def session(ort, model=None, *arguments, **settings):
    options = made(ort.SessionOptions, **{"intra_op_num_threads": 1} | settings)
    return ort.InferenceSession(model or models.neg(), options, *arguments)


def running(model, value):
    return lambda ort: session(ort, model).run(None, {"x": value})


def echo(element):
    return models.identity(tensor_type(element))


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


SEQUENCE = models.identity(models.sequence_type())
OPTIONAL = models.identity(helper.make_optional_type_proto(tensor_type(FLOAT, [2])))
OPTIONAL_SEQUENCE = models.identity(helper.make_optional_type_proto(models.sequence_type()))
INT_MAP = models.pass_through(models.map_type())
VECTORIZER = models.build(
    [node("DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", string_vocabulary=["a", "b"])],
    [helper.make_value_info("x", models.map_type(STRING, FLOAT))],
    [tensor("y", shape=[1, 2])],
)
WITH_DEFAULT = models.build(
    [node("Add", ["x", "w"], ["y"])],
    [tensor("x"), tensor("w", shape=[2])],
    [tensor("y")],
    {"w": floats(10, 20)},
)
