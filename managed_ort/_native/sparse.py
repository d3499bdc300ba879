"""Sparse tensors. Making one copies its parts, and reading one gives views of them."""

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
    """Make a sparse tensor from contiguous arrays.

    `indices` are int64: one array for COO, or the columns and then the row starts for CSR.
    """
    tensor = api.VALUE.new()
    dense_shape = np.array(shape, np.int64)
    values_shape = np.array([len(values)], np.int64)
    api.CreateSparseTensorAsOrtValue(
        allocator(), pointer_to(dense_shape), len(shape), code, byref(tensor)
    )
    fill = api.FillSparseTensorCoo if len(indices) == 1 else api.FillSparseTensorCsr
    parts = [part for each in indices for part in (pointer_to(each), each.size)]
    fill(tensor, host_memory(), pointer_to(values_shape), 1, pointer_to(values), *parts)
    return tensor


def describe(tensor: Handle) -> tuple[int, Shape]:
    """A tensor's element type, and the shape that it would have if it were dense."""
    info = api.GetTensorTypeAndShape(tensor)
    return api.GetTensorElementType(info), _shape(info)


def values(tensor: Handle, dtype: DType) -> Array:
    shape = _shape(api.GetSparseTensorValuesTypeAndShape(tensor))
    return _view(api.GetSparseTensorValues(tensor), shape, dtype, tensor)


def indices(tensor: Handle, which: int) -> Array:
    shape = _shape(api.GetSparseTensorIndicesTypeShape(tensor, which))
    _, address = api.GetSparseTensorIndices(tensor, which)
    return _view(address, shape, np.dtype(np.int64), tensor)


def _shape(info: Handle) -> Shape:
    return tuple(size for size, _ in read_dimensions(info))


def _view(address: int, shape: Shape, dtype: DType, tensor: Handle) -> Array:
    """A read-only view, since kernels trust the indices, and the tensor may be a model's weight."""
    return memory.read_only(memory.view(address, shape, dtype, tensor))
