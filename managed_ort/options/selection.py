"""Choosing devices by kind."""

from collections.abc import Callable, Sequence

from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.environment.devices import CPU_PROVIDER, Device, DeviceType, best_device
from managed_ort.errors import unknown_name


class DevicePolicy(fields.Choice):
    """The runtime's own ways to choose devices. Each may end on the CPU."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


Wish = Device | DeviceType | str
Selector = Callable[[Sequence[Device]], Device | Sequence[Device] | None]
DeviceRequest = Wish | Sequence[Wish] | DevicePolicy | Selector


def select_devices(devices: Sequence[Device], wanted: Wish | Sequence[Wish]) -> list[Device]:
    """Choose from `devices` for each wanted kind or exact device, in priority order.

    Of a kind, a discrete device wins, then one whose provider comes from the hardware's own
    vendor; a software adapter is never chosen. The CPU devices of the chosen providers follow.
    The default CPU provider comes last, if it was wanted. A wish that cannot be met is left out.
    """
    chosen: list[Device | None] = []
    companions: list[Device] = []
    cpus = [device for device in devices if device.type is DeviceType.CPU]
    default = next((device for device in cpus if device.provider == CPU_PROVIDER), None)
    for wish in fields.checked("wanted", to_wishes, wanted):
        if wish in (DeviceType.CPU, default):
            return list(dict.fromkeys(filter(None, [*chosen, *companions, default])))
        if isinstance(wish, Device):
            chosen.append(wish if wish in devices else None)
        elif best := best_device(devices, wish):
            chosen.append(best)
            companions += [device for device in cpus if device.provider == best.provider]
    return list(dict.fromkeys(filter(None, [*chosen, *companions])))


def to_request(value: UserData) -> DeviceRequest:
    if callable(value) or isinstance(value, DevicePolicy):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str) and value.upper() not in DeviceType.__members__:
        if value.upper() in DevicePolicy.__members__:
            return DevicePolicy(value)
        raise ValueError(unknown_name("device", value, map(str, [*DeviceType, *DevicePolicy])))
    if wishes := to_wishes(value):
        return wishes
    raise ValueError("the list is empty")


def _wish(value: object) -> Device | DeviceType:
    if isinstance(value, Device | DeviceType):
        return value
    return DeviceType(fields.text(value))


to_wishes = fields.tuple_of(_wish)
