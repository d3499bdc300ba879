"""The payload of a sparse tensor."""

import numpy as np

from managed_ort._native import api, sparse
from managed_ort._native.handles import Handle
from managed_ort._untyped import Array
from managed_ort.errors import InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType, element_type_of
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.conversion.arrays import require_type
from managed_ort.values.kinds.payload import NativeValue
from managed_ort.values.kinds.sparse_array import SparseArray, canonical, flat_indices


class SparseValue(NativeValue):
    value_type = OnnxValueType.SPARSE_TENSOR
    element_type: TensorElementType
    shape: tuple[int, ...]

    def __init__(self, handle: Handle, known: tuple[int, tuple[int, ...]] | None = None) -> None:
        code, self.shape = known or sparse.describe(handle)
        self.handle, self.element_type = handle, TensorElementType(code)

    @classmethod
    def of(cls, given: object, element_type: TensorElementType | None = None) -> "SparseValue":
        """A copy, since an output may be this very tensor."""
        parts = canonical(given)
        if element_type:
            require_type(parts.data, element_type)
        element_type = _numeric(element_type_of(parts.data.dtype))
        shape, values = parts.shape, np.ascontiguousarray(parts.data, element_type.dtype)
        indices = [
            each for each in parts.coords or (parts.indices, parts.indptr) if each is not None
        ]
        as_coo = parts.coords is not None or 0 in shape  # the runtime has no CSR of that shape
        if not len(values):  # kernels refuse a tensor that stores nothing, if it could store more
            values = np.zeros(int(0 not in shape), values.dtype)
            indices = [np.zeros(len(values), np.int64)] * len(shape)
            if not as_coo:
                indices[1] = np.minimum(np.arange(shape[0] + 1), 1)
        if as_coo:  # the runtime has pairs for a matrix, and else flat indices
            matrix = len(shape) == 2
            indices = [np.stack(indices, 1) if matrix else flat_indices(shape, tuple(indices))]
        return cls(sparse.create(shape, element_type, values, *indices), (element_type, shape))

    def to_python(self) -> SparseArray:
        handle, shape = self.handle, self.shape
        data = sparse.values(handle, _numeric(self.element_type).dtype).reshape(-1)
        layout = api.GetSparseTensorFormat(handle)
        if layout == sparse.CSR:
            starts = sparse.indices(handle, sparse.CSR_ROW_STARTS)
            starts = starts if len(starts) else np.zeros(shape[0] + 1, np.int64)
            columns = sparse.indices(handle, sparse.CSR_COLUMNS)
            return SparseArray(shape=shape, data=data, indices=columns, indptr=starts)
        if layout != sparse.COO:
            raise InvalidTypeError("only the COO and CSR forms of a sparse tensor can be read")
        found = sparse.indices(handle, sparse.COO_INDICES)
        if found.ndim == 2:
            return SparseArray(shape=shape, data=data, coords=tuple(found.T))
        coords = np.unravel_index(found, [size or 1 for size in shape])
        return SparseArray(shape=shape, data=data, coords=coords)

    def to_numpy(self) -> Array:
        return self.to_python().toarray()


def _numeric(element_type: TensorElementType) -> TensorElementType:
    if not element_type._viewable:
        raise InvalidTypeError(f"sparse tensors of {element_type} cannot be passed in or out")
    return element_type
