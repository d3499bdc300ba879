"""The official module's `OrtValue`, built on a managed one."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Sequence

import numpy as np

import managed_ort
from managed_ort import TensorElementType
from managed_ort._untyped import Array, DType, UserData
from managed_ort.compat import lacking
from managed_ort.compat.failures import as_runtime_error

# The official module numbers element types as ONNX files do. The C API uses the same numbers,
# except for these three types.
_RENUMBERED = {
    24: TensorElementType.FLOAT8E8M0,
    25: TensorElementType.UINT2,
    26: TensorElementType.INT2,
}
_DLPACK_CUDA = 2


class _CapsuleProducer:
    """Gives a bare DLPack capsule the `__dlpack__` method that a consumer calls."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_request: object) -> object:
        return self._capsule


class _CudaAddress:
    """Offers CUDA memory through DLPack. numpy lays the capsule out, and never reads the memory."""

    def __init__(self, address: int, shape: Sequence[int], dtype: DType, device_id: int) -> None:
        # The element type travels inside a managed value, since numpy cannot export bfloat16.
        self._value = managed_ort.OrtValue.from_numpy(_array_at(address, shape, dtype))
        self._device_id = device_id

    def __dlpack__(self, **request: object) -> object:
        request.pop("stream", None)
        return self._value.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._device_id


class OrtValue:
    """A tensor, or any output of `run_with_ort_values` or of a binding."""

    managed: managed_ort.OrtValue
    """The managed value behind this one."""

    as_sparse_tensor = lacking.Member()
    ort_value_from_sparse_tensor = lacking.Member()

    def __init__(self, ortvalue: managed_ort.OrtValue, declared_type: str = "") -> None:
        """Wrap a managed value.

        A sequence or a map cannot tell its own type, so `declared_type` gives the type of the
        output that it came from.
        """
        if not isinstance(ortvalue, managed_ort.OrtValue):
            raise ValueError("make an OrtValue with a class method, such as ortvalue_from_numpy")
        self.managed = ortvalue
        self._declared_type = declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: Array,
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """A tensor that shares a contiguous array's memory. Other layouts and devices copy it."""
        with as_runtime_error:
            try:
                value = managed_ort.OrtValue.from_numpy(numpy_obj)
            except managed_ort.InvalidArgumentError:
                value = managed_ort.OrtValue.from_numpy(numpy_obj, copy=True)
            device = device_named(device_type, device_id)
            return cls(value.to(device) if device else value)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """Read an array's bits as another type of the same width, such as uint16 as bfloat16."""
        with as_runtime_error:
            kind = _element_type_numbered(onnx_element_type)
            if kind.bits != data.itemsize * 8:
                raise RuntimeError(f"{data.dtype} elements cannot be read as {kind}")
            return cls.ortvalue_from_numpy(data.view(kind.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: UserData,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: None = None,
    ) -> OrtValue:
        """A tensor with unspecified contents, of a numpy type or of an ONNX type's number."""
        if memory_info is not None:
            raise NotImplementedError(lacking.message("the argument memory_info"))
        with as_runtime_error:
            kind = (
                _element_type_numbered(element_type)
                if isinstance(element_type, int)
                else element_type
            )
            return cls(
                managed_ort.OrtValue.empty(shape, kind, device_named(device_type, device_id))
            )

    @classmethod
    def from_dlpack(cls, data: object, /) -> OrtValue:
        """Share the host memory of a DLPack capsule, or of any object with `__dlpack__`."""
        with as_runtime_error:
            if hasattr(data, "__dlpack__"):
                return cls(managed_ort.OrtValue.from_dlpack(data))
            return cls(_from_capsule(data))

    def numpy(self) -> Array:
        """A view of a tensor on the host, or a copy of one on a device."""
        try:
            return self.managed.numpy()
        except managed_ort.InvalidTypeError:
            self._type_and_shape()  # This raises unless the value is a tensor.
            with as_runtime_error:
                return self.managed.to("cpu").numpy()

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite a tensor. `data` must have the same element type and count."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"data: expected an array or an OrtValue, got a {type(data).__name__}")
        if self.device_name() != "cpu":
            with as_runtime_error:
                if isinstance(data, OrtValue):
                    self.managed.copy_from(data.managed)
                else:
                    self.managed.copy_from(data.reshape(self.shape()))
            return
        target = self._host_memory("update_inplace")
        source = data.numpy() if isinstance(data, OrtValue) else data
        try:
            np.copyto(target, source.reshape(target.shape), casting="equiv")
        except (TypeError, ValueError) as error:
            raise RuntimeError(f"cannot update {self.managed!r}: {error}") from None

    def data_ptr(self) -> int:
        """The address of the first element, in host or CUDA memory."""
        if self.managed.cuda_address is not None:
            return self.managed.cuda_address
        address: int = self._host_memory("data_ptr").__array_interface__["data"][0]
        return address

    def device_name(self) -> str:
        """`"cpu"`, or the short name of the provider whose memory it is in, such as `"cuda"`."""
        return self.managed.device.provider.lower().removesuffix("executionprovider")

    def shape(self) -> list[int]:
        """A tensor's shape."""
        _, shape = self._type_and_shape()
        return list(shape)

    def data_type(self) -> str:
        """The type as ONNX spells it, such as `tensor(float)`."""
        element_type = self.managed.element_type
        if element_type is not None:
            return f"tensor({element_type.name.lower()})"
        if self._declared_type.startswith("optional("):
            return self._declared_type.removeprefix("optional(").removesuffix(")")
        return self._declared_type

    def element_type(self) -> int:
        """The number that ONNX files give to a tensor's element type."""
        element_type, _ = self._type_and_shape()
        for number, renumbered in _RENUMBERED.items():
            if renumbered is element_type:
                return number
        return int(element_type)

    def tensor_size_in_bytes(self) -> int:
        """How many bytes a numeric tensor's elements take in all."""
        element_type, shape = self._type_and_shape()
        return element_type.bytes_for(math.prod(shape))

    def has_value(self) -> bool:
        """False for an empty optional."""
        return self.managed.value_type is not managed_ort.OnnxValueType.OPTIONAL

    def is_tensor(self) -> bool:
        """Whether it is a dense tensor."""
        return self.managed.value_type is managed_ort.OnnxValueType.TENSOR

    def is_sparse_tensor(self) -> bool:
        """Whether it is a sparse tensor."""
        return self.managed.value_type is managed_ort.OnnxValueType.SPARSE_TENSOR

    def is_tensor_sequence(self) -> bool:
        """Whether it is a sequence of tensors."""
        return self.data_type().startswith("seq(tensor")

    def __array__(self, dtype: UserData = None, copy: bool | None = None) -> Array:
        return self.managed.__array__(dtype, copy)

    def __dlpack__(self, **request: UserData) -> UserData:
        return self.managed.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.managed.__dlpack_device__()

    def _get_c_value(self) -> OrtValue:
        """The official class wraps a C++ object. PyTorch asks for it, to call its `__dlpack__`."""
        return self

    def _type_and_shape(self) -> tuple[TensorElementType, tuple[int, ...]]:
        element_type = self.managed.element_type
        shape = self.managed.shape
        if element_type is None or shape is None:
            raise RuntimeError(f"{self.managed!r} is not a tensor")
        return element_type, shape

    def _host_memory(self, method: str) -> Array:
        """A view of the tensor. Strings, packed types and device memory have none."""
        element_type, _ = self._type_and_shape()
        if element_type.bits < 8 or self.device_name() != "cpu":
            raise NotImplementedError(lacking.message(f"{method} for {self.managed!r}"))
        return self.managed.numpy()


def device_named(device_type: str, device_id: int) -> str | None:
    """The name that managed_ort has for a device, or None for the host."""
    name = device_type.lower()
    if name == "cpu":
        return None
    if name in ("gpu", "npu") and device_id == 0:
        return name
    return f"{name}:{device_id}"


def at_address(
    device_type: str, device_id: int, element_type: UserData, shape: Sequence[int], address: int
) -> OrtValue:
    """A tensor over host or CUDA memory. As in the official module, nothing checks the address."""
    is_cuda = device_type.lower() in ("cuda", "gpu")
    if device_named(device_type, 0) and not is_cuda:
        wanted = f"binding {device_type} memory by its address (bind an OrtValue)"
        raise NotImplementedError(lacking.message(wanted))
    with as_runtime_error:
        if isinstance(element_type, int):
            dtype = _element_type_numbered(element_type).dtype
        else:
            dtype = np.dtype(element_type)
        device = f"cuda:{device_id}" if is_cuda else None
        if 0 in shape:  # An empty tensor may have no memory, and so the address 0.
            return OrtValue(managed_ort.OrtValue.empty(shape, dtype, device))
        if dtype.hasobject or not address:
            raise RuntimeError(f"cannot bind {dtype} elements at address {address}")
        if device is None:
            return OrtValue(managed_ort.OrtValue.from_numpy(_array_at(address, shape, dtype)))
        # Without that GPU, the memory would be taken for the host's.
        _require_memory_on(device)
        producer = _CudaAddress(address, shape, dtype, device_id)
        return OrtValue(managed_ort.OrtValue.from_dlpack(producer))


@functools.cache
def _require_memory_on(device: str) -> None:
    managed_ort.OrtValue.empty(0, np.uint8, device).close()


def _from_capsule(capsule: object) -> managed_ort.OrtValue:
    is_unversioned = '"dltensor"' in repr(capsule)  # Python has no other way to read its name.
    value = managed_ort.OrtValue.from_dlpack(_CapsuleProducer(capsule))
    if not is_unversioned:
        return value
    # Before DLPack 1.0, a capsule could not say whether it may be written to. numpy assumes that
    # it may not, but programs bind such capsules as outputs.
    array = value.numpy()
    writable = _array_at(array.ctypes.data, array.shape, array.dtype, owner=array)
    return managed_ort.OrtValue.from_numpy(writable)


def _array_at(address: int, shape: Sequence[int], dtype: DType, owner: object = None) -> Array:
    """A writable array over the memory at an address. It keeps `owner` alive."""
    # The array interface has no name for bfloat16, so the elements are described as raw bytes.
    layout = {"data": (address, False), "shape": tuple(shape), "typestr": f"|V{dtype.itemsize}"}
    return np.asarray(types.SimpleNamespace(__array_interface__=layout, owner=owner)).view(dtype)


def _element_type_numbered(number: int) -> TensorElementType:
    return _RENUMBERED.get(number) or TensorElementType(number)
