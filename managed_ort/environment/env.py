"""The one environment."""

import atexit
import functools
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ClassVar, NoReturn

from managed_ort._cached import cached_property
from managed_ort._native import api, library, provider_files, scheduler, wheels
from managed_ort._native.handles import Handle
from managed_ort._native.logs import callback
from managed_ort._native.pointers import read_texts
from managed_ort._weak import WeakBag
from managed_ort.environment import fields, process
from managed_ort.environment.devices import CPU_PROVIDER, Device, read_devices, short_name
from managed_ort.environment.logs import LogLevel, logger
from managed_ort.environment.threads import (
    ThreadPoolOptions,
    count_in_variable,
    default_thread_count,
)
from managed_ort.environment.workers import Job
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    ProviderUnavailableError,
    listing,
)

# Providers that come with the runtime, and report their devices once they are registered.
_WITH_DEVICES = ("CUDAExecutionProvider", "OpenVINOExecutionProvider")
_arena_bytes = fields.integer(1 << 20, 2**63 - 1)


class OrtEnv:
    """The runtime that every session in the process shares. It lives until the process ends.

    Get it from `OrtEnv.instance()`. It is created on first use.
    """

    _instance: ClassVar["OrtEnv | None"] = None
    _log_level: ClassVar[LogLevel] = LogLevel.WARNING
    _thread_pool: ClassVar[ThreadPoolOptions | None] = None
    _arena_limit: ClassVar[int | None] = None
    _lock: ClassVar = threading.RLock()  # taken inside `native_work`, so never across a fork
    _while_starting: ClassVar[Callable[[], object]]  # work that has to be done anyway

    _address: int
    _devices: dict[Device, int]
    _registered: dict[Path, tuple[str, set[str]]]  # each library's name, and its providers'
    # By provider, the handles that may call into its library. Under "" are those of a policy.
    _users: dict[str, WeakBag[Handle]]
    _silenced = False

    def __init__(self) -> None:
        raise InvalidTypeError("there is one environment: call OrtEnv.instance()")

    @classmethod
    def configure(
        cls,
        *,
        library_path: fields.StrPath | None = None,
        log_level: LogLevel | str = LogLevel.WARNING,
        telemetry: bool = False,
        thread_pool: ThreadPoolOptions | None = None,
        arena_limit: int | None = None,
    ) -> None:
        """Set up the environment. Call this before making any session or value.

        Args:
            library_path: The runtime's shared library, or a name for the system's loader to find.
                It wins over `MANAGED_ORT_LIBRARY`, which wins over the `onnxruntime` wheel's.
            log_level: The least severity passed to `logging.getLogger("managed_ort")`.
            telemetry: Whether the runtime may upload usage events to its maker.
            thread_pool: One pool for all sessions that ask for no thread count of their own.
            arena_limit: One arena of host memory for all sessions, of at most this many bytes. A
                run or a model that needs more raises `MemoryLimitError`.
        """
        if arena_limit is not None:
            arena_limit = fields.checked("arena_limit", _arena_bytes, arena_limit)
        level = fields.checked("log_level", LogLevel, log_level)
        fields.checked("telemetry", fields.flag, telemetry)
        if library_path is not None:
            fields.checked("library_path", fields.path, library_path)
            library_path = library.named(os.fsdecode(library_path))
        if not isinstance(thread_pool, ThreadPoolOptions | None):
            raise InvalidTypeError(f"thread_pool: expected ThreadPoolOptions, got {thread_pool!r}")
        if library.is_loaded():
            raise OnnxRuntimeError(
                "too late: the runtime has started. Call OrtEnv.configure() before making any "
                "session or value."
            )
        library.Settings.path, library.Settings.telemetry = library_path, telemetry
        library.Settings.always_release_gil = _is_chatty(level)
        cls._log_level, cls._thread_pool, cls._arena_limit = level, thread_pool, arena_limit

    @classmethod
    def instance(cls) -> "OrtEnv":
        """The environment, started if need be."""
        if cls._instance is None:
            with process.native_work(), cls._lock:
                cls._instance = cls._instance or cls._start()
        return cls._instance

    @classmethod
    def disable_telemetry(cls) -> None:
        """Undo `configure(telemetry=True)`, before or after the runtime has started."""
        with process.native_work(), cls._lock:
            library.Settings.telemetry = False
            if cls._instance:
                api.DisableTelemetryEvents(cls._instance._address)

    @property
    def log_level(self) -> LogLevel:
        """The least severity that the runtime reports, and the default for sessions opened later.

        It can be set at any time, but to `"info"` or `"verbose"` only if `configure` chose one of
        those two. `SessionOptions(log_level=...)` has no such limit.
        """
        return self._log_level

    @log_level.setter
    def log_level(self, value: LogLevel | str) -> None:
        level = fields.checked("log_level", LogLevel, value)
        # The functions and sessions that keep the GIL are already in use, and cannot be recalled.
        if _is_chatty(level) and not library.Settings.always_release_gil:
            raise InvalidArgumentError(
                f"log_level: the runtime has started without the care that {level} needs, and "
                f"could deadlock. Call OrtEnv.configure(log_level='{level}') first, or give "
                f"SessionOptions(log_level='{level}') to the sessions that you want to hear."
            )
        with process.native_work(), self._lock:
            OrtEnv._log_level = level
            if not self._silenced:
                api.UpdateEnvWithCustomLogLevel(self._address, level.value)

    @property
    def version(self) -> str:
        """The version of ONNX Runtime."""
        return library.load().version

    @property
    def library_path(self) -> Path:
        """The shared library in use."""
        return library.load().path

    @property
    def install_problem(self) -> str | None:
        """Which builds of the runtime have overwritten each other, if any, and the remedy."""
        return wheels.clash(self.library_path)

    @property
    def built_in_providers(self) -> tuple[str, ...]:
        """Those of `providers` that need no plugin, best first. Reading it registers nothing."""
        return tuple(self._built_in)

    @property
    def providers(self) -> tuple[str, ...]:
        """The full names of built-in and plugin providers. A listed one may yet fail to load."""
        plugins = [device.provider for device in self.devices]
        return tuple(dict.fromkeys([*self._built_in, *plugins]))

    @property
    def devices(self) -> tuple[Device, ...]:
        """The devices that providers offer. Installed provider libraries are registered first."""
        with process.native_work(), self._lock:
            for file in self._installed:
                self._register_found(file)
        return tuple(self._devices)

    def register_provider_library(self, path: fields.StrPath, name: str | None = None) -> None:
        """Load a plugin provider's shared library, which adds its devices. Twice is harmless.

        Some plugins take `name` for their provider's. The default is the name that the library's
        installed package gives, or else the file's.
        """
        file = fields.checked("path", fields.path, path).resolve()
        with process.native_work(), self._lock:
            name = fields.checked("name", fields.text, name or self._installed.get(file, file.name))
            if file in self._registered:
                return
            try:
                provider_files.prepare(file)
                api.RegisterExecutionProviderLibrary(self._address, name, file)
            except OnnxRuntimeError as error:
                raise ProviderUnavailableError(f"cannot register {file}: {error}") from error
            before, self._devices = self._devices, read_devices(self._address)
            added = [each for each, at in self._devices.items() if at not in before.values()]
            self._registered[file] = name, {device.provider for device in added}

    def unregister_provider_library(self, library: fields.StrPath) -> None:
        """Unload a plugin, which takes its devices away. Name its path, or its provider.

        It is refused while a session of that provider, or any value on a device, is alive.
        """
        spelled = os.fsdecode(library) if isinstance(library, str | os.PathLike) else ""
        wanted = fields.checked("library", fields.path, library).resolve()
        _ = self.devices  # which would otherwise find an installed one afterwards
        with process.alone_in_the_runtime(), self._lock:
            for file, (name, providers) in self._registered.items():
                if file == wanted or short_name(spelled) in map(short_name, [name, *providers]):
                    return self._unregister(file, name, providers)
        there = listing(map(str, self._registered)) or "none"
        raise InvalidArgumentError(
            f"no provider library {spelled!r} is registered. There is {there}"
        )

    def _unregister(self, file: Path, name: str, providers: set[str]) -> None:
        users = [self._users.get(provider) for provider in ("", *providers)]
        if any(bag and bag.members() for bag in (*users, api.DEVICE_VALUE.live)):
            raise OnnxRuntimeError(
                f"cannot unregister {name} yet. Close its sessions, and drop the values on devices"
            )
        api.UnregisterExecutionProviderLibrary(self._address, name)
        del self._registered[file]
        self._devices = read_devices(self._address)

    def _note_user(self, providers: Iterable[str], handle: Handle) -> None:
        for provider in providers:
            self._users.setdefault(provider, WeakBag()).add(handle)

    def _address_of(self, device: Device) -> int:
        """Its OrtEpDevice, which is valid for as long as the caller is in `native_work`."""
        if (address := self._devices.get(device)) is None:
            raise ProviderUnavailableError(f"the library of {device} was unregistered")
        return address

    def __repr__(self) -> str:
        return f"<OrtEnv {self.version} from {self.library_path}>"

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("each process has its own OrtEnv: call OrtEnv.instance() there")

    def _silence(self) -> None:
        """The library's own destructors run after the interpreter has gone, and must not log."""
        with process.native_work(), self._lock:
            self._silenced = True
            api.UpdateEnvWithCustomLogLevel(self._address, LogLevel.FATAL.value)

    @functools.cache  # noqa: B019 (the one instance lives for good)
    def _register_found(self, file: Path) -> str | None:
        """Try once, and return why it failed."""
        try:
            self.register_provider_library(file)
        except ProviderUnavailableError as error:
            logger().warning("%s", str(error))
            return str(error)
        return None

    def _why_absent(self, provider: str) -> str:
        there = ", ".join(self.providers)
        for file, name in self._installed.items():
            if short_name(name) == short_name(provider):
                idle = "it finds no device that it supports"
                failure = self._register_found(file) or (
                    idle if file in self._registered else "it was unregistered"
                )
                return f"{name} is installed, but {failure}"
        return f"{provider} is not installed (there is {there})"

    @cached_property
    def _installed(self) -> dict[Path, str]:
        """The provider libraries that are found without help, and their providers' names."""
        from managed_ort.environment import plugins  # which most programs never need

        found = plugins.libraries()
        for name in _WITH_DEVICES:
            file = provider_files.find(short_name(name))
            # One that an overwritten build left behind would crash this runtime.
            if file and (name in self._built_in or not self.install_problem):
                found[file.resolve()] = name
        return found

    @cached_property
    def _built_in(self) -> list[str]:
        names, count = api.GetAvailableProviders()
        providers = read_texts(names, count)
        api.ReleaseAvailableProviders(names, count)
        return providers

    @cached_property
    def _host(self) -> Device:
        return next(device for device in self._devices if device.provider == CPU_PROVIDER)

    @classmethod
    def _start(cls) -> "OrtEnv":
        env = object.__new__(cls)
        logging = (callback(), None, cls._log_level.value, "onnxruntime")
        if pool := cls._thread_pool:
            threads = api.CreateThreadingOptions()
            api.SetGlobalIntraOpNumThreads(threads, pool.intra_op_threads or default_thread_count())
            inter_op = pool.inter_op_threads or count_in_variable("INTER") or 1
            api.SetGlobalInterOpNumThreads(threads, inter_op)
            api.SetGlobalSpinControl(threads, pool.spinning)
            if pool.denormals_as_zero:
                api.SetGlobalDenormalAsZero(threads)
            env._address = api.CreateEnvWithCustomLoggerAndGlobalThreadPools(*logging, threads)
            # A child has none of the pool's threads, so its sessions get pools of their own.
            process.after_fork(lambda: setattr(cls, "_thread_pool", None))
        else:
            env._address = cls._create_in_parallel(logging)
        switch = (
            api.EnableTelemetryEvents if library.Settings.telemetry else api.DisableTelemetryEvents
        )
        switch(env._address)
        atexit.register(env._silence)
        env._devices, env._registered, env._users = read_devices(env._address), {}, {}
        if cls._arena_limit:
            from managed_ort.environment import shared_arena  # which most programs never need

            shared_arena.register(env._address, cls._arena_limit)
        return env

    @classmethod
    def _create_in_parallel(cls, logging: tuple[object, ...]) -> int:
        creator, under_way = scheduler.this_core(), threading.Event()

        def create() -> int:
            scheduler.leave_core(creator)
            under_way.set()  # only now, or each step before the call would wait for the GIL
            return api.CreateEnvWithCustomLogger(*logging)

        job = Job(create, on_finished=under_way.set)
        thread = threading.Thread(target=job.work, name="managed_ort start")
        thread.start()
        under_way.wait()
        cls._while_starting()
        thread.join()
        return job.result()


def _is_chatty(level: LogLevel) -> bool:
    """Whether the runtime logs while it holds its locks; see `Settings.always_release_gil`."""
    return level.value < LogLevel.WARNING.value
