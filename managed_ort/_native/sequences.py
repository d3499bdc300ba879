"""Making and reading whole sequences.

The C API moves one element at a time, so these loops call the cheaper `bare` functions.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, sizeof

import numpy as np

from managed_ort._native import api, memory, tensors
from managed_ort._native.functions import PTR, check, error_of
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator
from managed_ort._untyped import Array, DType

_SEQUENCE = 2  # ONNX_TYPE_SEQUENCE


def copy_arrays(arrays: Sequence[Array], code: int) -> Handle:
    """A sequence of tensors that hold copies of arrays, in the runtime's own memory."""
    get_data = api.GetTensorMutableData.bare
    members = (PTR * len(arrays))()
    data = PTR()
    try:
        for index, array in enumerate(arrays):
            tensors.allocate_into(byref(members, index * sizeof(PTR)), array.shape, code)
            check(get_data(PTR(members[index]), byref(data)))
            contiguous = np.asarray(array, order="C")
            ctypes.memmove(data, memory.pointer_to(contiguous), contiguous.nbytes)
        return api.CreateValue(members, len(arrays), _SEQUENCE)
    finally:
        # The sequence has its own references. This loop runs in C, so Ctrl-C cannot cut it short.
        any(map(api.ReleaseValue.bare, map(PTR, members)))


def read_arrays(sequence: Handle, count: int, dtype: DType) -> list[Array]:
    """Copies of the numeric tensors in a sequence."""
    get = api.GetValue.bare
    host = allocator()
    reader = tensors.Reader()
    member = api.VALUE.new()
    receiver = byref(member)
    arrays = []
    for index in range(count):
        if status := get(sequence, index, host, receiver):
            raise error_of(status)
        arrays.append(reader.take_view(member, dtype))
    return arrays


def read_map_values(sequence: Handle, rows: int, width: int) -> Array:
    """The values of `rows` maps that hold `width` floats each, as a matrix.

    Five calls a row is the least that the API allows, so the loop does nothing else.
    """
    get = api.GetValue.bare
    get_data = api.GetTensorMutableData.bare
    release = api.ReleaseValue.bare
    source = PTR.from_param(sequence.value)
    host = allocator()
    row = PTR()  # one map
    values = PTR()  # the tensor of that map's values
    data = ctypes.POINTER(ctypes.c_char)()  # that tensor's memory
    row_out, values_out, data_out = byref(row), byref(values), byref(data)
    one_row = slice(4 * width)
    chunks = bytearray()
    for index in range(rows):
        try:
            if status := (
                get(source, index, host, row_out)
                or get(row, 1, host, values_out)
                or get_data(values, data_out)
            ):
                raise error_of(status)
            chunks += data[one_row]  # type: ignore[arg-type]
        finally:
            release(values)
            release(row)
            row.value = values.value = None
    return np.frombuffer(chunks, np.float32).reshape(rows, width)
