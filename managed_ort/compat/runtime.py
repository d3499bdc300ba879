"""The official module's functions."""

import operator
import warnings

from managed_ort import InvalidArgumentError, LogLevel, OrtEnv
from managed_ort.compat import failures
from managed_ort.compat.settings import Defaults

_GPU_BUILDS = {"CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider"}
# Every provider that some build of the runtime has, best first. The C API has no such list.
_ALL_PROVIDERS = """
    Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN WebGpu
    Xnnpack CANN Azure CPU
"""


def get_all_providers() -> list[str]:
    """The providers of all builds, best first, whether or not this build has them."""
    return [f"{name}ExecutionProvider" for name in _ALL_PROVIDERS.split()]


def get_available_providers() -> list[str]:
    """The providers of this build, best first."""
    return list(OrtEnv.instance().built_in_providers)


def get_device() -> str:
    """`"GPU"` for a CUDA or ROCm build, and otherwise `"CPU"`."""
    return "CPU" if _GPU_BUILDS.isdisjoint(get_available_providers()) else "GPU"


def get_version_string() -> str:
    """The version of ONNX Runtime, which `__version__` has too."""
    return OrtEnv.instance().version


def get_build_info() -> str:
    """The runtime's own line about its build."""
    return OrtEnv.instance().build_info


def disable_telemetry_events() -> None:
    """Turn telemetry off. It is already off unless `OrtEnv.configure` turned it on."""
    OrtEnv.disable_telemetry()


def set_default_logger_severity(severity: int, /) -> None:
    """Set the least severity to log, from 0 (verbose) to 4 (fatal), for sessions opened later."""
    with failures.as_runtime_error:
        level = LogLevel(operator.index(severity))
    env = OrtEnv.instance()
    try:
        env.log_level = level
    except InvalidArgumentError:
        # The environment accepts the info and verbose levels only before it starts, but a session
        # accepts them at any time.
        env.log_level = LogLevel.WARNING
        Defaults.log_level = level
    else:
        Defaults.log_level = None


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Do nothing, because managed_ort loads pip's CUDA libraries when a session needs them."""
    if directory:
        warnings.warn(
            f"preload_dlls does not read {directory!r}. CUDA's libraries are found in pip's "
            "nvidia packages and on the system loader's path",
            stacklevel=2,
        )
