"""The lock that keeps two threads from being inside WebGPU at once, where that is unsafe.

Before the 0.5 plugin, or on a runtime before 1.31, all its sessions and copies record their
commands in one place. Two at once crash, or get each other's data.

It is taken last, inside `native_work`, and is held for native calls alone.
"""

from collections.abc import Iterable

from managed_ort._native import library
from managed_ort._native.handles import DeviceLock
from managed_ort.environment.devices import Device, short_name
from managed_ort.environment.os_threads import new_reentrant_lock

_WEBGPU = new_reentrant_lock()  # the collector may release a handle on the thread that holds it


def for_built_in(providers: Iterable[str]) -> DeviceLock | None:
    return _WEBGPU if "webgpu" in map(short_name, providers) else None


def for_devices(devices: Iterable[Device | None]) -> DeviceLock | None:
    webgpu = (each for each in devices if each and short_name(each.provider) == "webgpu")
    return None if all(map(_is_safe_for_threads, webgpu)) else _WEBGPU


def _is_safe_for_threads(webgpu: Device) -> bool:
    about = webgpu.provider_metadata
    return (
        "library_path" in about  # a plugin
        and library.release_of(about.get("version", "0")) >= (0, 5)
        and library.load().release >= (1, 31)
    )
