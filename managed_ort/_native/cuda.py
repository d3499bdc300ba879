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

    A copy that is loaded already, or that the system's loader finds, wins over pip's. If one fails
    to load, the provider's own failure names it.
    """
    for file in _pip_libraries(capi):
        for attempt in file.name, str(file):
            with contextlib.suppress(OSError):
                ctypes.CDLL(attempt, winmode=0 if attempt == file.name else None)
                break


def _pip_libraries(capi: Path) -> Iterator[Path]:
    """Each after those that it needs."""
    try:
        build = (capi / "build_and_package_info.py").read_text("utf-8")
    except OSError:
        return
    if not (version := re.search(r"cuda_version = .(\d+)", build)):
        return
    major = int(version[1])
    roots = [Path(site, "nvidia").absolute() for site in (str(capi.parent.parent), *sys.path)]
    for component, name, number in (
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
        if sys.platform == "win32":  # where cuDNN does not find its own parts
            pattern = f"{folder}/bin/**/{name}*64_{number}.dll"
        yield from next(filter(None, (sorted(root.glob(pattern)) for root in roots)), [])
