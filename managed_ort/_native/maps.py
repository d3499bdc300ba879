"""Reading a long sequence of maps, which the C API hands out only one copy at a time."""

import ctypes
from ctypes import byref

import numpy as np

from managed_ort._native.api import allocator
from managed_ort._native.functions import error_of, untyped
from managed_ort._native.handles import Handle
from managed_ort._native.memory import Array
from managed_ort._native.table import PTR


def read_values(sequence: Handle, rows: int, width: int) -> Array:
    """The values of `rows` maps that hold `width` floats each, as a matrix.

    Five calls a row is the least that the API allows, so the loop does nothing else.
    """
    get, get_data, release = untyped.GetValue, untyped.GetTensorMutableData, untyped.ReleaseValue
    source, host = PTR.from_param(sequence.address), allocator()
    row, values, data = PTR(), PTR(), ctypes.POINTER(ctypes.c_char)()
    row_out, values_out, data_out = byref(row), byref(values), byref(data)
    one_row, chunks = slice(4 * width), bytearray()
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
