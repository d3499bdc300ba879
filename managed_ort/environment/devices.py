"""Device records: a piece of hardware, as one provider sees it."""

from collections.abc import Iterable, Mapping

import attrs

from managed_ort._native import api
from managed_ort._native.pointers import read_key_values, read_pointers
from managed_ort.environment.fields import NO_ENTRIES, Choice
from managed_ort.errors import printable
from managed_ort.metadata.frozen_map import FrozenMap

PROVIDER_SUFFIX = "ExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
# GPUs that are emulated on the CPU: the vendor and device ids of Windows' basic renderer and of
# SwiftShader, and words in the descriptions of such devices.
_SOFTWARE_IDS = {(0x1414, 0x8C), (0x1AE0, 0xC0DE)}
_SOFTWARE_NAMES = ("swiftshader", "llvmpipe", "lavapipe", "basic render")
# Providers that work on any vendor's hardware, and so rank below the vendor's own. We list them by
# name because `provider_vendor` says "Microsoft" for these and for CUDA alike.
_PORTABLE_PROVIDERS = ("webgpu", "dml")


class DeviceType(Choice):
    """The kind of hardware."""

    CPU = 0
    GPU = 1
    NPU = 2


def _frozen(entries: Mapping[str, str]) -> Mapping[str, str]:
    return FrozenMap(entries)


@attrs.frozen(kw_only=True)
class Device:
    """A piece of hardware, together with a provider that can run models on it.

    Get them from `OrtEnv.devices`. One GPU appears once for each provider that can use it.

    Attributes:
        provider: The provider's full name.
        type: CPU, GPU or NPU.
        index: Its position among this provider's devices, from 0.
        vendor: Who made the hardware.
        vendor_id: The hardware's PCI vendor id.
        device_id: The hardware's PCI device id.
        metadata: What the system says about the hardware, such as `Discrete` or `Description`.
        provider_vendor: Who made the provider.
        provider_metadata: What the provider says about itself, such as `version`.

    Example:
        >>> cpu = OrtEnv.instance().devices[0]
        >>> cpu.provider, cpu.type
        ('CPUExecutionProvider', DeviceType.CPU)
    """

    provider: str
    type: DeviceType
    index: int = 0
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: Mapping[str, str] = attrs.field(default=NO_ENTRIES, converter=_frozen)
    provider_vendor: str = ""
    provider_metadata: Mapping[str, str] = attrs.field(
        default=NO_ENTRIES, converter=_frozen, eq=False
    )

    def __str__(self) -> str:
        return printable(f"{self.provider}:{self.index} ({self.vendor or 'unknown'} {self.type})")


def short_name(provider: str) -> str:
    """A provider's name in the form that we compare: `"cuda"` for `"CUDAExecutionProvider"`."""
    return provider.lower().removesuffix(PROVIDER_SUFFIX.lower())


def best_device(devices: Iterable[Device], kind: DeviceType) -> Device | None:
    """The best device of a kind, or None if there is no real hardware of that kind."""
    real = [device for device in devices if device.type is kind and not _is_software(device)]
    return min(real, key=_drawbacks, default=None)


def _drawbacks(device: Device) -> tuple[bool, bool, bool]:
    """What speaks against a device, with the weightiest first."""
    is_integrated = device.metadata.get("Discrete") != "1"
    has_portable_provider = short_name(device.provider) in _PORTABLE_PROVIDERS
    has_foreign_provider = _first_word(device.provider_vendor) != _first_word(device.vendor)
    return is_integrated, has_portable_provider, has_foreign_provider


def _first_word(vendor: str) -> str:
    """`"intel"` for both `"Intel"` and `"Intel Corporation"`."""
    return vendor.lower().strip().partition(" ")[0]


def _is_software(device: Device) -> bool:
    description = device.metadata.get("Description", "").lower()
    return (
        (device.vendor_id, device.device_id) in _SOFTWARE_IDS
        or device.metadata.get("is_virtual") == "1"
        or any(name in description for name in _SOFTWARE_NAMES)
    )


def read_devices(env: int) -> dict[Device, int]:
    """Each device that an OrtEnv knows, with the address of its OrtEpDevice."""
    devices: dict[Device, int] = {}
    for pointer in read_pointers(*api.GetEpDevices(env)):
        hardware = api.EpDevice_Device(pointer)
        provider = api.EpDevice_EpName(pointer)
        device = Device(
            provider=provider,
            type=DeviceType(api.HardwareDevice_Type(hardware)),
            index=sum(earlier.provider == provider for earlier in devices),
            vendor=api.HardwareDevice_Vendor(hardware),
            vendor_id=api.HardwareDevice_VendorId(hardware),
            device_id=api.HardwareDevice_DeviceId(hardware),
            metadata=FrozenMap(read_key_values(api.HardwareDevice_Metadata(hardware))),
            provider_vendor=api.EpDevice_EpVendor(pointer),
            provider_metadata=FrozenMap(read_key_values(api.EpDevice_EpMetadata(pointer))),
        )
        devices[device] = pointer
    return devices
