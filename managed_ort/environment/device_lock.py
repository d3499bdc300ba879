"""The locks that keep threads from using a device at once, where that is unsafe.

With a WebGPU plugin before 0.5, or a runtime before 1.31, all WebGPU sessions and copies record
their commands in one shared buffer. Two of them at once crash, or get each other's data.

Any number of threads may use CUDA. But while one captures a graph, an allocation or a wait on any
other thread fails, and spoils the capture.

To rule out a deadlock, such a lock is taken after every other, inside `native_work`, and is held
only around C calls.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator

from managed_ort._native import library
from managed_ort._native.handles import DeviceLock
from managed_ort.environment.devices import Device, short_name
from managed_ort.environment.os_threads import get_ident, new_reentrant_lock

_CUDA_PROVIDERS = {"cuda", "tensorrt"}
_POLL_SECONDS = 0.001


class SharedLock:
    """A lock that any number of threads hold at once, except while one of them is `alone`.

    A Ctrl-C inside these methods can leave the main thread listed as a holder. Other threads then
    never get to be alone, so they capture nothing more, but no thread is blocked.
    """

    def __init__(self) -> None:
        self._gate = new_reentrant_lock()
        self._holders: list[int] = []  # a thread is listed once for each `acquire`

    def acquire(self, *, timeout: float = -1) -> bool:
        """Wait for any thread that is `alone`. That is always brief, so `timeout` is ignored."""
        thread = get_ident()
        if thread in self._holders:
            self._holders.append(thread)
        else:
            with self._gate:
                self._holders.append(thread)
        return True

    def release(self) -> None:
        with contextlib.suppress(ValueError):  # Ctrl-C came before `acquire` had finished
            self._holders.remove(get_ident())

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    @contextlib.contextmanager
    def alone(self, seconds: float) -> Iterator[bool]:
        """Keep other threads out. Yields whether those already inside have left in time."""
        deadline = time.monotonic() + seconds
        with self._gate:
            while self._has_other_holders() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            yield not self._has_other_holders()

    def _has_other_holders(self) -> bool:
        return bool(set(self._holders) - {get_ident()})


# Both are reentrant, since the garbage collector may release a handle on a thread that holds one.
_WEBGPU = new_reentrant_lock()
CUDA = SharedLock()


def for_built_in(providers: Iterable[str]) -> DeviceLock | None:
    """The lock for providers that are built into the runtime, if one of them needs it."""
    names = set(map(short_name, providers))
    if "webgpu" in names:
        return _WEBGPU
    return CUDA if names & _CUDA_PROVIDERS else None


def for_devices(devices: Iterable[Device | None]) -> DeviceLock | None:
    """The lock for these devices, if one of them needs it. None stands for host memory."""
    return for_built_in(each.provider for each in devices if each and _needs_lock(each))


def _needs_lock(device: Device) -> bool:
    return short_name(device.provider) != "webgpu" or not _is_safe_for_threads(device)


def _is_safe_for_threads(webgpu: Device) -> bool:
    about = webgpu.provider_metadata
    return (
        "library_path" in about  # which only a plugin has
        and library.release_of(about.get("version", "0")) >= (0, 5)
        and library.load().release >= (1, 31)
    )
