"""The one environment."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from pathlib import Path
from typing import ClassVar, NoReturn

from managed_ort._native import api, library, wheels
from managed_ort._native.logs import callback
from managed_ort.environment import fields, process, shared_arena
from managed_ort.environment.devices import Device
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.os_threads import safely_entered
from managed_ort.environment.registry import Registry
from managed_ort.environment.threads import (
    ThreadPoolOptions,
    count_in_variable,
    default_thread_count,
)
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
)

_arena_bytes = fields.integer(1 << 20, 2**63 - 1)


class OrtEnv:
    """The runtime that every session in the process shares. It lives until the process ends.

    Get it from `OrtEnv.instance()`. It is created on first use.
    """

    _instance: ClassVar[OrtEnv | None] = None
    _log_level: ClassVar[LogLevel] = LogLevel.WARNING
    _thread_pool: ClassVar[ThreadPoolOptions | None] = None
    _arena_limit: ClassVar[int | None] = None
    # Taken inside `native_work`, so never across a fork.
    _lock: ClassVar = safely_entered(threading.RLock())

    _address: int
    _registry: Registry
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
    def instance(cls) -> OrtEnv:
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
        return tuple(self._registry.built_in)

    @property
    def providers(self) -> tuple[str, ...]:
        """The full names of built-in and plugin providers. A listed one may yet fail to load."""
        return self._registry.providers()

    @property
    def devices(self) -> tuple[Device, ...]:
        """The devices that providers offer. Installed provider libraries are registered first."""
        return self._registry.devices()

    def register_provider_library(self, path: fields.StrPath, name: str | None = None) -> None:
        """Load a plugin provider's shared library, which adds its devices. Twice is harmless.

        Some plugins take `name` for their provider's. The default is the name that the library's
        installed package gives, or else the file's.
        """
        file = fields.checked("path", fields.path, path).resolve()
        self._registry.register(file, fields.checked("name", fields.text, name) if name else None)

    def unregister_provider_library(self, plugin: fields.StrPath) -> None:
        """Unload a plugin, which takes its devices away. Name its path, or its provider.

        It is refused while a session of that provider, or any value on a device, is alive.
        """
        path = fields.checked("plugin", fields.path, plugin).resolve()
        self._registry.unregister(os.fsdecode(plugin), path)

    def __repr__(self) -> str:
        return f"<OrtEnv {self.version} from {self.library_path}>"

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("each process has its own OrtEnv: call OrtEnv.instance() there")

    def _silence(self) -> None:
        """The library's own destructors run after the interpreter has gone, and must not log."""
        with process.native_work(), self._lock:
            self._silenced = True
            api.UpdateEnvWithCustomLogLevel(self._address, LogLevel.FATAL.value)

    @classmethod
    def _start(cls) -> OrtEnv:
        if sys.is_finalizing():
            raise OnnxRuntimeError("the runtime cannot start while Python shuts down")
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
            env._address = api.CreateEnvWithCustomLogger(*logging)
        switch = (
            api.EnableTelemetryEvents if library.Settings.telemetry else api.DisableTelemetryEvents
        )
        switch(env._address)
        atexit.register(env._silence)
        env._registry = Registry(env._address)
        if cls._arena_limit:
            shared_arena.register(env._address, cls._arena_limit)
        return env


def _is_chatty(level: LogLevel) -> bool:
    """Whether the runtime logs while it holds its locks; see `Settings.always_release_gil`."""
    return level.value < LogLevel.WARNING.value
