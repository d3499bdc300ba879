"""The providers and devices that the environment has, and the libraries that they come from."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from managed_ort._cached import cached_property
from managed_ort._native import api, library, provider_files, wheels
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import read_texts
from managed_ort._weak import WeakBag
from managed_ort.environment import plugins, process
from managed_ort.environment.devices import CPU_PROVIDER, Device, read_devices, short_name
from managed_ort.environment.logs import logger
from managed_ort.environment.os_threads import safely_entered
from managed_ort.errors import (
    InvalidArgumentError,
    OnnxRuntimeError,
    ProviderUnavailableError,
    listing,
)

# These come with some wheels of the runtime, but report no device until they are registered.
_SHIPPED_AS_LIBRARIES = ("CUDAExecutionProvider", "OpenVINOExecutionProvider")
ANY_PROVIDER = ""  # stands for the providers of a session that lets a policy choose them


class _Registration(NamedTuple):
    """A provider library that the runtime has loaded."""

    name: str  # under which it was registered
    providers: set[str]  # the providers of the devices that it added


class Registry:
    """The providers and devices of an OrtEnv, which change as libraries are registered.

    Attributes:
        host: The device of the default CPU provider.
    """

    def __init__(self, env: int) -> None:
        self._env = env
        self._devices = read_devices(env)
        self._registered: dict[Path, _Registration] = {}
        self._attempts: dict[Path, str | None] = {}  # for each installed library, why it failed
        self._users: dict[str, WeakBag[Handle]] = {}  # by provider; see `note_user`
        # This is taken only inside `native_work`, for which a fork waits.
        self._lock = safely_entered(threading.RLock())
        self.host = next(device for device in self._devices if device.provider == CPU_PROVIDER)

    @cached_property
    def built_in(self) -> list[str]:
        """The providers that this build of the runtime has, best first."""
        names, count = api.GetAvailableProviders()
        providers = read_texts(names, count)
        api.ReleaseAvailableProviders(names, count)
        return providers

    def devices(self) -> tuple[Device, ...]:
        """Every device. The first call registers the provider libraries that are installed."""
        with process.native_work(), self._lock:
            for file in self._installed:
                if file not in self._attempts:
                    self._attempts[file] = self._try_to_register(file)
        return tuple(self._devices)

    def providers(self) -> tuple[str, ...]:
        with_devices = [device.provider for device in self.devices()]
        return tuple(dict.fromkeys([*self.built_in, *with_devices]))

    def has(self, device: Device) -> bool:
        return device in self._devices

    def address_of(self, device: Device) -> int:
        """The device's OrtEpDevice, which is valid while the caller is inside `native_work`."""
        address = self._devices.get(device)
        if address is None:
            raise ProviderUnavailableError(f"the library of {device} was unregistered")
        return address

    def why_absent(self, provider: str) -> str:
        """Explain, for an error message, why no device has this provider."""
        there = ", ".join(self.providers())
        for file, name in self._installed.items():
            if short_name(name) != short_name(provider):
                continue
            if failure := self._attempts[file]:
                return f"{name} is installed, but {failure}"
            if file in self._registered:
                return f"{name} is installed, but it finds no device that it supports"
            return f"{name} is installed, but it was unregistered"
        return f"{provider} is not installed (there is {there})"

    def register(self, file: Path, name: str | None) -> None:
        with process.native_work(), self._lock:
            if file in self._registered:
                return
            name = name or self._installed.get(file, file.name)
            try:
                provider_files.prepare(file)
                api.RegisterExecutionProviderLibrary(self._env, name, file)
            except OnnxRuntimeError as error:
                raise ProviderUnavailableError(f"cannot register {file}: {error}") from error
            old_addresses = set(self._devices.values())
            self._devices = read_devices(self._env)
            added = {
                device.provider
                for device, address in self._devices.items()
                if address not in old_addresses
            }
            self._registered[file] = _Registration(name, added)

    def note_user(self, providers: Iterable[str], handle: Handle) -> None:
        """Keep the libraries of these providers from being unloaded while `handle` is alive."""
        for provider in providers:
            self._users.setdefault(provider, WeakBag()).add(handle)

    def unregister(self, name: str, path: Path) -> None:
        """Unload the library that is at `path`, or that has a provider called `name`."""
        self.devices()  # or its first call would register an installed library again afterwards
        with process.alone_in_the_runtime(), self._lock:
            for file, registration in self._registered.items():
                its_names = map(short_name, [registration.name, *registration.providers])
                if file == path or short_name(name) in its_names:
                    self._unload(file, registration)
                    return
        there = listing(map(str, self._registered)) or "none"
        raise InvalidArgumentError(f"no provider library {name!r} is registered. There is {there}")

    def _unload(self, file: Path, registration: _Registration) -> None:
        providers = registration.providers | {ANY_PROVIDER}
        has_users = any(bag.members() for name, bag in self._users.items() if name in providers)
        if has_users or api.DEVICE_VALUE.live.members():
            raise OnnxRuntimeError(
                f"cannot unregister {registration.name} yet. Close its sessions, and drop the "
                "values on devices"
            )
        api.UnregisterExecutionProviderLibrary(self._env, registration.name)
        del self._registered[file]
        self._devices = read_devices(self._env)

    def _try_to_register(self, file: Path) -> str | None:
        """Register a library that the user did not ask for. A failure is logged and returned."""
        try:
            self.register(file, None)
        except ProviderUnavailableError as error:
            logger().warning("%s", str(error))
            return str(error)
        return None

    @cached_property
    def _installed(self) -> dict[Path, str]:
        """The provider libraries in installed packages, with the name of each one's provider."""
        found = plugins.libraries()
        for name in _SHIPPED_AS_LIBRARIES:
            file = provider_files.find(short_name(name))
            # When one wheel of the runtime overwrites another, the first one's provider libraries
            # stay behind. Loading one of those would crash.
            if file and (name in self.built_in or not wheels.clash(library.load().path)):
                found[file.resolve()] = name
        return found
