"""What every owner of a value can do with it."""

from __future__ import annotations

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray

from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.values.conversion import dlpack
from managed_ort.values.kinds.payload import NativeValue, Payload, summary, to_numpy, to_python
from managed_ort.values.kinds.strings import StringTensor
from managed_ort.values.owner import MOVED, Owner


class ValueOwner(Owner[Payload]):
    """The owner or borrower of one value, which `run` accepts as an input."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._summary()}>"

    def _summary(self) -> str:
        return (
            ("moved" if self._held is MOVED else "closed") if self.closed else summary(self._use())
        )


class ReadableValue(ValueOwner):
    """A value that numpy, DLPack consumers and plain Python can read."""

    __slots__ = ()

    def numpy(self) -> Array:
        """The tensor as an array, which stays valid after any `close`.

        It is a view, except that strings (an object array of `str`), packed 4-bit and 2-bit types
        and sparse tensors are copied.
        """
        held = self._held
        return held.view() if type(held) is ndarray else to_numpy(self._use())

    def to_python(self) -> UserData:
        """An array for a tensor, a list for a sequence, a dict for a map, None for an empty one.

        A sparse tensor gives a `SparseArray`.
        """
        held = self._held
        if isinstance(held, NativeValue):
            return held.to_python()
        return held.view() if type(held) is ndarray else to_python(self._use())

    def to_bytes(self) -> NDArray[np.object_]:
        """A string tensor as an object array of `bytes`, for text that is not UTF-8."""
        payload = self._use()
        if not isinstance(payload, StringTensor):
            raise InvalidTypeError(f"expected a string tensor, got {summary(payload)}")
        return payload.to_bytes()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        payload = self._use()
        if copy is False and not isinstance(payload, np.ndarray):
            raise InvalidArgumentError(f"{summary(payload)} cannot be read without a copy")
        return np.asarray(to_numpy(payload), dtype=dtype, copy=copy)

    def __dlpack__(self, **request: UserData) -> UserData:
        return dlpack.to_capsule(self._exportable(), request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._exportable().__dlpack_device__()

    def _exportable(self) -> Array:
        payload = self._use()
        if not isinstance(payload, np.ndarray):
            raise BufferError(f"DLPack export needs a numeric host tensor, not {summary(payload)}")
        return payload


def held_by(data: object) -> UserData:
    """An owner's payload, or any other data as it is."""
    return data._use() if isinstance(data, ValueOwner) else data
