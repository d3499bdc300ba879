"""Choosing devices by their kind."""

from collections.abc import Callable, Sequence

from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.environment.devices import CPU_PROVIDER, Device, DeviceType, best_device
from managed_ort.errors import unknown_name


class DevicePolicy(fields.Choice):
    """The runtime's own ways to choose devices. Any of them may choose the CPU."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


Wish = Device | DeviceType | str  # one exact device, or the best of a kind
Selector = Callable[[Sequence[Device]], Device | Sequence[Device] | None]
DeviceRequest = Wish | Sequence[Wish] | DevicePolicy | Selector  # what `device=` takes


def select_devices(
    devices: Sequence[Device],
    wanted: Device | DeviceType | str | Sequence[Device | DeviceType | str],
) -> list[Device]:
    """Choose devices in the way that `SessionOptions(device=...)` does.

    Among the devices of one kind, a discrete one wins, and then one whose provider comes from the
    hardware's own vendor. A GPU that is emulated in software is never chosen for a kind.

    Args:
        devices: The devices to choose from, such as `OrtEnv.instance().devices`.
        wanted: A kind such as `"gpu"`, an exact device, or a list of those in priority order. An
            item that no device matches is left out, and so is any item after the CPU.

    Returns:
        A new list, in priority order. The chosen devices come first, then the CPU devices of their
        providers, and last the default CPU provider if it was wanted.

    Raises:
        InvalidArgumentError: An item of `wanted` is neither a device nor the name of a kind.

    Example:
        >>> chosen = select_devices(OrtEnv.instance().devices, ["gpu", "cpu"])
        >>> chosen[-1].provider
        'CPUExecutionProvider'
    """
    cpus = [device for device in devices if device.type is DeviceType.CPU]
    default_cpu = [device for device in cpus if device.provider == CPU_PROVIDER][:1]
    chosen: list[Device] = []
    fallbacks: list[Device] = []
    for wish in fields.checked("wanted", to_wishes, wanted):
        if wish is DeviceType.CPU or wish in default_cpu:
            fallbacks += default_cpu
            break  # the CPU takes every node that is left
        if isinstance(wish, Device):
            if wish in devices:
                chosen.append(wish)
        elif best := best_device(devices, wish):
            chosen.append(best)
            fallbacks += [device for device in cpus if device.provider == best.provider]
    return list(dict.fromkeys(chosen + fallbacks))


def to_request(value: UserData) -> DeviceRequest:
    """The check for `SessionOptions.device`."""
    if callable(value) or isinstance(value, DevicePolicy):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str) and value.upper() not in DeviceType.__members__:
        if value.upper() in DevicePolicy.__members__:
            return DevicePolicy(value)
        raise ValueError(unknown_name("device", value, map(str, [*DeviceType, *DevicePolicy])))
    if wishes := to_wishes(value):
        return wishes
    raise ValueError("the list is empty")


def _to_wish(value: object) -> Device | DeviceType:
    if isinstance(value, Device | DeviceType):
        return value
    return DeviceType(fields.text(value))


to_wishes = fields.tuple_of(_to_wish)
