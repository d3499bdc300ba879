"""String tensors, from and to Python strings."""

import contextlib
import itertools
import math

import numpy as np

from managed_ort._native import strings, tensors
from managed_ort._native.handles import Handle
from managed_ort._native.memory import Shape
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.arrays import as_array, from_lists, index_text, require_type
from managed_ort.values.payload import NativeValue

_STRING = TensorElementType.STRING
# From this many strings, of up to this many bytes each, numpy beats a loop over them.
_MANY, _SHORT = 64, 200


def to_tensor(data: object) -> NativeValue:
    """A tensor from a string, nested lists of them, or an array of any string dtype."""
    array = None if isinstance(data, str | bytes) else as_array(data)
    if array is None:
        array = from_lists(data, object)  # a `U` array would drop trailing NULs
    require_type(array, _STRING)
    items: list[UserData] = array.reshape(-1).tolist()
    tensor = tensors.allocate(array.shape, _STRING)
    if not _fill_joined(tensor, items):
        try:
            encoded = list(map(str.encode, items))
        except (TypeError, UnicodeEncodeError):  # bytes, or an item to refuse
            encoded = [_encode(item, index, array.shape) for index, item in enumerate(items)]
        strings.fill(tensor, encoded)
    return NativeValue(tensor, element_type=_STRING, shape=array.shape)


def _fill_joined(tensor: Handle, items: list[UserData]) -> bool:
    try:
        return len(items) >= _MANY and strings.fill_joined(
            tensor, "\0".join(items).encode(), len(items)
        )
    except (TypeError, UnicodeEncodeError):
        return False


def _encode(item: object, index: int, shape: Shape) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str):
        what = "a row of another length" if isinstance(item, list | tuple) else f"{item!r:.60}"
        raise InvalidTypeError(f"expected a str or bytes{index_text(index, shape)}, got {what}")
    try:
        return item.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"the string{index_text(index, shape)} is not valid Unicode: {error}"
        ) from None


def to_bytes(tensor: NativeValue) -> Array:
    return _object_array(_cut(*_read(tensor)), tensor)


def to_text(tensor: NativeValue) -> Array:
    characters, bounds = _read(tensor)
    count = len(bounds) - 1
    if (
        count >= _MANY
        and len(characters) < _SHORT * count
        and np.count_nonzero(characters) == len(characters)
    ):
        # With a NUL after each string, one decode and one split do the work of a loop.
        joined = np.zeros(len(characters) + count, np.uint8)
        is_text = np.ones(len(joined), bool)
        is_text[bounds[1:] + np.arange(count)] = False
        joined[is_text] = characters
        with contextlib.suppress(UnicodeDecodeError):
            return _object_array(str(joined.data[:-1], "utf-8").split("\0"), tensor)
    texts: list[str] = []
    try:
        texts.extend(map(bytes.decode, _cut(characters, bounds)))
    except UnicodeDecodeError:
        raise InvalidArgumentError(
            f"the string{index_text(len(texts), tensor.shape or ())} is not UTF-8; "
            "read this tensor with to_bytes()"
        ) from None
    return _object_array(texts, tensor)


def _read(tensor: NativeValue) -> tuple[Array, Array]:
    return strings.read(tensor.handle, math.prod(tensor.shape or ()))


def _cut(characters: Array, bounds: Array) -> list[bytes]:
    data = characters.tobytes()
    return [data[start:end] for start, end in itertools.pairwise(bounds.tolist())]


def _object_array(items: list[str] | list[bytes], tensor: NativeValue) -> Array:
    return np.fromiter(items, object, len(items)).reshape(tensor.shape or ())
