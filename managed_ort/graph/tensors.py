"""The tensors that a model stores. Their elements stay in the file until they are asked for."""

import functools
import math
from collections.abc import Callable

import attrs
import numpy as np

from managed_ort._native.functions import decode
from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError
from managed_ort.metadata.element_types import TensorElementType, element_type_of
from managed_ort.model_file import tags
from managed_ort.model_file.reader import Stored, element_type_numbered, stored
from managed_ort.model_file.wire import Blob, fixed_width, integers, merged, parts

# Takes the location of an external file, an offset and a size, and gives those bytes of the file.
# Whoever loads the model decides which locations may be read.
ReadExternal = Callable[[str, int, int], bytes]


@attrs.frozen(eq=False)
class Tensor:
    """An initializer, or a tensor in an attribute."""

    name: str
    element_type: TensorElementType
    shape: tuple[int, ...]
    read: Callable[[], Array] = attrs.field(repr=False)
    """Reads the elements, anew on each call. Raises `InvalidModelError` if it cannot."""
    source: Blob | None = attrs.field(default=None, repr=False)
    """Its message in the file, or None for a tensor that was made from an array."""
    is_sparse: bool = False
    """Whether `source` is a SparseTensorProto. `read` gives the dense array either way."""

    @classmethod
    def of(cls, name: str, array: Array) -> "Tensor":
        return cls(name, element_type_of(array.dtype), array.shape, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def read_tensor(message: Blob, read_external: ReadExternal | None) -> Tensor:
    """From a TensorProto."""
    header = stored(message)
    element_type = element_type_numbered(header.element_type)
    read = functools.partial(_elements, message, header, read_external)
    return Tensor(decode(header.name), element_type, header.shape, read, message)


def read_sparse_tensor(message: Blob, read_external: ReadExternal | None) -> Tensor:
    """From a SparseTensorProto."""
    values = read_tensor(merged(message, tags.SPARSE_VALUES), read_external)
    indices = read_tensor(merged(message, tags.SPARSE_INDICES), read_external)
    shape = tuple(integers(message, tags.SPARSE_SIZES))
    read = functools.partial(_dense, values, indices, shape)
    return Tensor(values.name, values.element_type, shape, read, message, is_sparse=True)


def _dense(values: Tensor, indices: Tensor, shape: tuple[int, ...]) -> Array:
    elements = values.read()
    positions = indices.read()
    try:
        dense = np.full(shape, "" if elements.dtype == object else 0, elements.dtype)
        if positions.ndim == 1:
            dense.reshape(-1)[positions] = elements
        else:
            dense[tuple(positions.T)] = elements
    except (IndexError, ValueError):
        raise InvalidModelError(f"the indices of {values.name!r} do not fit its shape") from None
    return dense


def _elements(message: Blob, header: Stored, read_external: ReadExternal | None) -> Array:
    name = decode(header.name)
    element_type = element_type_numbered(header.element_type)
    count = math.prod(header.shape)
    if element_type is TensorElementType.UNDEFINED:
        raise InvalidModelError(f"the element type of {name!r} is unknown")
    try:
        if element_type is TensorElementType.STRING:
            texts = [decode(bytes(each)) for each in parts(message, tags.TENSOR_STRINGS)]
            return np.array(texts, object).reshape(header.shape)
        if header.external:
            data = _external_bytes(header, element_type.bytes_for(count), read_external)
        else:
            data = _inline_bytes(message, element_type)
        if element_type.bits < 8:
            return _unpacked(data, element_type, count).reshape(header.shape)
        return np.frombuffer(data, element_type.dtype).reshape(header.shape)
    except ValueError:
        raise InvalidModelError(f"the data of {name!r} does not fit its shape") from None


def _external_bytes(header: Stored, size: int, read_external: ReadExternal | None) -> bytes:
    offset = header.external_offset
    if read_external is None or offset is None:
        raise InvalidModelError(f"the external data of {decode(header.name)!r} cannot be read")
    return read_external(header.external.get("location", ""), offset, size)


def _inline_bytes(message: Blob, element_type: TensorElementType) -> bytes:
    """The elements as `raw_data` would hold them, whichever field they are in."""
    if raw := parts(message, tags.TENSOR_RAW_DATA):
        return bytes(raw[-1])
    match element_type:
        case TensorElementType.FLOAT | TensorElementType.COMPLEX64:
            return fixed_width(message, tags.TENSOR_FLOATS)
        case TensorElementType.DOUBLE | TensorElementType.COMPLEX128:
            return fixed_width(message, tags.TENSOR_DOUBLES)
        case TensorElementType.INT64:
            field = tags.TENSOR_INT64S
        case TensorElementType.UINT32 | TensorElementType.UINT64:
            field = tags.TENSOR_UINT64S
        case _:
            field = tags.TENSOR_INT32S
    # Each number holds the bits of one element, or one byte of elements that are smaller.
    width = max(element_type.bits // 8, 1)
    return np.array(integers(message, field), np.int64).astype(f"<u{width}").tobytes()


def _unpacked(data: bytes, element_type: TensorElementType, count: int) -> Array:
    """Elements of two or four bits, the first of which is in the low bits of the first byte."""
    shifts = np.arange(0, 8, element_type.bits, dtype=np.uint8)
    mask = (1 << element_type.bits) - 1
    codes: Array = (np.frombuffer(data, np.uint8)[:, None] >> shifts) & mask
    return codes.reshape(-1)[:count].view(element_type.dtype)
