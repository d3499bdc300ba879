"""The process's one OrtEnv, as the rest of the package uses it. `OrtEnv` is its public face."""

import atexit
import sys
import threading

from managed_ort._native import api, library
from managed_ort._native.logs import callback
from managed_ort.environment import process, shared_arena
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.os_threads import safely_entered
from managed_ort.environment.registry import Registry
from managed_ort.environment.threads import (
    ThreadPoolOptions,
    count_in_variable,
    default_thread_count,
)
from managed_ort.errors import OnnxRuntimeError


class Settings:
    """What `OrtEnv.configure` has chosen."""

    log_level: LogLevel = LogLevel.WARNING
    thread_pool: ThreadPoolOptions | None = None
    arena_limit: int | None = None


class NativeEnv:
    """The runtime's environment, which is never released. Get it from `native_env()`.

    Attributes:
        address: The pointer to the OrtEnv.
        registry: The providers and devices that it has.
    """

    def __init__(self) -> None:
        if sys.is_finalizing():
            raise OnnxRuntimeError("the runtime cannot start while Python shuts down")
        self.address = _create_env()
        self._silenced = False
        if library.Settings.telemetry:
            api.EnableTelemetryEvents(self.address)
        else:
            api.DisableTelemetryEvents(self.address)
        atexit.register(self._silence)
        self.registry = Registry(self.address)
        if settings.arena_limit:
            shared_arena.register(self.address, settings.arena_limit)

    def set_log_level(self, level: LogLevel) -> None:
        with process.native_work(), _lock:
            settings.log_level = level
            if not self._silenced:
                api.UpdateEnvWithCustomLogLevel(self.address, level.value)

    def _silence(self) -> None:
        """Stop the log at exit. The runtime's destructors must not call Python once it has gone."""
        with process.native_work(), _lock:
            self._silenced = True
            api.UpdateEnvWithCustomLogLevel(self.address, LogLevel.FATAL.value)


settings = Settings()
_instance: NativeEnv | None = None
# This is taken only inside `native_work`, for which a fork waits. So no child inherits it locked.
_lock = safely_entered(threading.RLock())


def native_env() -> NativeEnv:
    """Return the environment. The first call loads the runtime and starts it."""
    global _instance
    if _instance is None:
        with process.native_work(), _lock:
            _instance = _instance or NativeEnv()
    return _instance


def disable_telemetry() -> None:
    """Turn telemetry off, without starting the runtime if it has not started."""
    with process.native_work(), _lock:
        library.Settings.telemetry = False
        if _instance:
            api.DisableTelemetryEvents(_instance.address)


def _create_env() -> int:
    logging_arguments = callback(), None, settings.log_level.value, "onnxruntime"
    pool = settings.thread_pool
    if pool is None:
        return api.CreateEnvWithCustomLogger(*logging_arguments)

    threads = api.CreateThreadingOptions()
    api.SetGlobalIntraOpNumThreads(threads, pool.intra_op_threads or default_thread_count())
    api.SetGlobalInterOpNumThreads(
        threads, pool.inter_op_threads or count_in_variable("INTER") or 1
    )
    api.SetGlobalSpinControl(threads, pool.spinning)
    if pool.denormals_as_zero:
        api.SetGlobalDenormalAsZero(threads)
    address = api.CreateEnvWithCustomLoggerAndGlobalThreadPools(*logging_arguments, threads)
    process.after_fork(_forget_thread_pool)
    return address


def _forget_thread_pool() -> None:
    """A forked child has none of the pool's threads, so its sessions get pools of their own."""
    settings.thread_pool = None
