"""Turning `SessionOptions` and `RunOptions` into the runtime's own."""

import enum
import os
from pathlib import Path

from managed_ort._native import api, library
from managed_ort._native.handles import Handle
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.threads import count_in_variable, default_thread_count
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError
from managed_ort.loading.arena import SHRINK_SETTING
from managed_ort.loading.files import require_folder
from managed_ort.loading.source import Content
from managed_ort.options.run import RunOptions
from managed_ort.options.session import ExecutionMode, SessionOptions, Spinning

_SPIN_MICROSECONDS = "200"
_FIRST_WITH_SPIN_DURATION = (1, 26)

_SETTERS = {  # called with the field's value, unless that is None
    "execution_mode": "SetSessionExecutionMode",
    "graph_optimization": "SetSessionGraphOptimizationLevel",
    "deterministic_compute": "SetDeterministicCompute",
    "optimized_model_path": "SetOptimizedModelFilePath",
    "profile_prefix": "EnableProfiling",
    "log_id": "SetSessionLogId",
    "log_level": "SetSessionLogSeverityLevel",
    "log_verbosity": "SetSessionLogVerbosityLevel",
}
_DISABLERS = {"cpu_arena": "DisableCpuMemArena", "memory_pattern": "DisableMemPattern"}
_OVERRIDES = {
    "free_dimensions": "AddFreeDimensionOverrideByName",
    "free_dimensions_by_denotation": "AddFreeDimensionOverride",
}
_SWITCHES = {  # an entry that is set to 1 when a field has this value
    "session.strict_shape_type_inference": ("strict_shape_inference", True),
    "optimization.enable_cast_chain_elimination": ("cast_chain_elimination", True),
    "session.disable_model_compile": ("allow_compilation", False),
    "session.disable_cpu_ep_fallback": ("cpu_fallback", False),
}


def build(options: SessionOptions, content: Content) -> Handle:
    """Everything but the providers and the shared initializers."""
    native: Handle = api.CreateSessionOptions()
    for field, setter in _SETTERS.items():
        if (value := getattr(options, field)) is not None:
            getattr(api, setter)(native, value.value if isinstance(value, enum.Enum) else value)
    for field, disabler in _DISABLERS.items():
        if not getattr(options, field):
            getattr(api, disabler)(native)
    for field, override in _OVERRIDES.items():
        for name, size in getattr(options, field).items():
            getattr(api, override)(native, name, size)
    _set_threads(native, options)
    for key, value in _entries(options, content).items():
        api.AddSessionConfigEntry(native, key, value)
    for file in options.custom_op_libraries:
        try:
            api.RegisterCustomOpsLibrary_V2(native, file)
        except OnnxRuntimeError as error:
            raise InvalidArgumentError(f"custom_op_libraries: {error}") from None
    return native


def arena_limit(options: SessionOptions) -> int | None:
    """That of the shared arena, if a session with these options uses it."""
    return OrtEnv._arena_limit if options.cpu_arena else None


def _set_threads(native: Handle, options: SessionOptions) -> None:
    if OrtEnv._thread_pool and not (options.intra_op_threads or options.inter_op_threads):
        api.DisablePerSessionThreads(native)
        return
    # Left at 0, the runtime counts the machine's cores and pins a worker to each.
    api.SetIntraOpNumThreads(native, options.intra_op_threads or default_thread_count())
    if options.execution_mode is ExecutionMode.PARALLEL:
        asked = options.inter_op_threads or count_in_variable("INTER")
        api.SetInterOpNumThreads(native, asked or default_thread_count())


def _entries(options: SessionOptions, content: Content) -> dict[str, object]:
    entries: dict[str, object] = {
        key: "1" for key, (field, value) in _SWITCHES.items() if getattr(options, field) is value
    }
    entries["session.load_model_format"] = "ORT" if content.ort_format else "ONNX"
    if arena_limit(options):
        entries["session.use_env_allocators"] = "1"
    if options.disabled_optimizers:
        entries["optimization.disable_specified_optimizers"] = ";".join(options.disabled_optimizers)
    if content.data is not None:
        # No file can lie under the null device. Unset, this would be the working directory.
        folder = content.data_dir or (r"\\.\NUL" if os.name == "nt" else os.devnull)
        entries["session.model_external_initializers_file_folder_path"] = str(folder)
    for pool in ("session.intra_op", "session.inter_op"):
        entries[f"{pool}.allow_spinning"] = "0" if options.spinning is Spinning.NEVER else "1"
        if options.spinning is Spinning.BRIEF:
            if library.load().release >= _FIRST_WITH_SPIN_DURATION:
                entries[f"{pool}.spin_duration_us"] = _SPIN_MICROSECONDS
            else:
                entries["session.force_spinning_stop"] = "1"
    return entries | dict(options.config)


def for_run(options: RunOptions | None, has_arena: bool) -> Handle:
    handle = api.CreateRunOptions()
    if options is None:
        return handle
    for setter, value in (
        (api.RunOptionsSetRunTag, options.tag),
        (api.RunOptionsSetRunLogSeverityLevel, getattr(options.log_level, "value", None)),
        (api.RunOptionsSetRunLogVerbosityLevel, options.log_verbosity),
    ):
        if value is not None:
            setter(handle, value)
    if prefix := options.profile_prefix:
        require_folder("profile_prefix", Path(prefix))
        api.RunOptionsEnableProfiling(handle, prefix)
    shrink = dict([SHRINK_SETTING] if options.shrink_arena and has_arena else [])
    for key, setting in {**shrink, **options.config}.items():
        api.AddRunConfigEntry(handle, key, setting)
    return handle
