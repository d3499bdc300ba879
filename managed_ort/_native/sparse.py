"""Sparse tensors. The runtime copies their parts in, and lends them out."""

from ctypes import byref

import numpy as np

from managed_ort._native import api, memory
from managed_ort._native.handles import Handle
from managed_ort._native.memory import Shape, pointer_to
from managed_ort._native.pointers import allocator, host_memory, read_dimensions
from managed_ort._untyped import Array, DType

COO, CSR = 1, 2  # OrtSparseFormat
COO_INDICES, CSR_COLUMNS, CSR_ROW_STARTS = range(3)  # OrtSparseIndicesFormat


def create(shape: Shape, code: int, values: Array, *indices: Array) -> Handle:
    """From contiguous arrays: int64 indices for COO, or columns and row starts for CSR."""
    tensor, sizes = api.VALUE.new(), np.array([*shape, len(values)], np.int64)
    dense, count = sizes[:-1], sizes[-1:]
    api.CreateSparseTensorAsOrtValue(
        allocator(), pointer_to(dense), len(shape), code, byref(tensor)
    )
    fill = api.FillSparseTensorCoo if len(indices) == 1 else api.FillSparseTensorCsr
    parts = [part for each in indices for part in (pointer_to(each), each.size)]
    fill(tensor, host_memory(), pointer_to(count), 1, pointer_to(values), *parts)
    return tensor


def describe(tensor: Handle) -> tuple[int, Shape]:
    """Its element type, and the shape that it would have if it were dense."""
    info = api.GetTensorTypeAndShape(tensor)
    return api.GetTensorElementType(info), _shape(info)


def values(tensor: Handle, dtype: DType) -> Array:
    shape = _shape(api.GetSparseTensorValuesTypeAndShape(tensor))
    return _lent(api.GetSparseTensorValues(tensor), shape, dtype, tensor)


def indices(tensor: Handle, which: int) -> Array:
    shape = _shape(api.GetSparseTensorIndicesTypeShape(tensor, which))
    return _lent(api.GetSparseTensorIndices(tensor, which)[1], shape, np.dtype(np.int64), tensor)


def _shape(info: Handle) -> Shape:
    return tuple(size for size, _ in read_dimensions(info))


def _lent(address: int, shape: Shape, dtype: DType, tensor: Handle) -> Array:
    """Read-only, since kernels trust the indices, and the tensor may be the model's own."""
    return memory.read_only(memory.view(address, shape, dtype, tensor))
