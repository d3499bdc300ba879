"""The CUDA and cuDNN libraries that pip installs, where the system's loader does not look."""

import contextlib
import ctypes
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path


@functools.cache
def preload(capi: Path) -> None:
    """Load what the providers in a wheel's `capi` folder will ask for by name.

    Each library is tried by its name first, so that a copy which is loaded already, or which the
    system's loader finds, wins over pip's. A failure is ignored here, since the provider's own
    error will name the library.
    """
    for file in _pip_libraries(capi):
        for attempt in file.name, str(file):
            with contextlib.suppress(OSError):
                ctypes.CDLL(attempt, winmode=0 if attempt == file.name else None)
                break


def _pip_libraries(capi: Path) -> Iterator[Path]:
    """The installed libraries for this build's CUDA version, each after those that it needs."""
    try:
        build = (capi / "build_and_package_info.py").read_text("utf-8")
    except OSError:
        return
    version = re.search(r"cuda_version = .(\d+)", build)
    if not version:
        return
    major = int(version[1])
    roots = [Path(site, "nvidia").absolute() for site in (str(capi.parent.parent), *sys.path)]
    for component, name, number in (  # the package's folder, the library's name, and its version
        ("cuda_runtime", "cudart", major),
        ("cublas", "cublasLt", major),
        ("cublas", "cublas", major),
        ("cuda_nvrtc", "nvrtc", major),
        ("curand", "curand", 10),
        ("cufft", "cufft", major - 1),
        ("cudnn", "cudnn", 9),
    ):
        folder = f"cu{major}" if major >= 13 and name != "cudnn" else component
        pattern = f"{folder}/lib/lib{name}.so.{number}"
        if sys.platform == "win32":  # there cuDNN cannot find its own parts, so `*` includes them
            pattern = f"{folder}/bin/**/{name}*64_{number}.dll"
        for root in roots:
            if files := sorted(root.glob(pattern)):
                yield from files
                break
