"""Making and reading native tensors. `code` is an ONNXTensorElementDataType."""

import contextlib
import ctypes
import functools
import math
import struct
from collections.abc import Callable
from ctypes import byref
from typing import Any

import numpy as np

from managed_ort._native.api import allocator, host_memory
from managed_ort._native.functions import bind, check, error_of, raw, untyped
from managed_ort._native.handles import Handle
from managed_ort._native.memory import Array, Shape, pointer_to, view, window
from managed_ort._native.table import I64, INT, PTR, SIZE
from managed_ort.errors import InvalidTypeError, OnnxRuntimeError

_RENUMBERED = (24, 25, 26)
_Dimensions = ctypes.POINTER(I64)


def allocate(shape: Shape, code: int, kind: str = "value", device: int | None = None) -> Handle:
    """A new tensor in host memory, or from a device's allocator."""
    tensor = Handle(kind)
    allocate_into(tensor.receiver, shape, code, device)
    return tensor


def allocate_into(receiver: object, shape: Shape, code: int, device: int | None = None) -> None:
    create, source = untyped.CreateTensorAsOrtValue, allocator()
    if device:  # which may wait
        create, source = bind("CreateTensorAsOrtValue", blocks=True, typed=False), PTR(device)
    pack, rank = _dimensions(len(shape))
    check(create(source, pack(*shape), rank, _creating(code), receiver))


@functools.lru_cache(maxsize=256)
def _dimensions(rank: int) -> tuple[Callable[..., bytes], object]:
    """A packer of `rank` int64 sizes, and `rank` as a ready argument."""
    return struct.Struct(f"{rank}q").pack, SIZE.from_param(rank)


@functools.cache
def _creating(code: int) -> int:
    """The number that creates a type. Some releases take the file format's for the last three."""
    if code not in _RENUMBERED:
        return int(code)
    for candidate in _RENUMBERED:
        scalar = Handle("value")
        with contextlib.suppress(OnnxRuntimeError):
            check(raw.CreateTensorAsOrtValue(allocator(), None, 0, candidate, scalar.receiver))
            if read(scalar)[0] == code:
                return candidate
    del scalar
    raise InvalidTypeError(f"this release of ONNX Runtime has no tensors of {code}")


def wrap_into(receiver: object, array: Array, code: int) -> None:
    """Make a tensor over a contiguous array's memory. The caller keeps the array alive."""
    shape = array.shape
    pack, rank = _dimensions(len(shape))
    status = untyped.CreateTensorWithDataAsOrtValue(
        host_memory(),
        pointer_to(array),
        SIZE(array.nbytes),
        pack(*shape),
        rank,
        _creating(code),
        receiver,
    )
    if status:
        raise error_of(status)


def wrap(array: Array, code: int, kind: str = "value") -> Handle:
    """A tensor over a contiguous array's memory, which it keeps alive."""
    tensor = Handle(kind, array)
    wrap_into(tensor.receiver, array, code)
    return tensor


class Reader:
    """Reads what tensors hold, through out-parameters that are made once. One thread at a time."""

    __slots__ = ("_code", "_data", "_data_out", "_dimensions", "_layout_outs", "_rank")

    def __init__(self) -> None:
        self._code, self._dimensions, self._rank, self._data = INT(), _Dimensions(), SIZE(), PTR()
        self._layout_outs = byref(self._code), byref(self._dimensions), byref(self._rank)
        self._data_out = byref(self._data)

    def read(self, tensor: object) -> tuple[int, Shape, int]:
        """A tensor's element type, shape and address. `tensor` is a c_void_p."""
        code, dimensions, rank = self._layout_outs
        status = untyped.GetTensorElementTypeAndShapeDataReference(
            tensor, code, dimensions, rank
        ) or untyped.GetTensorMutableData(tensor, self._data_out)
        if status:
            raise error_of(status)
        return self._code.value, tuple(self._dimensions[: self._rank.value]), self._data.value or 0

    def take_array(self, cell: PTR, dtype: np.dtype[Any], copy_up_to: float) -> Array:
        """A host tensor as an array: a copy up to that size, else a view that empties the cell."""
        _, shape, address = self.read(cell)
        if math.prod(shape) * dtype.itemsize <= copy_up_to:
            return window(address, shape, dtype).copy()
        return view(address, shape, dtype, Handle("value").take(cell))


_idle_readers: list[Reader] = []


def read(tensor: Handle) -> tuple[int, Shape, int]:
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = Reader()
    layout = reader.read(tensor._as_parameter_)
    _idle_readers.append(reader)
    return layout
