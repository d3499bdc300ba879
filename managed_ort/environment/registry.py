"""The providers and devices that the environment has, and the libraries that they come from."""

import functools
import threading
from collections.abc import Iterable
from pathlib import Path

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

# Providers that come with the runtime, and report their devices once they are registered.
_WITH_DEVICES = ("CUDAExecutionProvider", "OpenVINOExecutionProvider")
ANY_PROVIDER = ""  # what a session uses if a policy chooses for it


class Registry:
    def __init__(self, env: int) -> None:
        self._env, self._devices = env, read_devices(env)
        # Taken inside `native_work`, so never across a fork.
        self._lock = safely_entered(threading.RLock())
        self._registered: dict[Path, tuple[str, set[str]]] = {}  # a name, and its providers
        self._users: dict[str, WeakBag[Handle]] = {}  # by provider, what may call into its library
        self.host = next(device for device in self._devices if device.provider == CPU_PROVIDER)

    @cached_property
    def built_in(self) -> list[str]:
        names, count = api.GetAvailableProviders()
        providers = read_texts(names, count)
        api.ReleaseAvailableProviders(names, count)
        return providers

    def devices(self) -> tuple[Device, ...]:
        with process.native_work(), self._lock:
            for file in self._installed:
                self._register_found(file)
        return tuple(self._devices)

    def providers(self) -> tuple[str, ...]:
        plugins = [device.provider for device in self.devices()]
        return tuple(dict.fromkeys([*self.built_in, *plugins]))

    def address_of(self, device: Device) -> int:
        """Its OrtEpDevice, which is valid for as long as the caller is in `native_work`."""
        if (address := self._devices.get(device)) is None:
            raise ProviderUnavailableError(f"the library of {device} was unregistered")
        return address

    def why_absent(self, provider: str) -> str:
        there = ", ".join(self.providers())
        for file, name in self._installed.items():
            if short_name(name) == short_name(provider):
                idle = "it finds no device that it supports"
                failure = self._register_found(file) or (
                    idle if file in self._registered else "it was unregistered"
                )
                return f"{name} is installed, but {failure}"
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
            before, self._devices = self._devices, read_devices(self._env)
            added = [each for each, at in self._devices.items() if at not in before.values()]
            self._registered[file] = name, {device.provider for device in added}

    def note_user(self, providers: Iterable[str], handle: Handle) -> None:
        for provider in providers:
            self._users.setdefault(provider, WeakBag()).add(handle)

    def unregister(self, spelled: str, path: Path) -> None:
        """The library at this path, or else the one with a provider of this name."""
        self.devices()  # which would otherwise register an installed one afterwards
        with process.alone_in_the_runtime(), self._lock:
            for file, (name, providers) in self._registered.items():
                if file == path or short_name(spelled) in map(short_name, [name, *providers]):
                    return self._unload(file, name, providers)
        there = listing(map(str, self._registered)) or "none"
        raise InvalidArgumentError(
            f"no provider library {spelled!r} is registered. There is {there}"
        )

    def _unload(self, file: Path, name: str, providers: set[str]) -> None:
        users = [self._users.get(provider) for provider in (ANY_PROVIDER, *providers)]
        if any(bag and bag.members() for bag in (*users, api.DEVICE_VALUE.live)):
            raise OnnxRuntimeError(
                f"cannot unregister {name} yet. Close its sessions, and drop the values on devices"
            )
        api.UnregisterExecutionProviderLibrary(self._env, name)
        del self._registered[file]
        self._devices = read_devices(self._env)

    @functools.cache  # noqa: B019 (the one instance lives for good)
    def _register_found(self, file: Path) -> str | None:
        """Try once, and return why it failed."""
        try:
            self.register(file, None)
        except ProviderUnavailableError as error:
            logger().warning("%s", str(error))
            return str(error)
        return None

    @cached_property
    def _installed(self) -> dict[Path, str]:
        """The provider libraries that are found without help, and their providers' names."""
        found = plugins.libraries()
        for name in _WITH_DEVICES:
            file = provider_files.find(short_name(name))
            # One that an overwritten build left behind would crash this runtime.
            if file and (name in self.built_in or not wheels.clash(library.load().path)):
                found[file.resolve()] = name
        return found
