import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidTypeError,
    OnnxValueType,
    OrtValue,
    SparseArray,
    live_handles,
)
from tests import models
from tests.support import SEEDED, WARM, isolated, python

DENSE = np.float32([[0, 2, 0, 0], [0, 0, 0, 0], [3, 0, 0, 4]])
WEIGHTS = np.arange(8, dtype=np.float32).reshape(4, 2)
PRODUCT = models.sparse_product(WEIGHTS)


def pass_through(element=models.FLOAT):
    return models.pass_through(helper.make_sparse_tensor_type_proto(element, None))


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_every_format_of_scipys_is_multiplied(open_model, layout, family):
    session = open_model(PRODUCT)
    for dense in DENSE, 0 * DENSE:
        matrix = getattr(scipy.sparse, f"{layout}_{family}")(dense)
        np.testing.assert_array_equal(session.run({"x": matrix})["y"], dense @ WEIGHTS)


@settings(max_examples=60, **SEEDED)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(-3, 3))), st.booleans())
def test_unsorted_and_duplicate_entries_mean_what_they_do_to_scipy(entries, as_csr):
    entries = sorted(entries, key=lambda entry: entry[0]) if as_csr else entries
    rows, columns, values = np.array(entries, np.int32).reshape(-1, 3).T.copy()
    parts = (columns, np.searchsorted(rows, range(4))) if as_csr else ((rows, columns),)
    kind = scipy.sparse.csr_array if as_csr else scipy.sparse.coo_array
    matrix = kind((values.astype(np.float32), *parts), (3, 4))
    with InferenceSession(PRODUCT) as product, InferenceSession(pass_through()) as same:
        np.testing.assert_array_equal(product.run({"x": matrix})[0], matrix.toarray() @ WEIGHTS)
        back = same.run({"x": matrix})[0].to_python().to_scipy()
    assert matrix.data.tolist() == values.tolist()
    assert back.format == matrix.format
    np.testing.assert_array_equal(back.toarray(), matrix.toarray(), strict=True)
    summed = back.copy()
    summed.has_canonical_format = False
    summed.sum_duplicates()
    assert summed.data.tolist() == back.data.tolist()


@pytest.mark.parametrize("shape", [(5,), (2, 3, 2), (0, 3), (1, 1)])
@pytest.mark.parametrize("dtype", [np.int64, np.bool_, np.float16])
def test_other_ranks_and_types_come_back(shape, dtype):
    dense = (np.arange(np.prod(shape)).reshape(shape) % 3).astype(dtype)
    parts = SparseArray(shape=shape, data=dense[dense != 0], coords=np.nonzero(dense))
    with OrtValue.from_sparse(parts) as value:
        assert (value.value_type, value.shape) == (OnnxValueType.SPARSE_TENSOR, shape)
        np.testing.assert_array_equal(value.numpy(), dense, strict=True)


@pytest.mark.parametrize("layout", ["csr", "coo"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
def test_a_matrix_that_stores_nothing(open_model, shape, layout):
    matrix = scipy.sparse.csr_array(shape, dtype=np.float32).asformat(layout)
    assert OrtValue.from_sparse(matrix).to_python().to_scipy().shape == shape
    session = open_model(models.sparse_product(np.ones((shape[1], 2), np.float32)))
    assert session.run({"x": matrix})[0].numpy().tolist() == [[0, 0]] * shape[0]


def test_the_parts_are_read_only_views_that_keep_the_value_alive(open_model):
    matrix = scipy.sparse.csr_array(DENSE)
    with OrtValue.from_sparse(matrix) as value, open_model(pass_through()) as session:
        matrix.data[:] = 9
        assert repr(value) == "<OrtValue sparse float32[3, 4]>"
        parts = session.run({"x": value})[0].to_python()
    assert live_handles()["value"] == 1
    assert (parts.data.tolist(), parts.indptr.tolist()) == ([2, 3, 4], [0, 1, 1, 3])
    with pytest.raises(ValueError, match="WRITEABLE"):
        parts.indices.flags.writeable = True


@pytest.mark.isolated
def test_a_sparse_initializer_as_an_output(open_model, tmp_path):
    session = open_model(model := models.sparse_constant())
    for _ in range(WARM):
        output = session.run({})["s"]
        assert output.numpy().tolist() == [[0, 1, 0], [0, 0, 2]]
    assert [each.tolist() for each in output.to_python().coords] == [[0, 1], [1, 2]]
    (tmp_path / "model.onnx").write_bytes(model)
    python("-m", "managed_ort", "run", "model.onnx", "--output", "out.npz", cwd=tmp_path)
    with np.load(tmp_path / "out.npz") as saved:
        assert [saved[f"s/{part}"].tolist() for part in ("data", "shape")] == [[1, 2], [2, 3]]


@isolated
def test_indices_that_a_kernel_would_trust_are_refused():
    data = np.ones(2, np.float32)
    with InferenceSession(PRODUCT) as session:
        for parts, message in [
            ({"coords": ([0, -1], [0, 0])}, r"coords\[0\] has -1, which is outside 0 to 2"),
            ({"coords": ([0, 1], [0, 4])}, r"coords\[1\] has 4"),
            ({"coords": ([0, 1], [0])}, "has 1 items, and needs 2"),
            ({"coords": ([0, 1],)}, "needs 2 arrays of coords"),
            ({"coords": ([0, 1], [0.5, 1])}, "must be a row of integers"),
            ({"indices": [0, 10**9], "indptr": [0, 1, 2, 2]}, "indices has 1000000000"),
            ({"indices": [0, 1], "indptr": [0, 2, 1, 2]}, "never fall"),
            ({"indices": [0, 1], "indptr": [0, 1, 2, 9]}, "indptr has 9"),
            ({"indices": [0, 1], "indptr": [0, 2]}, "indptr has 2 items, and needs 4"),
            ({"indices": [0, 1]}, "either coords, or indices and indptr"),
        ]:
            with pytest.raises(InvalidArgumentError, match=message):
                session.run({"x": SparseArray(shape=(3, 4), data=data, **parts)})


def test_mistakes_of_kind_and_type_have_their_remedy(open_model):
    matrix = scipy.sparse.csr_array(DENSE)
    for model, given_input, message in [
        (PRODUCT, matrix.astype(np.float64), r"input 'x'.*\.astype\(np.float32\)"),
        (PRODUCT, SparseArray(shape=(3, 4), data=["a", "b"], coords=([0, 0], [1, 1])), "numbers"),
        (PRODUCT, DENSE, "expected a SciPy sparse matrix or a SparseArray, got a ndarray"),
        (models.neg([3, 4]), matrix, r"Pass its toarray\(\)"),
        (models.neg([3, 4]), OrtValue.from_sparse(matrix), "got sparse float32"),
    ]:
        with pytest.raises(InvalidTypeError, match=message):
            open_model(model).run({"x": given_input})
    with pytest.raises(
        InvalidArgumentError, match=r"expected sparse .*, got sparse float32\[4, 3\]"
    ):
        open_model(PRODUCT).run({"x": matrix.T})
