"""Device records: a piece of hardware, as one provider sees it."""

from collections.abc import Iterable, Mapping

import attrs

from managed_ort._native import api
from managed_ort._native.pointers import read_key_values, read_pointers
from managed_ort.environment.fields import NO_ENTRIES, Choice, option
from managed_ort.errors import printable
from managed_ort.metadata.frozen_map import FrozenMap

PROVIDER_SUFFIX = "ExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
_SOFTWARE_IDS = {(0x1414, 0x8C), (0x1AE0, 0xC0DE)}  # Windows' basic renderer, SwiftShader
_SOFTWARE_NAMES = ("swiftshader", "llvmpipe", "lavapipe", "basic render")
# These drive anyone's hardware. The vendor alone cannot tell: CUDA's also reads "Microsoft".
_PORTABLE_PROVIDERS = ("webgpu", "dml")


class DeviceType(Choice):
    """The kind of hardware."""

    CPU = 0
    GPU = 1
    NPU = 2


@attrs.frozen(kw_only=True)
class Device:
    """A piece of hardware, and a provider that can run models on it."""

    provider: str
    """The provider's full name."""
    type: DeviceType
    """CPU, GPU or NPU."""
    index: int = 0
    """Which of this provider's devices it is."""
    vendor: str = ""
    """Who made the hardware."""
    vendor_id: int = 0
    """The hardware's PCI vendor id."""
    device_id: int = 0
    """The hardware's PCI device id."""
    metadata: Mapping[str, str] = option(FrozenMap, NO_ENTRIES)
    """What the system says about the hardware, such as `Discrete` or `Description`."""
    provider_vendor: str = ""
    """Who made the provider."""
    provider_metadata: Mapping[str, str] = option(FrozenMap, NO_ENTRIES, lambda _: None)
    """What the provider says about itself, such as `version`."""

    def __str__(self) -> str:
        return printable(f"{self.provider}:{self.index} ({self.vendor or 'unknown'} {self.type})")


def short_name(provider: str) -> str:
    """What every spelling of a provider's name has in common."""
    return provider.lower().removesuffix(PROVIDER_SUFFIX.lower())


def best_device(devices: Iterable[Device], kind: DeviceType) -> Device | None:
    """The best real hardware of a kind: discrete first, then driven by its own maker's provider."""
    return min(
        (device for device in devices if device.type is kind and not _is_software(device)),
        key=lambda device: (
            device.metadata.get("Discrete") != "1",
            short_name(device.provider) in _PORTABLE_PROVIDERS,
            device.provider_vendor.lower().split()[:1] != device.vendor.lower().split()[:1],
        ),
        default=None,
    )


def _is_software(device: Device) -> bool:
    description = device.metadata.get("Description", "").lower()
    return (
        (device.vendor_id, device.device_id) in _SOFTWARE_IDS
        or device.metadata.get("is_virtual") == "1"
        or any(name in description for name in _SOFTWARE_NAMES)
    )


def read_devices(env: int) -> dict[Device, int]:
    """Each device that the environment knows, with its OrtEpDevice."""
    devices: dict[Device, int] = {}
    for pointer in read_pointers(*api.GetEpDevices(env)):
        hardware, provider = api.EpDevice_Device(pointer), api.EpDevice_EpName(pointer)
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
