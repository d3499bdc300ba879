"""Tensors in a device's memory, and copies between memories.

A *place* says where a tensor's memory is. It is a `Device`, or None for host memory.
"""

import functools
import math
from typing import TypeGuard

import numpy as np

from managed_ort._native import api, cuda_runtime, tensors
from managed_ort._native.functions import PTR
from managed_ort._native.handles import Handle, Kind, holding
from managed_ort._native.memory import Shape
from managed_ort._untyped import Array
from managed_ort.environment import cuda_devices, device_lock, process
from managed_ort.environment.devices import (
    CUDA_PROVIDER,
    Device,
    DeviceType,
    best_device,
    short_name,
)
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.native_env import native_env
from managed_ort.errors import InvalidTypeError, ProviderUnavailableError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.kinds.dense import adopt_tensor
from managed_ort.values.kinds.payload import (
    NativeTensor,
    Payload,
    Tensor,
    device_of,
    element_type_in,
    handle_of,
    summary,
)

DeviceLike = Device | str | None

_WIDEST_CUDA_LOAD = 16  # bytes


class DeviceTensor(NativeTensor):
    """A tensor in a device's memory, which Python cannot read.

    With CUDA, `address` is that of the first element. With WebGPU, it names a buffer.
    `memory_info` is its OrtMemoryInfo, or None if a session has allocated it.
    """

    device: Device
    is_writable = True  # false if another library has shared it as read-only

    def __init__(self, handle: Handle, place: Device, memory_info: int | None = None) -> None:
        handle.guard_with(device_lock.for_devices([place]))
        code, shape, self.address = tensors.read(handle)
        super().__init__(handle, TensorElementType(code), shape)
        self.device = place
        self.memory_info = memory_info
        self.byte_count = self.element_type.bytes_for(math.prod(shape))

    def to_numpy(self) -> Array:
        raise InvalidTypeError(f"{summary(self)} is not host memory; copy it with .to('cpu')")


def is_on_cuda(value: object) -> TypeGuard[DeviceTensor]:
    return isinstance(value, DeviceTensor) and value.device.provider == CUDA_PROVIDER


def is_misaligned(value: object) -> bool:
    """Whether CUDA's kernels could fault on a tensor, such as on a slice of another library's."""
    return is_on_cuda(value) and value.address % _WIDEST_CUDA_LOAD != 0


def host() -> Device:
    """The `Device` that users are shown for host memory."""
    return native_env().registry.host


def place_named(wanted: DeviceLike) -> Device | None:
    """The place that a `Device`, `"cpu"`, `"gpu"`, `"npu"`, `"webgpu"` or `"cuda:1"` means."""
    if not isinstance(wanted, DeviceLike):
        raise InvalidTypeError(f"expected a Device or a device's name, got {wanted!r}")
    if wanted is None or (isinstance(wanted, str) and wanted.lower() in ("cpu", "cpu:0")):
        return None
    env = OrtEnv.instance()
    if wanted == native_env().registry.host:
        return None
    devices = [device for device in env.devices if memory_info(device)]
    devices += cuda_devices.undiscovered(devices)
    if isinstance(wanted, Device):
        found = wanted if wanted in devices else None
    elif wanted.upper() in DeviceType.__members__:
        found = best_device(devices, DeviceType(wanted))
    else:
        name, _, index = wanted.partition(":")
        named = [device for device in devices if short_name(device.provider) == short_name(name)]
        found = next((device for device in named if str(device.index) == (index or "0")), None)
    if found is None:
        there = ", ".join(["cpu", *map(str, devices)])
        raise ProviderUnavailableError(f"no memory on device {wanted!s}. There is: {there}")
    return found


def memory_info(device: Device) -> int:
    """The OrtMemoryInfo of a device's own memory, or 0 if it has none."""
    if cuda_devices.is_undiscovered(device):
        return cuda_runtime.memory_info(device.index)
    with process.native_work():
        return api.EpDevice_MemoryInfo(native_env().registry.address_of(device), 0) or 0


def allocate(
    shape: Shape, element_type: TensorElementType, place: Device | None, kind: Kind = api.VALUE
) -> Tensor:
    """A new tensor with unspecified contents. In host memory, its handle is of this `kind`."""
    if place is None:
        return adopt_tensor(tensors.allocate(shape, element_type, kind))
    if element_type is TensorElementType.STRING:
        raise InvalidTypeError("strings live in host memory only")
    process.use_accelerator()
    with process.native_work():
        if cuda_devices.is_undiscovered(place):  # the runtime has no shared allocator for it
            return _allocate_with_cuda(shape, element_type, place)
        info = memory_info(place)
        allocator = api.GetSharedAllocator(native_env().address, info)
        if not allocator:
            raise ProviderUnavailableError(f"{place} has no allocator")
        with holding(device_lock.for_devices([place])):
            handle = tensors.allocate(shape, element_type, api.DEVICE_VALUE, allocator)
            return DeviceTensor(handle, place, info)


def _allocate_with_cuda(shape: Shape, element_type: TensorElementType, gpu: Device) -> DeviceTensor:
    address = PTR()
    owner = cuda_devices.on_drop_using(gpu, functools.partial(cuda_runtime.free, address))
    with cuda_devices.using(gpu):
        cuda_runtime.allocate(address, element_type.bytes_for(math.prod(shape)))
    return at_address(address.value or 0, shape, element_type, gpu, owner)


def at_address(
    address: int, shape: Shape, element_type: TensorElementType, gpu: Device, owner: object
) -> DeviceTensor:
    """A tensor over contiguous CUDA memory. It keeps the memory's `owner` alive."""
    info = memory_info(gpu)
    handle = tensors.wrap_on_device(address, shape, element_type, info, owner)
    return DeviceTensor(handle, gpu, info)


def copy_to(source: Payload, place: Device | None, kind: Kind = api.VALUE) -> Tensor:
    """A new tensor with a numeric tensor's contents. `kind` is as for `allocate`."""
    element_type = element_type_in(source)
    if not (isinstance(source, np.ndarray | NativeTensor) and element_type and element_type.bits):
        raise InvalidTypeError(f"only numeric tensors can be copied, not {summary(source)}")
    target = allocate(source.shape, element_type, place, kind)
    copy_into(target, source)
    return target


def copy_into(target: Tensor, source: Tensor) -> None:
    """Copy between tensors of one type and shape."""
    origin = device_of(source)
    destination = device_of(target)
    if isinstance(target, np.ndarray) and isinstance(source, np.ndarray):
        target[...] = source
    elif origin and destination and origin.provider != destination.provider:
        # The runtime cannot copy between two providers, so the data goes through host memory.
        copy_into(target, copy_to(source, None))
    elif 0 not in source.shape:
        if origin or destination:
            process.use_accelerator()
        with process.native_work(), holding(device_lock.for_devices([origin, destination])):
            sources = [handle_of(source)]
            targets = [handle_of(target)]
            api.CopyTensors(native_env().address, sources, targets, None, 1)
