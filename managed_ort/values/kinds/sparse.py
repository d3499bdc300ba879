"""The payload of a sparse tensor."""

import numpy as np

from managed_ort._native import api, sparse
from managed_ort._native.handles import Handle
from managed_ort._untyped import Array
from managed_ort.errors import InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType, element_type_of, is_viewable
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.conversion.arrays import require_type
from managed_ort.values.kinds.payload import NativeValue
from managed_ort.values.kinds.sparse_array import SparseArray, canonical, flat_indices


class SparseValue(NativeValue):
    """A sparse tensor in the COO or the CSR format."""

    value_type = OnnxValueType.SPARSE_TENSOR
    element_type: TensorElementType
    shape: tuple[int, ...]

    def __init__(self, handle: Handle, known: tuple[int, tuple[int, ...]] | None = None) -> None:
        """`known` is the element type and the shape, which are otherwise asked of the runtime."""
        code, self.shape = known or sparse.describe(handle)
        self.element_type = TensorElementType(code)
        self.handle = handle

    @classmethod
    def of(cls, given: object, element_type: TensorElementType | None = None) -> "SparseValue":
        """Copy a SciPy matrix or a `SparseArray`, which must have `element_type` if one is given.

        The memory is not shared, because a model may return this very tensor as an output.
        """
        parts = canonical(given)
        if element_type:
            require_type(parts.data, element_type)
        element_type = _numeric(element_type_of(parts.data.dtype))
        if not len(parts.data):
            parts = _with_nothing_stored(parts)
        values = np.ascontiguousarray(parts.data, element_type.dtype)
        handle = sparse.create(parts.shape, element_type, values, *_native_indices(parts))
        return cls(handle, (element_type, parts.shape))

    def to_python(self) -> SparseArray:
        data = sparse.values(self.handle, _numeric(self.element_type).dtype).reshape(-1)
        sparse_format = api.GetSparseTensorFormat(self.handle)
        if sparse_format == sparse.CSR:
            starts = sparse.indices(self.handle, sparse.CSR_ROW_STARTS)
            if not len(starts):  # the runtime leaves them out if no value is stored
                starts = np.zeros(self.shape[0] + 1, np.int64)
            columns = sparse.indices(self.handle, sparse.CSR_COLUMNS)
            return SparseArray(shape=self.shape, data=data, indices=columns, indptr=starts)
        if sparse_format != sparse.COO:
            raise InvalidTypeError("only the COO and CSR forms of a sparse tensor can be read")
        indices = sparse.indices(self.handle, sparse.COO_INDICES)
        if indices.ndim == 2:  # a row of coordinates for each value, and not flat indices
            return SparseArray(shape=self.shape, data=data, coords=tuple(indices.T))
        coords = np.unravel_index(indices, [size or 1 for size in self.shape])
        return SparseArray(shape=self.shape, data=data, coords=coords)

    def to_numpy(self) -> Array:
        return self.to_python().toarray()


def _with_nothing_stored(parts: SparseArray) -> SparseArray:
    """A tensor that stores no value, in a form that the runtime accepts."""
    shape = parts.shape
    if 0 in shape:  # the runtime has no CSR tensor of such a shape
        return SparseArray(
            shape=shape, data=parts.data, coords=(np.zeros(0, np.int64),) * len(shape)
        )
    # Kernels refuse a tensor that has elements and stores none, so store a zero as the first.
    zero = np.zeros(1, parts.data.dtype)
    first = np.zeros(1, np.int64)
    if parts.format == "coo":
        return SparseArray(shape=shape, data=zero, coords=(first,) * len(shape))
    row_starts = np.minimum(np.arange(shape[0] + 1), 1)
    return SparseArray(shape=shape, data=zero, indices=first, indptr=row_starts)


def _native_indices(parts: SparseArray) -> list[Array]:
    """The arrays of indices that the runtime takes: two for CSR, and one for COO."""
    if parts.coords is None:
        return [each for each in (parts.indices, parts.indptr) if each is not None]
    if len(parts.shape) == 2:  # a (row, column) pair for each value
        return [np.stack(parts.coords, 1)]
    return [flat_indices(parts.shape, parts.coords)]


def _numeric(element_type: TensorElementType) -> TensorElementType:
    if not is_viewable(element_type):
        raise InvalidTypeError(f"sparse tensors of {element_type} cannot be passed in or out")
    return element_type
