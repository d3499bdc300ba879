"""SparseArray: a sparse tensor as plain arrays, and the checks that the runtime needs of one."""

import importlib
import math

import attrs
import numpy as np

from managed_ort._untyped import Array, UserData
from managed_ort.environment import fields
from managed_ort.errors import InvalidArgumentError, InvalidTypeError

_sizes = fields.tuple_of(fields.integer(0, 2**63 - 1))


@attrs.frozen(kw_only=True, eq=False)
class SparseArray:
    """The parts of a sparse tensor, under SciPy's names. It holds plain arrays, and needs no SciPy.

    Give either `coords`, for the COO format, or `indices` and `indptr`, for CSR.

    Attributes:
        shape: The shape that the tensor would have if it were dense.
        data: The stored values.
        coords: For COO, an array for each dimension, with each value's index along it.
        indices: For CSR, each value's column.
        indptr: For CSR, where each row starts in `data`, and then where the last row ends.

    Raises:
        InvalidArgumentError: The indices of both formats were given, or of neither.

    Example:
        >>> SparseArray(shape=(2, 2), data=np.float32([5]), coords=([0], [1])).format
        'coo'
    """

    shape: tuple[int, ...]
    data: Array
    coords: tuple[Array, ...] | None = None
    indices: Array | None = None
    indptr: Array | None = None

    def __attrs_post_init__(self) -> None:
        given = [part is not None for part in (self.coords, self.indices, self.indptr)]
        if given not in ([True, False, False], [False, True, True]):
            raise InvalidArgumentError("give a SparseArray either coords, or indices and indptr")

    @property
    def format(self) -> str:
        """`"coo"` or `"csr"`."""
        return "csr" if self.coords is None else "coo"

    def toarray(self) -> Array:
        """Make a dense copy.

        Returns:
            A new array, with zeros where no value is stored.

        Raises:
            InvalidArgumentError: The indices do not fit the shape or the values.

        Example:
            >>> SparseArray(shape=(3,), data=np.int32([5]), coords=([1],)).toarray()
            array([0, 5, 0], dtype=int32)
        """
        parts = canonical(self)
        dense = np.zeros(parts.shape, parts.data.dtype)
        dense[_coordinates(parts)] = parts.data
        return dense

    def to_scipy(self) -> UserData:
        """Make a copy for SciPy.

        Returns:
            A new `coo_array` or `csr_array`.

        Raises:
            ModuleNotFoundError: SciPy is not installed.

        Example:
            >>> SparseArray(shape=(2, 2), data=np.float32([5]), coords=([0], [1])).to_scipy().nnz
            1
        """
        scipy = importlib.import_module("scipy.sparse")
        if self.coords is None:
            return scipy.csr_array((self.data, self.indices, self.indptr), self.shape, copy=True)
        return scipy.coo_array((self.data, self.coords), self.shape, copy=True)


def is_sparse(data: object) -> bool:
    return isinstance(data, SparseArray) or hasattr(type(data), "tocoo")


def canonical(given: UserData) -> SparseArray:
    """A SciPy matrix or a `SparseArray`, in the form that the runtime's kernels take for granted.

    Its indices are int64, within the shape, and sorted. Values at the same index are summed.
    """
    if not is_sparse(given):
        raise InvalidTypeError(
            f"expected a SciPy sparse matrix or a SparseArray, got a {type(given).__name__}"
        )
    if given.format not in ("coo", "csr"):
        given = given.tocoo()
    shape = fields.checked("shape", _sizes, given.shape)
    data = np.asarray(given.data)
    if not shape or math.prod(size or 1 for size in shape) >= 2**63 or data.ndim != 1:
        raise InvalidArgumentError(f"data of shape {data.shape} cannot be a sparse {list(shape)}")
    if data.dtype.kind in "OSTU":
        raise InvalidTypeError("a sparse tensor holds numbers, not strings or other objects")
    if given.format == "csr" and len(shape) == 2:
        return _canonical_csr(shape, data, given.indices, given.indptr)
    if given.format == "csr" and not isinstance(
        given, SparseArray
    ):  # SciPy's CSR with one dimension
        return canonical(given.tocoo())
    coords = given.coords if hasattr(given, "coords") else (given.row, given.col)
    if coords is None or len(coords) != len(shape):
        raise InvalidArgumentError(f"a sparse {list(shape)} needs {len(shape)} arrays of coords")
    checked = [
        _integers(each, f"coords[{axis}]", shape[axis] - 1, len(data))
        for axis, each in enumerate(coords)
    ]
    return _in_order(shape, data, tuple(checked))


def _canonical_csr(
    shape: tuple[int, ...], data: Array, indices: object, indptr: object
) -> SparseArray:
    starts = _integers(indptr, "indptr", len(data), shape[0] + 1)
    if starts[0] or (starts[1:] < starts[:-1]).any():
        raise InvalidArgumentError("indptr must start at 0, and never fall")
    count = starts[-1]  # SciPy may keep spare room after the last row
    columns = _integers(np.asarray(indices)[:count], "indices", shape[1] - 1, count)
    parts = SparseArray(shape=shape, data=data[:count], indices=columns, indptr=starts)
    # The columns are sorted and distinct if they fail to rise only where a new row starts.
    falls = np.zeros(count + 1, bool)
    np.less_equal(columns[1:], columns[:-1], out=falls[1:count])
    falls[starts] = False
    if not falls.any():
        return parts
    ordered = _in_order(shape, parts.data, _coordinates(parts))
    rows, columns = _coordinates(ordered)
    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    return SparseArray(shape=shape, data=ordered.data, indices=columns, indptr=starts)


def _in_order(shape: tuple[int, ...], data: Array, coords: tuple[Array, ...]) -> SparseArray:
    """A COO tensor with its indices sorted, and the values at a repeated index summed."""
    flat = flat_indices(shape, coords)
    if (flat[1:] <= flat[:-1]).any():
        order = np.argsort(flat, kind="stable")
        firsts = np.flatnonzero(np.diff(flat[order], prepend=-1))  # of each run of equal indices
        data = np.add.reduceat(data[order], firsts).astype(data.dtype, copy=False)
        coords = tuple(each[order[firsts]] for each in coords)
    return SparseArray(shape=shape, data=data, coords=coords)


def flat_indices(shape: tuple[int, ...], coords: tuple[Array, ...]) -> Array:
    """Each value's index in the flattened tensor."""
    flat = coords[0]
    for size, each in zip(shape[1:], coords[1:], strict=True):
        flat = flat * size + each
    return flat


def _coordinates(parts: SparseArray) -> tuple[Array, ...]:
    """The `coords` of a tensor in either format."""
    if parts.indptr is None or parts.indices is None:
        return parts.coords or ()
    return np.repeat(np.arange(parts.shape[0]), np.diff(parts.indptr)), parts.indices


def _integers(given: object, name: str, most: int, count: int | None = None) -> Array:
    """Check that `given` has `count` integers from 0 to `most`, and return them as int64.

    The result is a copy, so that another thread cannot change it after the check.
    """
    array = np.asarray(given)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InvalidTypeError(
            f"{name} must be a row of integers, not {array.dtype}{[*array.shape]}"
        )
    if count not in (None, len(array)):
        raise InvalidArgumentError(f"{name} has {len(array)} items, and needs {count}")
    array = array.astype(np.int64)
    # Read as unsigned, a negative number is huge, so one pass checks both bounds.
    if array.size and int(array.view(np.uint64).max()) > most:
        wrong = array[(array < 0) | (array > most)][0]
        raise InvalidArgumentError(f"{name} has {wrong}, which is outside 0 to {most}")
    return array
