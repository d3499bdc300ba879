"""Every kind of input and output, on both modules."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from managed_ort import compat
from tests import models
from tests.compat.differential import (
    GRID,
    INT_MAP,
    NUMERIC,
    OPTIONAL,
    OPTIONAL_SEQUENCE,
    SEQUENCE,
    VECTORIZER,
    X,
    agree,
    cases,
    echo,
    outcome,
    plain,
    running,
    session,
)
from tests.models import FLOAT, INT64, STRING, floats, tensor_type

pytestmark = pytest.mark.newest_runtime


@pytest.mark.parametrize("dtype", NUMERIC)
def test_tensors_in_every_layout_and_as_lists(dtype):
    grid = GRID.astype(dtype)
    frozen = np.frombuffer(grid.tobytes(), dtype)
    given = [grid, grid.T, grid[:, ::-2], grid[:0], grid[0, 0, 1, ...], frozen]
    given += [np.broadcast_to(grid[0], (5, 3, 4)), grid.tolist(), [*grid], [*frozen], [], [[]]]
    given += [[*GRID.astype(other)] for other in ("float64", "int16")]

    def program(ort):
        echoing = session(ort, echo(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
        return [echoing.run(None, {"x": value}) for value in given for _ in range(4)]

    agree(program)


@cases(
    whole_floats=(echo(INT64), [1.0, -2.0]),
    digits=(echo(INT64), ["1", "-2"]),
    decimal_text=(echo(FLOAT), [["1.5"], np.array(["2"])]),
    none_as_nan=(echo(FLOAT), [None, 1]),
    truth=(echo(TensorProto.BOOL), [2, 0, 0.5]),
    nested_arrays=(echo(FLOAT), [[np.ones(2)], (np.zeros(2),)]),
    matrix=(echo(FLOAT), X[None].view(np.matrix)),
    unicode=(echo(STRING), np.array([["Olá", "你好"], ["", "🙂"]])),
    objects=(echo(STRING), np.array(["a", "b\0c"], object)),
    words=(echo(STRING), [["a", "b"], ["c", "d"]]),
    mixed_column=(echo(STRING), np.array([["a", 1], [None, np.nan]], object)),
    mixed_list=(echo(STRING), ["a", 2.5]),
    padded_bytes=(echo(STRING), np.array([b"ab", b"c"], "S4")),
    void=(echo(STRING), np.array([b"ab", b"cd"], np.void)),
    void_ending_in_nuls=(echo(STRING), np.array([b"a\0\0", b"b\0c"], np.void)),
    no_strings=(echo(STRING), np.array([], object)),
    sequence=(SEQUENCE, [X, floats(3), floats()]),
    empty_sequence=(SEQUENCE, []),
    string_sequence=(
        models.identity(models.sequence_type(tensor_type(STRING))),
        [np.array(["a"]), np.array(["b", 1], object)],
    ),
    optional=(OPTIONAL, X),
    optional_list=(OPTIONAL, [np.float64(1), "2"]),
    empty_optional=(OPTIONAL, None),
    optional_sequence=(OPTIONAL_SEQUENCE, [X]),
    map=(INT_MAP, {3: 1.5, 1: 2.0}),
    string_map=(VECTORIZER, {"b": 2.0, "c": 1.0}),
    int_labels=(models.classifier(), GRID[0].astype(np.float32)),
    text_labels=(models.classifier(("b", "a")), GRID[0].astype(np.float32)),
    input_is_output=(models.pass_through(tensor_type()), X),
)
def test_other_inputs(case):
    agree(running(*case))


@cases(
    wrong_type=(models.neg(), np.ones(2), "InvalidArgument"),
    wrong_rank=(models.neg(), X[None], "InvalidArgument"),
    wrong_size=(models.neg([3]), X, "InvalidArgument"),
    objects=(models.neg(), X.astype(object), "InvalidArgument"),
    numbers_for_strings=(echo(STRING), X, "InvalidArgument"),
    map_for_tensor=(models.neg(), {1: 2.0}, "InvalidArgument"),
    tensor_for_sequence=(SEQUENCE, X, "InvalidArgument"),
    wrong_keys=(INT_MAP, {"1": 2.0}, "InvalidArgument"),
    ragged=(echo(FLOAT), [[1], [1, 2]], "RuntimeError"),
    words=(echo(FLOAT), ["one"], "RuntimeError"),
    too_large=(echo(TensorProto.UINT8), [300], "RuntimeError"),
    text=(models.neg(), "a", "RuntimeError"),
    anything=(models.neg(), object(), "RuntimeError"),
    wrong_members=(SEQUENCE, [np.ones(2)], "RuntimeError"),
)
def test_bad_inputs(case):
    agree(running(*case[:2]), case[2])


@cases(
    other_byte_order=(echo(FLOAT), X.astype(">f4"), X),
    full_width_bytes=(echo(STRING), np.array([b"ab", b"c"]), np.array(["ab", "c"], object)),
    bytes_objects=(echo(STRING), [b"ab"], np.array(["ab"], object)),
    nul=(echo(STRING), np.array(["a\0b"]), np.array(["a\0b"], object)),
    float8=(
        models.parse("(float[n] x) => (float8e4m3fn[n] y) {y = Cast<to=17>(x)}"),
        X,
        X.astype(ml_dtypes.float8_e4m3fn),
    ),
    fraction=(echo(INT64), [1.9], "RuntimeError"),
    fractions_in_arrays=(echo(INT64), [np.array([1.9])], "RuntimeError"),
    wrapping=(echo(TensorProto.UINT8), [np.array([300])], "RuntimeError"),
    overflow=(echo(FLOAT), [1e300], "RuntimeError"),
    overflow_in_arrays=(echo(FLOAT), [np.array([1e300])], "RuntimeError"),
    masked=(echo(FLOAT), np.ma.array(X, mask=[0, 1]), "InvalidArgument"),
)
def test_what_the_official_module_misreads_is_right_or_refused(case):
    model, value, right = case
    wanted = ("raises", right) if isinstance(right, str) else plain([right])
    assert outcome(running(model, value), compat)[0] == wanted
    theirs = outcome(running(model, value), onnxruntime)[0]
    assert theirs != wanted
    assert theirs[0] != "raises"
