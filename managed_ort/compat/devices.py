"""The official module's devices, and the plugin libraries that add more of them."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

import managed_ort
from managed_ort import OnnxRuntimeError, OrtEnv
from managed_ort.compat import failures, lacking
from managed_ort.compat.settings import OfficialEnum, as_text

# The official module's number for each name of a device: 0 is a CPU, 1 a GPU and 3 an NPU.
_DEVICE_TYPES = {"cpu": 0, "gpu": 1, "cuda": 1, "dml": 1, "webgpu": 1, "npu": 3, "cann": 3}
# The PCI vendor ids that some of those names imply.
_VENDOR_IDS = {"cuda": 0x10DE, "dml": 0x1414, "cann": 0x19E5}
_DEFAULT_MEMORY = 0

# The path of each library that a program has registered, by the name that it gave.
_registered_libraries: dict[str, str] = {}


@attrs.frozen
class OrtDevice:
    """Names a place in memory, whether or not this machine has it. Get one from `make`."""

    _type: int
    _id: int
    _vendor_id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        """The device with a name such as `"cpu"` or `"cuda"`."""
        if ort_device_name not in _DEVICE_TYPES:
            raise Exception(f"Unsupported device type: {ort_device_name}")  # The official class.
        if vendor_id < 0 or ort_device_name == "dml":  # DirectML always counts as Microsoft's.
            vendor_id = _VENDOR_IDS.get(ort_device_name, 0)
        return OrtDevice(_DEVICE_TYPES[ort_device_name], device_id, int(vendor_id))

    def device_id(self) -> int:
        """Which of the devices of its type it is."""
        return self._id

    def device_type(self) -> int:
        """0 for a CPU, 1 for a GPU and 3 for an NPU."""
        return self._type

    def device_vendor_id(self) -> int:
        """The PCI vendor id, or 0."""
        return self._vendor_id

    def device_mem_type(self) -> int:
        """Always 0, which is the device's default memory."""
        return _DEFAULT_MEMORY


class OrtHardwareDeviceType(OfficialEnum):
    """The kind of hardware."""

    CPU = 0
    GPU = 1
    NPU = 2


class OrtHardwareDevice:
    """A piece of hardware."""

    def __init__(self, device: managed_ort.Device) -> None:
        self.type = OrtHardwareDeviceType[device.type.name]
        self.vendor = device.vendor
        self.vendor_id = device.vendor_id
        self.device_id = device.device_id
        self.metadata = dict(device.metadata)


class OrtEpDevice:
    """A piece of hardware, and a provider that can run models on it."""

    create_sync_stream = lacking.Member()
    ep_options = lacking.Member()
    memory_info = lacking.Member()

    def __init__(self, device: managed_ort.Device) -> None:
        self.managed = device

    @property
    def device(self) -> OrtHardwareDevice:
        """The hardware."""
        return OrtHardwareDevice(self.managed)

    @property
    def ep_name(self) -> str:
        """The provider's full name."""
        return self.managed.provider

    @property
    def ep_vendor(self) -> str:
        """Who made the provider."""
        return self.managed.provider_vendor

    @property
    def ep_metadata(self) -> dict[str, str]:
        """What the provider says about itself."""
        return dict(self.managed.provider_metadata)


def get_ep_devices() -> list[OrtEpDevice]:
    """The devices that providers offer. Installed plugins count without being registered."""
    return [OrtEpDevice(device) for device in OrtEnv.instance().devices]


def register_execution_provider_library(name: str, path: str, /) -> None:
    """Load a plugin provider's library, which adds its devices to `get_ep_devices`."""
    try:
        OrtEnv.instance().register_provider_library(as_text(path), as_text(name))
    except OnnxRuntimeError as error:
        raise failures.official_error(error) from error
    _registered_libraries[name] = as_text(path)


def unregister_execution_provider_library(name: str, /) -> None:
    """Unload a plugin. It is refused while a session of that plugin is alive."""
    try:
        # An installed plugin may have been registered earlier under another name, so use its path.
        OrtEnv.instance().unregister_provider_library(_registered_libraries.get(name, name))
    except OnnxRuntimeError as error:
        # The official class is `Fail`, even for a name that was never registered.
        raise failures.official_error(OnnxRuntimeError(str(error))) from error
    _registered_libraries.pop(name, None)


def options_that_select(devices: Sequence[managed_ort.Device]) -> dict[str, str]:
    """The provider options that select these devices when their provider is given by name."""
    offered = [each for each in OrtEnv.instance().devices if each.provider == devices[0].provider]
    if set(devices) == set(offered):
        return {}
    if len(devices) == 1 and all(each.type is devices[0].type for each in offered):
        return {"device_id": str(devices[0].index)}
    feature = "provider options together with a choice among several kinds of device"
    raise NotImplementedError(lacking.message(feature))
