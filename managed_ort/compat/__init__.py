"""The names of the official `onnxruntime` module, for programs that were written for it.

Use `from managed_ort import compat as onnxruntime`, or call `install()` before other imports.
"""

from typing import TYPE_CHECKING

import managed_ort
from managed_ort.compat import capi, installing, lacking, runtime
from managed_ort.compat.binding import IOBinding
from managed_ort.compat.devices import (
    OrtDevice,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    get_ep_devices,
    register_execution_provider_library,
    unregister_execution_provider_library,
)
from managed_ort.compat.metadata import ModelMetadata, NodeArg
from managed_ort.compat.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    SessionOptions,
)
from managed_ort.compat.run_options import LoraAdapter, RunOptions
from managed_ort.compat.runtime import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
)
from managed_ort.compat.session import InferenceSession
from managed_ort.compat.settings import Defaults
from managed_ort.compat.values import OrtValue

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":  # Reading it starts the runtime, so it is not a constant.
            return runtime.get_version_string()
        raise AttributeError(lacking.message(f"onnxruntime.{name}"))


def install(options: managed_ort.SessionOptions | None = None) -> None:
    """Make `import onnxruntime` give compat's names, from now on and in this process.

    Args:
        options: Defaults for every session. Whatever the program sets itself wins. A later call
            with options replaces them.

    Raises:
        OnnxRuntimeError: The official module has already been imported.
    """
    if not isinstance(options, managed_ort.SessionOptions | None):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise managed_ort.InvalidTypeError(
            f"options: expected managed_ort.SessionOptions, got {kind}"
        )
    names = {name: globals()[name] for name in __all__ if name != "capi"}
    installing.replace_official_module(names, globals()["__getattr__"])
    if options is not None:
        Defaults.options = options


__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelMetadata",
    "NodeArg",
    "OrtDevice",
    "OrtEpDevice",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "install",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "unregister_execution_provider_library",
]
