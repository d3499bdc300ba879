"""Providers that the runtime keeps in files beside it, such as CUDA and OpenVINO."""

import contextlib
import sys
from pathlib import Path

from managed_ort._native import cuda, library, loader
from managed_ort.errors import ProviderUnavailableError

_FILE = (
    "onnxruntime_providers_%s.dll" if sys.platform == "win32" else "libonnxruntime_providers_%s.so"
)
_BRIDGE = _FILE % "shared"  # the library through which such a provider calls the runtime


def find(short_name: str) -> Path | None:
    """The file of a provider such as `cuda`, if this build of the runtime has one."""
    file = library.load().path.with_name(_FILE % short_name)
    return file if file.is_file() else None


def prepare(file: Path) -> None:
    """Call this before the runtime loads a provider's file. It does nothing for a plugin."""
    if file.with_name(_BRIDGE).is_file():
        _check_bridge()
        if file.name in (_FILE % "cuda", _FILE % "tensorrt"):
            cuda.preload(file.parent)


def _check_bridge() -> None:
    """Refuse to go on if another copy of the runtime has loaded its own bridge.

    A provider calls whichever bridge was loaded first, and crashes if that is from another build.
    """
    first = loader.first_with("Provider_GetHost", _BRIDGE)
    if not first:
        return
    with contextlib.suppress(OSError):
        if first.samefile(library.load().path.with_name(_BRIDGE)):
            return
    raise ProviderUnavailableError(
        f"another ONNX Runtime, in {first.parent}, was loaded first, and the provider would call "
        "that one. Install the build in its place, or do not `import onnxruntime` beforehand"
    )
