"""Making and reading native tensors. `code` is an ONNXTensorElementDataType."""

import contextlib
import ctypes
import functools
import math
import struct
from ctypes import byref

from managed_ort._native import api
from managed_ort._native.functions import I64, INT, PTR, SIZE, check, error_of
from managed_ort._native.handles import Handle, Kind
from managed_ort._native.memory import Shape, pointer_to, view, window
from managed_ort._native.pointers import allocator, host_memory
from managed_ort._untyped import Array, CFunction, DType
from managed_ort.errors import InvalidTypeError, OnnxRuntimeError

_RENUMBERED = (24, 25, 26)
_Dimensions = ctypes.POINTER(I64)


def allocate(shape: Shape, code: int, kind: Kind = api.VALUE, device: int | None = None) -> Handle:
    """A new tensor in host memory, or from a device's allocator."""
    tensor = kind.new()
    allocate_into(byref(tensor), shape, code, device)
    return tensor


def allocate_into(receiver: object, shape: Shape, code: int, device: int | None = None) -> None:
    create, source = api.CreateTensorAsOrtValue.bare, allocator()
    if device:  # which may wait
        create, source = api.CreateTensorAsOrtValue.look_up(blocks=True), PTR(device)
    pack, rank = _dimensions(len(shape))
    check(create(source, pack(*shape), rank, _creating(code), receiver))


@functools.lru_cache(maxsize=256)
def _dimensions(rank: int) -> tuple[CFunction, object]:
    """A packer of `rank` int64 sizes, and `rank` as a ready argument."""
    return struct.Struct(f"{rank}q").pack, SIZE.from_param(rank)


@functools.cache
def _creating(code: int) -> int:
    """The number that creates a type. Some releases take the file format's for the last three."""
    if code not in _RENUMBERED:
        return int(code)
    for candidate in _RENUMBERED:
        scalar = api.VALUE.new()
        with contextlib.suppress(OnnxRuntimeError):
            api.CreateTensorAsOrtValue(allocator(), None, 0, candidate, byref(scalar))
            if read(scalar)[0] == code:
                return candidate
    del scalar
    raise InvalidTypeError(f"this release of ONNX Runtime has no tensors of {code}")


def wrap_into(receiver: object, array: Array, code: int) -> None:
    """Make a tensor over a contiguous array's memory. The caller keeps the array alive."""
    shape = array.shape
    pack, rank = _dimensions(len(shape))
    status = api.CreateTensorWithDataAsOrtValue.bare(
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


def wrap(array: Array, code: int, kind: Kind = api.VALUE) -> Handle:
    """A tensor over a contiguous array's memory, which it keeps alive."""
    tensor = kind.new(array)
    wrap_into(byref(tensor), array, code)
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
        status = api.GetTensorElementTypeAndShapeDataReference.bare(
            tensor, code, dimensions, rank
        ) or api.GetTensorMutableData.bare(tensor, self._data_out)
        if status:
            raise error_of(status)
        return self._code.value, tuple(self._dimensions[: self._rank.value]), self._data.value or 0

    def take_array(self, cell: PTR, dtype: DType, copy_up_to: float) -> Array:
        """A host tensor as an array: a copy up to that size, else a view that empties the cell."""
        _, shape, address = self.read(cell)
        if math.prod(shape) * dtype.itemsize <= copy_up_to:
            return window(address, shape, dtype).copy()
        return view(address, shape, dtype, api.VALUE.take(cell))


_idle_readers: list[Reader] = []


def read(tensor: Handle) -> tuple[int, Shape, int]:
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = Reader()
    layout = reader.read(tensor)
    _idle_readers.append(reader)
    return layout
