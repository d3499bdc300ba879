"""OrtValue: the owner of one ONNX value of any kind."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from numpy.typing import ArrayLike, DTypeLike

from managed_ort._untyped import UserData
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType, element_type_named
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.base import ReadableValue
from managed_ort.values.conversion import arrays, cuda_tensors, undeclared, user_data
from managed_ort.values.kinds import device_memory, payload
from managed_ort.values.kinds.containers import SequenceValue
from managed_ort.values.kinds.device_memory import DeviceLike
from managed_ort.values.kinds.sparse import SparseValue
from managed_ort.values.kinds.strings import StringTensor


class OrtValue(ReadableValue):
    """A dense or sparse tensor, a sequence, a map or an empty optional.

    You own a value that comes from one of the class methods, or from `RunResults.take`. A value
    that comes from a `.value` property is borrowed: closing it does nothing to its owner, it cannot
    be transferred, and it ends when its owner does.

    A sequence has a `len()`, and indexing it gives a copy of an element, which you own.

    Example:
        >>> x = OrtValue.from_numpy(np.float32([[1, 2, 3, 4]]))
        >>> with x, InferenceSession("model.onnx") as session:
        ...     y = session.run({"x": x}).take("y")
        >>> y
        <OrtValue float32[1, 4]>
    """

    __slots__ = ()
    _COMES_FROM = "a class method, such as OrtValue.from_numpy"

    @classmethod
    def from_numpy(cls, array: ArrayLike, *, copy: bool = False) -> OrtValue:
        """Make a tensor that shares an array's memory, or that holds a copy of it.

        Args:
            array: A numpy array, or anything with `__array__`, a buffer or DLPack.
            copy: Whether to copy the elements. Any array can be copied.

        Returns:
            A value that you own. If it shares the array's memory, it keeps the array alive.

        Raises:
            InvalidTypeError: `array` is not an array, or ONNX lacks its element type.
            InvalidArgumentError: `copy` is false and the array cannot be shared, because it is
                strided, unaligned or byte-swapped, or holds strings or 4-bit or 2-bit numbers.

        Example:
            >>> array = np.zeros(2, np.float32)
            >>> value = OrtValue.from_numpy(array)
            >>> array[0] = 7
            >>> value.numpy()
            array([7., 0.], dtype=float32)
        """
        return cls._holding(undeclared.copied(array) if copy else undeclared.shared(array))

    @classmethod
    def from_strings(cls, strings: object) -> OrtValue:
        """Make a string tensor.

        Args:
            strings: A `str` or `bytes`, nested lists of them, or an array of them. It is copied.

        Returns:
            A value that you own.

        Raises:
            InvalidTypeError: An element is not a string, or the rows differ in length.
            InvalidArgumentError: A `str` is not valid Unicode.

        Example:
            >>> OrtValue.from_strings([["a", "b"]])
            <OrtValue string[1, 2]>
        """
        return cls._holding(StringTensor.of(strings))

    @classmethod
    def from_sparse(cls, matrix: object) -> OrtValue:
        """Make a sparse tensor.

        CSR stays CSR unless it has no rows or no columns, and any other format becomes COO. The
        indices are sorted, and the values at a repeated index are summed. A matrix with no entries
        gets one zero, since kernels refuse it otherwise.

        Args:
            matrix: A SciPy sparse matrix or array of any format, or a `SparseArray`. It is copied.

        Returns:
            A value that you own.

        Raises:
            InvalidTypeError: `matrix` is not sparse, or does not hold numbers.
            InvalidArgumentError: Its indices do not fit its shape or its values.

        Example:
            >>> parts = SparseArray(shape=(2, 2), data=np.float32([5]), coords=([0], [1]))
            >>> OrtValue.from_sparse(parts).numpy().tolist()
            [[0.0, 5.0], [0.0, 0.0]]
        """
        return cls._holding(SparseValue.of(matrix))

    @classmethod
    def from_dlpack(cls, producer: object, *, copy: bool = False) -> OrtValue:
        """Make a tensor that shares the memory of another library's tensor, or copies it.

        For a CUDA tensor, this waits for the work on that library's current stream.

        Args:
            producer: An object with `__dlpack__`, such as a PyTorch tensor on the CPU or on CUDA.
            copy: Whether to copy the elements.

        Returns:
            A value that you own. If it shares the memory, it keeps that memory alive.

        Raises:
            InvalidArgumentError: The producer cannot export its memory, or `copy` is false and
                that memory cannot be shared, as for `from_numpy`.

        Example:
            >>> OrtValue.from_dlpack(np.ones(3, np.int8))
            <OrtValue int8[3]>
        """
        if gpu := cuda_tensors.gpu_of(producer):
            tensor = cuda_tensors.to_tensor(producer, gpu, in_place=not copy)
            return cls._holding(device_memory.copy_to(tensor, gpu) if copy else tensor)
        return cls.from_numpy(arrays.from_dlpack(producer), copy=copy)

    @classmethod
    def empty(
        cls,
        shape: int | Sequence[int],
        dtype: DTypeLike | TensorElementType,
        device: DeviceLike = None,
    ) -> OrtValue:
        """Make a tensor whose contents are unspecified.

        Args:
            shape: The size of each dimension.
            dtype: The element type.
            device: Where to allocate it: a `Device`, or a name such as `"gpu"` or `"cuda:1"`. The
                default is host memory.

        Returns:
            A value that you own.

        Raises:
            InvalidArgumentError: A size is negative or too large, or ONNX lacks the element type.
            ProviderUnavailableError: There is no such device, or it has no memory of its own.

        Example:
            >>> OrtValue.empty((2, 3), np.float16)
            <OrtValue float16[2, 3]>
        """
        sizes = undeclared.checked_shape(shape)
        element_type = element_type_named(dtype)
        place = device_memory.place_named(device)
        return cls._holding(device_memory.allocate(sizes, element_type, place))

    @classmethod
    def sequence(cls, values: Iterable[OrtValue]) -> OrtValue:
        """Make a sequence of tensors of one element type, or of maps.

        Args:
            values: Values that you own. They are moved into the sequence, and are closed
                afterwards. Their contents are copied, so the sequence shares memory with no array.

        Returns:
            A value that you own.

        Raises:
            InvalidTypeError: The values differ in type, or are of a kind that a sequence cannot
                hold. After any error you still own them all.
            InvalidArgumentError: There are no values, or one is borrowed.

        Example:
            >>> rows = OrtValue.sequence([OrtValue.from_numpy(np.ones(n)) for n in (1, 2)])
            >>> len(rows), rows[1].shape
            (2, (2,))
        """
        values = list(values)
        sequence = SequenceValue.of([offered_by(value) for value in values])
        for value in values:
            value._give_up()
        return cls._holding(sequence)

    @classmethod
    def map(
        cls,
        mapping: Mapping[UserData, UserData],
        dtype: DTypeLike | TensorElementType | None = None,
    ) -> OrtValue:
        """Make a map.

        Args:
            mapping: The entries, whose keys are all `int` or all `str`. It is copied.
            dtype: The type of the values: string, int64, float32 or float64. By default, strings
                stay strings, integers become int64, and Python floats become float32.

        Returns:
            A value that you own.

        Raises:
            InvalidTypeError: A map cannot have such keys or values.
            InvalidArgumentError: The mapping is empty, or a value does not fit `dtype`.

        Example:
            >>> OrtValue.map({2: 0.5, 1: 0.25}).to_python()
            {1: 0.25, 2: 0.5}
        """
        return cls._holding(undeclared.to_map(mapping, dtype))

    @property
    def value_type(self) -> OnnxValueType:
        """The kind of value.

        `OPTIONAL` means an empty optional. One that is present has the kind of its contents.
        """
        return payload.value_type_of(self._use())

    @property
    def element_type(self) -> TensorElementType | None:
        """A tensor's element type; None for other kinds."""
        return payload.element_type_in(self._use())

    @property
    def shape(self) -> tuple[int, ...] | None:
        """A tensor's shape; None for other kinds."""
        return payload.shape_of(self._use())

    @property
    def device(self) -> Device:
        """Where the value's memory is."""
        return payload.device_of(self._use()) or device_memory.host()

    @property
    def cuda_address(self) -> int | None:
        """A CUDA tensor's address, which is valid until the value is closed. Others have None."""
        held = self._use()
        return held.address if device_memory.is_on_cuda(held) else None

    def copy_from(self, source: UserData) -> None:
        """Overwrite a numeric tensor, on any device, with another of the same type and shape.

        Args:
            source: An array, another library's tensor, or a value on any device.

        Raises:
            InvalidTypeError: This value is not a numeric tensor, or the element types differ.
            InvalidArgumentError: The shapes differ, or this value is read-only.

        Example:
            >>> value = OrtValue.empty(2, np.float32)
            >>> value.copy_from(np.float32([1, 2]))
            >>> value.numpy()
            array([1., 2.], dtype=float32)
        """
        node = NodeMetadata("", self.value_type, self.element_type)
        target = user_data.to_target(self, node)
        given = user_data.convert(source, node)
        if payload.shape_of(given) != target.shape:
            raise InvalidArgumentError(
                f"cannot copy {payload.summary(given)} into {payload.summary(target)}"
            )
        device_memory.copy_into(target, cast("payload.Tensor", given))

    def to(self, device: DeviceLike) -> OrtValue:
        """Copy a numeric tensor to a device, or to host memory.

        Args:
            device: A `Device`, or a name such as `"cpu"`, `"gpu"` or `"cuda:1"`.

        Returns:
            A value that you own. It is a copy even if this value is on that device already.

        Raises:
            InvalidTypeError: This value is not a dense numeric tensor.
            ProviderUnavailableError: There is no such device, or it has no memory of its own.

        Example:
            >>> OrtValue.from_numpy(np.float32([1, 2])).to("cpu").numpy()
            array([1., 2.], dtype=float32)
        """
        return self._holding(device_memory.copy_to(self._use(), device_memory.place_named(device)))

    def __len__(self) -> int:
        return payload.require(self._use(), SequenceValue).length()

    def __getitem__(self, index: int) -> OrtValue:
        """A copy of a sequence's element, which you own."""
        sequence = payload.require(self._use(), SequenceValue)
        position = range(sequence.length())[operator.index(index)]
        return self._holding(sequence.element(position))

    def __bool__(self) -> bool:
        return True  # Python would otherwise call `__len__`, which only a sequence supports


def offered_by(value: object) -> payload.Payload:
    """The payload of an `OrtValue` that is about to be moved to another owner."""
    if not isinstance(value, OrtValue):
        raise InvalidTypeError(
            f"expected an OrtValue, got a {type(value).__name__}; see OrtValue.from_numpy"
        )
    return value._offer()
