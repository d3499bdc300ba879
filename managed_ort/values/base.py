"""The base classes of the owners that hold one ONNX value."""

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray

from managed_ort._native.dlpack import CUDA
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.values.conversion import cuda_tensors, dlpack
from managed_ort.values.kinds.payload import NativeValue, Payload, summary, to_numpy, to_python
from managed_ort.values.kinds.strings import StringTensor
from managed_ort.values.owner import MOVED, Owner


class ValueOwner(Owner[Payload]):
    """The owner or borrower of one value. `run` accepts any of these as an input."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {summary_of(self)}>"


class ReadableValue(ValueOwner):
    """A value that numpy, DLPack consumers and plain Python can read."""

    __slots__ = ()

    def numpy(self) -> Array:
        """Read a tensor as an array.

        Returns:
            A view of the tensor, which keeps the memory alive and stays valid after any `close`.
            Strings (as an object array of `str`), 4-bit and 2-bit types, and sparse tensors are
            copied instead.

        Raises:
            InvalidTypeError: The value is not a tensor, or it is in a device's memory.
            InvalidArgumentError: A string is not UTF-8. `to_bytes` reads those.

        Example:
            >>> with OrtValue.from_numpy(np.float32([1, 2])) as value:
            ...     array = value.numpy()
            >>> array
            array([1., 2.], dtype=float32)
        """
        held = self._held
        if type(held) is ndarray:  # the usual case, in which two calls can be saved
            return held.view()
        return to_numpy(self._use())

    def to_python(self) -> UserData:
        """Read a value of any kind.

        Returns:
            What `numpy` gives for a dense tensor, a `SparseArray` for a sparse one, a list for a
            sequence, a dict for a map, and None for an empty optional. The result stays valid
            after any `close`.

        Raises:
            InvalidTypeError: The value is in a device's memory.
            InvalidArgumentError: A string is not UTF-8.

        Example:
            >>> OrtValue.map({"b": 2, "a": 1}).to_python()
            {'a': 1, 'b': 2}
        """
        held = self._held
        if type(held) is ndarray:  # the two usual cases, in which calls can be saved
            return held.view()
        if isinstance(held, NativeValue):
            return held.to_python()
        return to_python(self._use())

    def to_bytes(self) -> NDArray[np.object_]:
        r"""Read a string tensor without decoding it, for text that is not UTF-8.

        Returns:
            A copy, as an object array of `bytes`.

        Raises:
            InvalidTypeError: The value is not a string tensor.

        Example:
            >>> OrtValue.from_strings([b"\xff"]).to_bytes()
            array([b'\xff'], dtype=object)
        """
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
        if cuda_tensors.can_export(payload := self._use()):
            return cuda_tensors.to_capsule(payload, request)
        return dlpack.to_capsule(self._exportable(), request)

    def __dlpack_device__(self) -> tuple[int, int]:
        if cuda_tensors.can_export(payload := self._use()):
            return CUDA, payload.device.index
        return self._exportable().__dlpack_device__()

    def _exportable(self) -> Array:
        payload = self._use()
        if not isinstance(payload, np.ndarray):
            raise BufferError(
                f"DLPack export needs a numeric host tensor or CUDA tensor, not {summary(payload)}"
            )
        return payload


def held_by(data: object) -> UserData:
    """The payload of `data` if it is a value's owner, and otherwise `data` itself."""
    return data._use() if isinstance(data, ValueOwner) else data


def summary_of(owner: ValueOwner) -> str:
    """What an owner holds, for its `repr`: `float32[2, 3]`, `map`, `moved` or `closed`."""
    if not owner.closed:
        return summary(owner._use())
    return "moved" if owner._held is MOVED else "closed"
