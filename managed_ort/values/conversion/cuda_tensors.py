"""Sharing CUDA memory with other libraries, through DLPack.

numpy does the work here too. While it handles a tensor, the capsule is labelled as host memory.
Such an array must never be read, not even by a `repr` in a traceback, so none leaves its function.
"""

import functools
from typing import TypeGuard, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from managed_ort._native import cuda_runtime, memory
from managed_ort._native.dlpack import CUDA, HOST, set_device
from managed_ort._untyped import Array, Reflected, UserData
from managed_ort.environment import cuda_devices, process
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, ProviderUnavailableError
from managed_ort.metadata.element_types import TensorElementType, element_type_of, is_viewable
from managed_ort.values.conversion import dlpack
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.device_memory import DeviceTensor, is_on_cuda
from managed_ort.values.kinds.payload import Tensor, summary


def gpu_of(data: UserData) -> Device | None:
    """The GPU of another library's CUDA tensor. None for other data, or if CUDA cannot be used."""
    if type(data) is np.ndarray or not hasattr(data, "__dlpack_device__"):
        return None
    if getattr(data, "is_cpu", False):  # PyTorch answers this far sooner
        return None
    try:
        kind, index = data.__dlpack_device__()
        return _gpu_numbered(index) if kind == CUDA else None
    except (BufferError, ProviderUnavailableError, RuntimeError, TypeError, ValueError):
        return None  # reading it as a host array will say what is wrong


@functools.cache
def _gpu_numbered(index: int) -> Device | None:
    return device_memory.place_named(f"cuda:{index}")


def to_tensor(producer: object, gpu: Device, *, in_place: bool) -> Tensor:
    """A producer's tensor, once the work on the producer's current stream has finished.

    One with gaps or another layout is copied to host memory, unless it must be used `in_place`.
    """
    with process.native_work(), cuda_devices.using(gpu):
        try:
            # DLPack has the producer make the stream that we name wait for its own.
            view = dlpack.to_array(producer, cuda_stream=cuda_runtime.DEFAULT_STREAM)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            kind = type(producer).__name__
            raise InvalidArgumentError(f"cannot use this {kind}'s CUDA memory: {error}") from error
        cuda_runtime.wait_for_default_stream()

    owner: Reflected = view
    while isinstance(owner, np.ndarray):
        owner = owner.base
    address = memory.address_of(view)
    if view.flags.c_contiguous:
        element_type = element_type_of(view.dtype)
        tensor = device_memory.at_address(address, view.shape, element_type, gpu, owner)
        tensor.is_writable = view.flags.writeable
        return tensor
    if in_place:
        raise InvalidArgumentError(
            "the CUDA tensor cannot be used in place: it is not C-contiguous"
        )

    start, end = byte_bounds(view)
    span = device_memory.at_address(start, (end - start,), TensorElementType.UINT8, gpu, owner)
    copy: Reflected = device_memory.copy_to(span, None)
    array: Array = np.ndarray(view.shape, view.dtype, copy, address - start, view.strides)
    return array.copy()


def can_export(payload: object) -> TypeGuard[DeviceTensor]:
    return is_on_cuda(payload) and is_viewable(payload.element_type)


def to_capsule(tensor: DeviceTensor, request: dict[str, Reflected]) -> object:
    """Export a tensor. Its contents are complete, so the consumer's `stream` need not wait."""
    device = (CUDA, tensor.device.index)
    wanted = tuple(request.get("dl_device") or device)
    version = {"max_version": request.get("max_version")}
    if wanted == HOST and request.get("copy") is not False:
        on_host: Reflected = device_memory.copy_to(tensor, None)
        return dlpack.to_capsule(on_host, version)
    if wanted != device:
        raise BufferError(f"{summary(tensor)} cannot be shared with the DLPack device {wanted}")
    if request.get("copy"):
        tensor = cast("DeviceTensor", device_memory.copy_to(tensor, tensor.device))

    # The consumer may let go while its kernels still read the memory, which an arena would hand out
    # again at once. So the tensor is kept until the GPU is idle.
    keeper = cuda_devices.on_drop_using(tensor.device, functools.partial(_wait_with, tensor))
    view = memory.view(tensor.address, tensor.shape, tensor.element_type.dtype, keeper)
    view.flags.writeable = tensor.is_writable
    capsule = dlpack.to_capsule(view, version)
    set_device(capsule, device)
    return capsule


def _wait_with(_: DeviceTensor) -> None:
    cuda_runtime.wait_for_device()
