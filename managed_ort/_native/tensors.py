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

_RENUMBERED = (24, 25, 26)  # the types that the C API and the file format number differently
_block_at = Block.from_address


def allocate(shape: Shape, code: int, kind: Kind = api.VALUE, device: int | None = None) -> Handle:
    """A new tensor in host memory, or from a device's allocator."""
    tensor = kind.new()
    allocate_into(byref(tensor), shape, code, device)
    return tensor


def allocate_into(receiver: object, shape: Shape, code: int, device: int | None = None) -> None:
    """`allocate`, for a caller that has its own place for the new pointer."""
    source: object
    if device:  # allocating on a device may wait, so this releases the GIL
        create = api.CreateTensorAsOrtValue.look_up(blocks=True)
        source = PTR(device)
    else:
        create = api.CreateTensorAsOrtValue.bare
        source = allocator()
    dimensions = struct.pack(f"{len(shape)}q", *shape)
    check(create(source, dimensions, SIZES[len(shape)], type_argument(code), receiver))


@functools.cache
def type_argument(code: int) -> object:
    """The argument that makes the runtime create a tensor of this element type.

    For the renumbered types, some releases expect the file format's number instead of the C API's.
    So we create a scalar with each number, and see which type it has.
    """
    if code not in _RENUMBERED:
        return INT.from_param(int(code))
    for candidate in _RENUMBERED:
        scalar = api.VALUE.new()
        with contextlib.suppress(OnnxRuntimeError):
            api.CreateTensorAsOrtValue(allocator(), None, 0, candidate, byref(scalar))
            if read(scalar)[0] == code:
                return INT.from_param(candidate)
    del scalar  # or the traceback would keep it alive
    raise InvalidTypeError(f"this release of ONNX Runtime has no tensors of {code}")


@functools.cache
def wrapper(code: int) -> Callable[[Array, object], None]:
    """A function that makes a native tensor over a contiguous array of this element type.

    It writes the new pointer to its second argument. Its caller must keep the array alive for as
    long as the tensor. Most inputs come through it, so all that it needs is looked up beforehand.
    """
    create = api.CreateTensorWithDataAsOrtValue.bare
    host = host_memory()
    element_type = type_argument(code)

    def wrap_into(array: Array, receiver: object) -> None:
        header = id(array)
        data = pointer_at(header + DATA_OFFSET)
        dimensions = pointer_at(header + DIMENSIONS_OFFSET)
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
    """Make a native tensor over a contiguous array, and return a view that keeps both alive.

    This does what `wrap` and then `memory.view` would do, without the cost of calling them.
    """
    buffer = _block_at(pointer_at(id(array) + DATA_OFFSET).value or NOWHERE)
    buffer.keeps = tensor = api.VALUE.owning()
    tensor.keeps = array
    wrapper(code)(array, byref(tensor))
    api.VALUE.live.add(tensor)
    return ndarray(array.shape, array.dtype, buffer)  # type: ignore[arg-type]


class Reader:
    """Reads the type, shape and address of tensors. One thread at a time may use a reader.

    The C functions write their results to ctypes objects, which are slow to make. A reader makes
    them once.
    """

    def __init__(self) -> None:
        self._code = INT()
        self._rank = SIZE()
        self._data = PTR()
        self._dimensions = ctypes.POINTER(I64)()
        self._outs = byref(self._code), byref(self._dimensions), byref(self._rank)
        self._data_out = byref(self._data)
        self._get_layout = api.GetTensorElementTypeAndShapeDataReference.bare
        self._get_data = api.GetTensorMutableData.bare
        self._new_value = api.VALUE.owning
        self._values = api.VALUE.live

    def read(self, tensor: PTR) -> tuple[int, Shape, int]:
        """A tensor's element type, shape and address."""
        status = self._get_layout(tensor, *self._outs) or self._get_data(tensor, self._data_out)
        if status:
            raise error_of(status)
        return self._code.value, tuple(self._dimensions[: self._rank.value]), self._data.value or 0

    def take_view(self, cell: PTR, dtype: DType, keeps: object = None) -> Array:
        """Move a numeric host tensor out of a cell, into an array that views it.

        Every result of the general path comes through here, so it does the work of `read`,
        `Kind.take` and `memory.view` itself. Calling them would double its cost. The handle needs
        no `hidden`, because only an array refers to it, and the collector cannot see into arrays.
        """
        code, dimensions, rank = self._outs
        if status := self._get_layout(cell, code, dimensions, rank):
            raise error_of(status)
        if status := self._get_data(cell, self._data_out):
            raise error_of(status)
        block = _block_at(self._data.value or NOWHERE)
        block.keeps = tensor = self._new_value()
        tensor.keeps = keeps
        tensor.value, cell.value = cell.value, None
        self._values.references.add(ref(tensor, self._values.forget))
        return ndarray(self._dimensions[: self._rank.value], dtype, block)  # type: ignore[arg-type]


_idle_readers: list[Reader] = []


def read(tensor: Handle) -> tuple[int, Shape, int]:
    """A tensor's element type, shape and address. Any thread may call this."""
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = Reader()
    layout = reader.read(tensor)
    _idle_readers.append(reader)
    return layout
