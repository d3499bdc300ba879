"""OrtEnv: the public face of the runtime that all sessions share."""

import os
from pathlib import Path
from typing import NoReturn

from managed_ort._native import api, library, wheels
from managed_ort.environment import fields
from managed_ort.environment.devices import Device
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.native_env import disable_telemetry, native_env, settings
from managed_ort.environment.threads import ThreadPoolOptions
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, OnnxRuntimeError

_arena_bytes = fields.integer(1 << 20, 2**63 - 1)


class OrtEnv:
    """The runtime that every session in the process shares.

    Get it from `OrtEnv.instance()`. It starts on first use and lives until the process ends, so
    there is nothing to close.

    Example:
        >>> env = OrtEnv.instance()
        >>> "CPUExecutionProvider" in env.providers
        True
    """

    def __init__(self) -> None:
        raise InvalidTypeError("there is one environment: call OrtEnv.instance()")

    @classmethod
    def configure(
        cls,
        *,
        library_path: str | os.PathLike[str] | None = None,
        log_level: LogLevel | str = LogLevel.WARNING,
        telemetry: bool = False,
        thread_pool: ThreadPoolOptions | None = None,
        arena_limit: int | None = None,
    ) -> None:
        """Set up the environment. Call this before making any session or value.

        Args:
            library_path: The runtime's shared library, or a name for the system's loader to find.
                The default is the variable `MANAGED_ORT_LIBRARY`, or else the library in the
                `onnxruntime` wheel.
            log_level: The least severity passed to `logging.getLogger("managed_ort")`.
            telemetry: Whether the runtime may upload usage events to its maker. If not,
                `ORT_DISABLE_TELEMETRY=1` is set before the library loads.
            thread_pool: One pool for all sessions that ask for no thread count of their own.
            arena_limit: Makes all sessions share one arena of host memory, of at most this many
                bytes. A run or a model that needs more raises `MemoryLimitError`.

        Raises:
            InvalidArgumentError: An argument has the wrong type or is out of range.
            OnnxRuntimeError: The runtime has already started.

        Example:
            >>> OrtEnv.configure(log_level="error", arena_limit=2 << 30)  # doctest: +SKIP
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
        library.Settings.path = library_path
        library.Settings.telemetry = telemetry
        library.Settings.always_release_gil = _logs_while_holding_locks(level)
        settings.log_level = level
        settings.thread_pool = thread_pool
        settings.arena_limit = arena_limit

    @classmethod
    def instance(cls) -> "OrtEnv":
        """Get the environment, and start the runtime if it has not started.

        Returns:
            The same object on every call. The process owns it.

        Raises:
            LibraryError: The runtime's library is missing, cannot be loaded or is too old.

        Example:
            >>> OrtEnv.instance() is OrtEnv.instance()
            True
        """
        native_env()
        return _INSTANCE

    @classmethod
    def disable_telemetry(cls) -> None:
        """Undo `configure(telemetry=True)`, before or after the runtime has started."""
        disable_telemetry()

    @property
    def log_level(self) -> LogLevel:
        """The least severity that the runtime reports, and the default for sessions opened later.

        It can be set at any time, but to `"info"` or `"verbose"` only if `configure` chose one of
        those two, since the runtime could deadlock. `SessionOptions(log_level=...)` has no such
        limit.
        """
        return settings.log_level

    @log_level.setter
    def log_level(self, value: LogLevel | str) -> None:
        level = fields.checked("log_level", LogLevel, value)
        # At these levels every C call must release the GIL. That is decided when a function is
        # first looked up, so it cannot be changed once the runtime has started.
        if _logs_while_holding_locks(level) and not library.Settings.always_release_gil:
            raise InvalidArgumentError(
                f"log_level: the runtime has started without the care that {level} needs, and "
                f"could deadlock. Call OrtEnv.configure(log_level='{level}') first, or give "
                f"SessionOptions(log_level='{level}') to the sessions that you want to hear."
            )
        native_env().set_log_level(level)

    @property
    def version(self) -> str:
        """The version of ONNX Runtime."""
        return library.load().version

    @property
    def build_info(self) -> str:
        """The runtime's own line about its build, with the commit and the build type."""
        return str(api.GetBuildInfoString())

    @property
    def library_path(self) -> Path:
        """The shared library in use."""
        return library.load().path

    @property
    def install_problem(self) -> str | None:
        """A message with the remedy, if two wheels of the runtime have overwritten each other."""
        return wheels.clash(self.library_path)

    @property
    def built_in_providers(self) -> tuple[str, ...]:
        """The providers that need no plugin, best first. Unlike `providers`, it loads no plugin."""
        return tuple(native_env().registry.built_in)

    @property
    def providers(self) -> tuple[str, ...]:
        """The full names of built-in and plugin providers. A listed one may still fail to load."""
        return native_env().registry.providers()

    @property
    def devices(self) -> tuple[Device, ...]:
        """The devices that providers offer. Installed provider libraries are registered first."""
        return native_env().registry.devices()

    def register_provider_library(
        self, path: str | os.PathLike[str], name: str | None = None
    ) -> None:
        """Load a plugin provider's shared library, which adds its devices to `devices`.

        Registering the same library again does nothing.

        Args:
            path: The shared library.
            name: The name to register it under, which some plugins use as their provider's name.
                The default is the one that the library's installed package gives, or else the
                name of the file.

        Raises:
            ProviderUnavailableError: The library cannot be loaded, or is no plugin.

        Example:
            >>> OrtEnv.instance().register_provider_library("libmy_ep.so")  # doctest: +SKIP
        """
        file = fields.checked("path", fields.path, path).resolve()
        checked_name = fields.checked("name", fields.text, name) if name else None
        native_env().registry.register(file, checked_name)

    def unregister_provider_library(self, plugin: str | os.PathLike[str]) -> None:
        """Unload a plugin, which removes its devices from `devices`.

        Args:
            plugin: The path of its library, or the name of its provider.

        Raises:
            InvalidArgumentError: No such library is registered.
            OnnxRuntimeError: A session of that provider, or a value on any device, is still alive.

        Example:
            >>> OrtEnv.instance().unregister_provider_library("webgpu")  # doctest: +SKIP
        """
        path = fields.checked("plugin", fields.path, plugin).resolve()
        native_env().registry.unregister(os.fsdecode(plugin), path)

    def __repr__(self) -> str:
        return f"<OrtEnv {self.version} from {self.library_path}>"

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("each process has its own OrtEnv: call OrtEnv.instance() there")


_INSTANCE = object.__new__(OrtEnv)  # it has no state, and its constructor refuses users


def _logs_while_holding_locks(level: LogLevel) -> bool:
    """Whether the runtime may call our log function, which needs the GIL, inside its own locks."""
    return level.value < LogLevel.WARNING.value
