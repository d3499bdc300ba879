"""String tensors, from and to Python strings."""

import contextlib
import math

import numpy as np

from managed_ort._native import strings, tensors
from managed_ort._native.memory import Shape
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.conversion.arrays import as_array, from_lists, index_text, require_type
from managed_ort.values.kinds.payload import NativeTensor

_STRING = TensorElementType.STRING
# For at least this many strings, of at most this many bytes on average, it is faster to encode or
# decode them all at once than one by one.
_MANY = 64
_SHORT = 200


class StringTensor(NativeTensor):
    """A tensor of strings. The runtime keeps them as C++ objects, so every read is a copy."""

    @classmethod
    def of(cls, data: object) -> "StringTensor":
        """A tensor from a string, nested lists of them, or an array of any string dtype."""
        array = None if isinstance(data, str | bytes) else as_array(data)
        if array is None:
            array = from_lists(data, object)  # a `U` array would drop trailing NULs
        require_type(array, _STRING, data)
        tensor = cls(tensors.allocate(array.shape, _STRING), _STRING, array.shape)
        items = array.ravel().tolist()
        if len(items) < _MANY or not tensor._fill_joined(items):
            strings.fill(tensor.handle, _encode_all(items, array.shape))
        return tensor

    def copy(self) -> "StringTensor":
        return self.of(self.to_bytes())

    def _fill_joined(self, items: list[UserData]) -> bool:
        """Encode all the strings at once. Return False if an item needs separate treatment."""
        try:
            return strings.fill_joined(self.handle, "\0".join(items).encode(), len(items))
        except (TypeError, UnicodeEncodeError):
            return False

    def to_bytes(self) -> Array:
        data, starts = strings.read(self.handle, math.prod(self.shape))
        bounds = [*starts, len(data)]
        items = [data[start:end] for start, end in zip(starts, bounds[1:], strict=True)]
        return self._array_of(items)

    def to_numpy(self) -> Array:
        count = math.prod(self.shape)
        data, starts = strings.read(self.handle, count)
        if count >= _MANY and len(data) < _SHORT * count and 0 not in data:
            with contextlib.suppress(UnicodeDecodeError):
                return self._array_of(_split_in_bulk(data, starts))
        texts = np.empty(count, object)
        index = count
        end = None
        while index:  # last to first, since each string ends where the next one starts
            index -= 1
            start = starts[index]
            try:
                texts[index] = data[start:end].decode()
            except UnicodeDecodeError:
                raise self._not_text() from None
            end = start
        return texts if len(self.shape) == 1 else texts.reshape(self.shape)

    def _array_of(self, items: list[str] | list[bytes]) -> Array:
        return np.fromiter(items, object, len(items)).reshape(self.shape)

    def _not_text(self) -> InvalidArgumentError:
        valid = [item.decode(errors="ignore").encode() == item for item in self.to_bytes().flat]
        return InvalidArgumentError(
            f"the string{index_text(valid.index(False), self.shape)} is not UTF-8; "
            "read this tensor with to_bytes()"
        )


def _split_in_bulk(data: bytes, starts: "memoryview[int]") -> list[str]:
    """Decode strings that contain no NUL, by putting one between them and splitting there."""
    gaps = len(starts) - 1
    joined = np.zeros(len(data) + gaps, np.uint8)
    is_text = np.ones(len(joined), bool)
    is_text[np.asarray(starts[1:]) + np.arange(gaps)] = False
    joined[is_text] = np.frombuffer(data, np.uint8)
    return str(joined.data, "utf-8").split("\0")


def _encode_all(items: list[UserData], shape: Shape) -> list[bytes]:
    try:
        return list(map(str.encode, items))
    except (TypeError, UnicodeEncodeError):  # bytes, or an item to refuse
        return [_encode(item, index, shape) for index, item in enumerate(items)]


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
