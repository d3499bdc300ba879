"""Turning `SessionOptions` and `RunOptions` into the runtime's own objects."""

import enum
import os
from pathlib import Path

from managed_ort._native import api, library
from managed_ort._native.handles import Handle
from managed_ort.environment.native_env import settings
from managed_ort.environment.threads import (
    ThreadPoolOptions,
    core_count,
    count_in_variable,
    default_thread_count,
)
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError
from managed_ort.loading import config_keys
from managed_ort.loading.checks import require_folder
from managed_ort.loading.runtime_model import RuntimeModel
from managed_ort.options.run import RunOptions
from managed_ort.options.session import ExecutionMode, SessionOptions, Spinning

_BRIEF_SPIN_MICROSECONDS = "200"
_FIRST_RELEASE_WITH_SPIN_DURATION = (1, 26)
_NULL_DEVICE = r"\\.\NUL" if os.name == "nt" else os.devnull

# Each function is called with the value of its field, unless that is None.
_SESSION_SETTERS = {
    "execution_mode": api.SetSessionExecutionMode,
    "graph_optimization": api.SetSessionGraphOptimizationLevel,
    "deterministic_compute": api.SetDeterministicCompute,
    "optimized_model_path": api.SetOptimizedModelFilePath,
    "profile_prefix": api.EnableProfiling,
    "log_id": api.SetSessionLogId,
    "log_level": api.SetSessionLogSeverityLevel,
    "log_verbosity": api.SetSessionLogVerbosityLevel,
}
_RUN_SETTERS = {
    "tag": api.RunOptionsSetRunTag,
    "log_level": api.RunOptionsSetRunLogSeverityLevel,
    "log_verbosity": api.RunOptionsSetRunLogVerbosityLevel,
    "profile_prefix": api.RunOptionsEnableProfiling,
}


def for_session(options: SessionOptions, model: RuntimeModel) -> Handle:
    """Make an OrtSessionOptions. The caller adds the providers and any weights from memory."""
    native = api.CreateSessionOptions()
    for field, setter in _SESSION_SETTERS.items():
        if (value := getattr(options, field)) is not None:
            setter(native, _as_c_value(value))
    if not options.cpu_arena:
        api.DisableCpuMemArena(native)
    if not options.memory_pattern:
        api.DisableMemPattern(native)
    for name, size in options.free_dimensions.items():
        api.AddFreeDimensionOverrideByName(native, name, size)
    for denotation, size in options.free_dimensions_by_denotation.items():
        api.AddFreeDimensionOverride(native, denotation, size)
    _set_threads(native, options)
    for key, value in _config_entries(options, model).items():
        api.AddSessionConfigEntry(native, key, value)
    for file in options.custom_op_libraries:
        try:
            api.RegisterCustomOpsLibrary_V2(native, file)
        except OnnxRuntimeError as error:
            raise InvalidArgumentError(f"custom_op_libraries: {error}") from None
    return native


def for_run(options: RunOptions | None, has_arena: bool) -> Handle:
    """Make an OrtRunOptions. The caller adds the LoRA adapters."""
    native = api.CreateRunOptions()
    if options is None:
        return native
    if options.profile_prefix:
        require_folder("profile_prefix", Path(options.profile_prefix))
    for field, setter in _RUN_SETTERS.items():
        if (value := getattr(options, field)) is not None:
            setter(native, _as_c_value(value))
    entries = dict(options.config)
    if options.shrink_arena and has_arena:  # the runtime fails a run that names an absent arena
        entries.setdefault(config_keys.SHRINK_ARENAS, config_keys.CPU_ARENA)
    for key, value in entries.items():
        api.AddRunConfigEntry(native, key, value)
    return native


def shared_arena_limit(options: SessionOptions) -> int | None:
    """The `arena_limit` of `OrtEnv.configure`, if it applies to a session with these options."""
    return settings.arena_limit if options.cpu_arena else None


def intra_op_thread_count(options: SessionOptions) -> int:
    """How many threads share the work of one operator in a session with these options."""
    pool = _shared_pool(options)
    return (pool or options).intra_op_threads or default_thread_count() or core_count()


def _shared_pool(options: SessionOptions) -> ThreadPoolOptions | None:
    return None if options.intra_op_threads or options.inter_op_threads else settings.thread_pool


def _as_c_value(value: object) -> object:
    return value.value if isinstance(value, enum.Enum) else value


def _set_threads(native: Handle, options: SessionOptions) -> None:
    if _shared_pool(options):
        api.DisablePerSessionThreads(native)  # so that it uses the environment's pool
        return
    # By default the runtime would pin a worker to each core of the machine, even to those that
    # this process may not use.
    api.SetIntraOpNumThreads(native, options.intra_op_threads or default_thread_count())
    if options.execution_mode is ExecutionMode.PARALLEL:
        count = options.inter_op_threads or count_in_variable("INTER") or default_thread_count()
        api.SetInterOpNumThreads(native, count)


def _config_entries(options: SessionOptions, model: RuntimeModel) -> dict[str, object]:
    """The settings that the C API takes as text. The user's own `config` wins over ours."""
    switches = {
        "session.strict_shape_type_inference": options.strict_shape_inference,
        "optimization.enable_cast_chain_elimination": options.cast_chain_elimination,
        "session.disable_model_compile": not options.allow_compilation,
        "session.disable_cpu_ep_fallback": not options.cpu_fallback,
        "session.use_env_allocators": shared_arena_limit(options) is not None,
    }
    entries: dict[str, object] = {key: "1" for key, is_on in switches.items() if is_on}
    entries["session.load_model_format"] = "ORT" if model.source.ort_format else "ONNX"
    if options.disabled_optimizers:
        entries[config_keys.DISABLED_OPTIMIZERS] = ";".join(options.disabled_optimizers)
    if model.data is not None:
        # Without this entry, a model given as bytes could read any file under the working
        # directory as its weights. No file can lie under the null device.
        folder = model.data_dir or _NULL_DEVICE
        entries["session.model_external_initializers_file_folder_path"] = str(folder)
    return {**entries, **_spinning_entries(options), **options.config}


def _spinning_entries(options: SessionOptions) -> dict[str, str]:
    allowed = "0" if options.spinning is Spinning.NEVER else "1"
    entries = {
        "session.intra_op.allow_spinning": allowed,
        "session.inter_op.allow_spinning": allowed,
    }
    if options.spinning is Spinning.BRIEF:
        if library.load().release >= _FIRST_RELEASE_WITH_SPIN_DURATION:
            entries["session.intra_op.spin_duration_us"] = _BRIEF_SPIN_MICROSECONDS
            entries["session.inter_op.spin_duration_us"] = _BRIEF_SPIN_MICROSECONDS
        else:
            entries["session.force_spinning_stop"] = "1"  # workers spin only during a run
    return entries
