"""The lock that keeps two threads from being inside WebGPU at once, where that is unsafe.

With a WebGPU plugin before 0.5, or a runtime before 1.31, all WebGPU sessions and copies record
their commands in one shared buffer. Two of them at once crash, or get each other's data.

To rule out a deadlock, this lock is taken after every other, inside `native_work`, and is held only
around C calls.
"""

from collections.abc import Iterable

from managed_ort._native import library
from managed_ort._native.handles import DeviceLock
from managed_ort.environment.devices import Device, short_name
from managed_ort.environment.os_threads import new_reentrant_lock

# It is reentrant, since the garbage collector may release a handle on the thread that holds it.
_WEBGPU = new_reentrant_lock()


def for_built_in(providers: Iterable[str]) -> DeviceLock | None:
    """The lock for providers that are built into the runtime, if one of them needs it."""
    return _WEBGPU if "webgpu" in map(short_name, providers) else None


def for_devices(devices: Iterable[Device | None]) -> DeviceLock | None:
    """The lock for these devices, if one of them needs it. None stands for host memory."""
    webgpu = (each for each in devices if each and short_name(each.provider) == "webgpu")
    return None if all(map(_is_safe_for_threads, webgpu)) else _WEBGPU


def _is_safe_for_threads(webgpu: Device) -> bool:
    about = webgpu.provider_metadata
    return (
        "library_path" in about  # which only a plugin has
        and library.release_of(about.get("version", "0")) >= (0, 5)
        and library.load().release >= (1, 31)
    )
