"""Finding and loading the shared library, once per process."""

import contextlib
import ctypes
import functools
import importlib.util
import itertools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from managed_ort._native import wheels
from managed_ort._native.loader import file_with
from managed_ort._untyped import CData
from managed_ort.errors import LibraryError

API_VERSION = 24
_PATH_VARIABLE = "MANAGED_ORT_LIBRARY"
_FILE_PATTERNS = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")


class Settings:
    """What must be decided before the library loads."""

    path: Path | None = None  # the user's choice of library, as `named` returns it
    telemetry = False
    # Set for verbose log levels. The runtime then logs while it holds its own locks, and logging
    # needs the GIL. A call that kept the GIL while it waited for such a lock would deadlock.
    always_release_gil = False


class Library(NamedTuple):
    path: Path
    version: str
    exports: ctypes.CDLL
    functions: CData  # the OrtApi struct, as an array of addresses

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)


class _ApiBase(ctypes.Structure):
    _fields_ = (
        ("GetApi", ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)),
        ("GetVersionString", ctypes.PYFUNCTYPE(ctypes.c_char_p)),
    )


def package_folder(package: str) -> Path | None:
    """Where a package is installed, found without importing it."""
    with contextlib.suppress(ValueError):  # raised for an entry in `sys.modules` with no spec
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            return Path(spec.origin).parent
    return None


def named(spelled: str) -> Path:
    """The library that a user's setting means.

    A bare name that is not a file in the current folder is left as it is, for the system's loader
    to search for. Anything else becomes an absolute path.
    """
    path = Path(os.path.expanduser(spelled))
    return path if spelled == path.name and not path.is_file() else path.absolute()


def in_wheel() -> Path | None:
    """The library of the `onnxruntime` package, even if `sys.modules` has another by that name."""
    on_path = (Path(entry, "onnxruntime") for entry in sys.path)
    for folder in itertools.chain(filter(None, [package_folder("onnxruntime")]), on_path):
        for pattern in _FILE_PATTERNS:
            # Wheels of different builds overwrite each other's Python files, but leave
            # differently numbered libraries behind. The last one installed is the live one.
            if found := list(folder.glob(f"capi/{pattern}")):
                return max(found, key=lambda file: file.stat().st_ctime).absolute()
    return None


def is_loaded() -> bool:
    return load.cache_info().currsize > 0


@functools.cache
def load() -> Library:
    path = _locate()
    if not Settings.telemetry:
        # DisableTelemetryEvents is too late: by then the runtime has started its uploader.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        exports = ctypes.CDLL(str(path))
        exports.OrtGetApiBase.restype = ctypes.POINTER(_ApiBase)
    except (OSError, AttributeError) as error:
        raise _failure(f"cannot load {path} as ONNX Runtime: {error}") from None
    base = exports.OrtGetApiBase().contents
    version = base.GetVersionString().decode()
    if release_of(version) < (1, API_VERSION):  # GetApi would print its refusal to stderr
        raise _failure(f"ONNX Runtime {version} at {path} is too old")
    functions = ctypes.cast(base.GetApi(API_VERSION), ctypes.POINTER(ctypes.c_void_p))
    if not path.is_absolute():
        path = file_with("OrtGetApiBase", exports)
    return Library(path, version, exports, functions)


def release_of(version: str) -> tuple[int, ...]:
    """The major and minor numbers of a version: (1, 24) for "1.24.2"."""
    return tuple(map(int, version.split(".")[:2]))


def _locate() -> Path:
    variable = os.environ.get(_PATH_VARIABLE)
    if path := Settings.path or (named(variable) if variable else in_wheel()):
        return path
    raise _failure("the ONNX Runtime library was not found")


def _failure(cause: str) -> LibraryError:
    if getattr(sys, "frozen", False) or "__compiled__" in globals():  # Nuitka sets the second
        remedy = "Bundle the libraries in onnxruntime/capi (Nuitka: --include-module=onnxruntime)"
    else:
        # The advice is for the first folder on the path that has a build of the runtime.
        builds = next(filter(None, (wheels.installed(Path(site)) for site in sys.path)), {})
        remedy = f"Run {wheels.reinstalling(builds, f'>=1.{API_VERSION}')}"
    return LibraryError(
        f"{cause}. {remedy}, or point {_PATH_VARIABLE} at the runtime's shared library."
    )
