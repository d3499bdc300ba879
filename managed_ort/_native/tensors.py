"""Making and reading native tensors. `code` is an ONNXTensorElementDataType."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable
from ctypes import byref
from weakref import ref

from numpy import ndarray

from managed_ort._native import api
from managed_ort._native.functions import I64, INT, PTR, SIZE, SIZES, check, error_of
from managed_ort._native.handles import Handle, Kind
from managed_ort._native.memory import (
    ANY_SIZE,
    DATA_OFFSET,
    DIMENSIONS_OFFSET,
    NOWHERE,
    Block,
    Shape,
    pointer_at,
)
from managed_ort._native.pointers import allocator, host_memory
from managed_ort._untyped import Array, DType
from managed_ort.errors import InvalidTypeError, OnnxRuntimeError

_RENUMBERED = (24, 25, 26)
_block_at = Block.from_address


def allocate(shape: Shape, code: int, kind: Kind = api.VALUE, device: int | None = None) -> Handle:
    """A new tensor in host memory, or from a device's allocator."""
    tensor = kind.new()
    allocate_into(byref(tensor), shape, code, device)
    return tensor


def allocate_into(receiver: object, shape: Shape, code: int, device: int | None = None) -> None:
    create, source = api.CreateTensorAsOrtValue.bare, allocator()
    if device:  # which may wait
        create, source = api.CreateTensorAsOrtValue.look_up(blocks=True), PTR(device)
    dimensions = struct.pack(f"{len(shape)}q", *shape)
    check(create(source, dimensions, SIZES[len(shape)], type_argument(code), receiver))


@functools.cache
def type_argument(code: int) -> object:
    """The number that creates a type. Some releases take the file format's for the last three."""
    if code not in _RENUMBERED:
        return INT.from_param(int(code))
    for candidate in _RENUMBERED:
        scalar = api.VALUE.new()
        with contextlib.suppress(OnnxRuntimeError):
            api.CreateTensorAsOrtValue(allocator(), None, 0, candidate, byref(scalar))
            if read(scalar)[0] == code:
                return INT.from_param(candidate)
    del scalar
    raise InvalidTypeError(f"this release of ONNX Runtime has no tensors of {code}")


@functools.cache
def wrapper(code: int) -> Callable[[Array, object], None]:
    """A function that makes a tensor over a contiguous array, which its caller keeps alive."""
    create, host = api.CreateTensorWithDataAsOrtValue.bare, host_memory()
    element_type = type_argument(code)

    def wrap_into(array: Array, receiver: object) -> None:
        header = id(array)
        data, dimensions = pointer_at(header + DATA_OFFSET), pointer_at(header + DIMENSIONS_OFFSET)
        rank = SIZES[array.ndim]
        if status := create(host, data, ANY_SIZE, dimensions, rank, element_type, receiver):
            raise error_of(status)

    return wrap_into


def wrap(array: Array, code: int, kind: Kind = api.VALUE) -> Handle:
    """A tensor over a contiguous array's memory, which it keeps alive."""
    tensor = kind.new(array)
    wrapper(code)(array, byref(tensor))
    return tensor


def wrap_on_device(
    address: int, shape: Shape, code: int, memory_info: int, keeps: object
) -> Handle:
    """A tensor over a device's memory. Its handle `keeps` whatever owns that memory."""
    tensor = api.DEVICE_VALUE.new(keeps)
    dimensions = struct.pack(f"{len(shape)}q", *shape)
    layout = dimensions, SIZES[len(shape)], type_argument(code)
    create = api.CreateTensorWithDataAsOrtValue.bare
    check(create(PTR(memory_info), PTR(address), ANY_SIZE, *layout, byref(tensor)))
    return tensor


def share(array: Array, code: int) -> Array:
    """A view of a contiguous array, which keeps a tensor over the same memory.

    This is `memory.view` of `wrap`, written out as in `Reader.take_view`.
    """
    buffer = _block_at(pointer_at(id(array) + DATA_OFFSET).value or NOWHERE)
    buffer.keeps = tensor = api.VALUE.owning()
    tensor.keeps = array
    wrapper(code)(array, byref(tensor))
    api.VALUE.live.add(tensor)
    return ndarray(array.shape, array.dtype, buffer)  # type: ignore[arg-type]


class Reader:
    """Reads what tensors hold, through out-parameters that are made once. One thread at a time."""

    def __init__(self) -> None:
        self._code, self._rank, self._data = INT(), SIZE(), PTR()
        self._dimensions = ctypes.POINTER(I64)()
        self._outs = byref(self._code), byref(self._dimensions), byref(self._rank)
        self._data_out = byref(self._data)
        self._get_layout = api.GetTensorElementTypeAndShapeDataReference.bare
        self._get_data = api.GetTensorMutableData.bare
        self._new_value, self._values = api.VALUE.owning, api.VALUE.live

    def read(self, tensor: PTR) -> tuple[int, Shape, int]:
        """A tensor's element type, shape and address."""
        if status := self._get_layout(tensor, *self._outs) or self._get_data(
            tensor, self._data_out
        ):
            raise error_of(status)
        return self._code.value, tuple(self._dimensions[: self._rank.value]), self._data.value or 0

    def take_view(self, cell: PTR, dtype: DType, keeps: object = None) -> Array:
        """Move a numeric host tensor out of a cell, into an array that views it.

        Every result of the general path comes through here, so `read`, `Kind.take` and
        `memory.view` are written out: their calls would double its cost. The cycle collector
        cannot see through an array, so this handle needs no hiding from it.
        """
        code, dimensions, rank = self._outs
        if status := self._get_layout(cell, code, dimensions, rank) or self._get_data(
            cell, self._data_out
        ):
            raise error_of(status)
        block = _block_at(self._data.value or NOWHERE)
        block.keeps = tensor = self._new_value()
        tensor.keeps = keeps
        tensor.value, cell.value = cell.value, None
        self._values.references.add(ref(tensor, self._values.forget))
        return ndarray(self._dimensions[: self._rank.value], dtype, block)  # type: ignore[arg-type]


_idle_readers: list[Reader] = []


def read(tensor: Handle) -> tuple[int, Shape, int]:
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = Reader()
    layout = reader.read(tensor)
    _idle_readers.append(reader)
    return layout
