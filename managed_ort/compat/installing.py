"""Makes `import onnxruntime` give compat.

Only the modules that would load the official extension are replaced. The replacement package keeps
the wheel's folder as its path. So managed_ort still finds the runtime's library there, and the
wheel's Python tools, such as `onnxruntime.quantization`, import as usual and run on compat.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from managed_ort import OnnxRuntimeError
from managed_ort.compat import lacking
from managed_ort.compat.capi import onnxruntime_pybind11_state

_PACKAGE = "onnxruntime"
_CAPI = "onnxruntime.capi"
# The official extension, and the two modules that import it directly.
_EXTENSION_MODULES = (
    "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
)
_EXCEPTION_CLASSES = {
    name: kind for name, kind in vars(onnxruntime_pybind11_state).items() if isinstance(kind, type)
}
# The official module's functions start with one of these, and none of its submodules does.
_FUNCTION_PREFIXES = (
    "copy_",
    "create_",
    "enable_",
    "get_",
    "has_",
    "print_",
    "register_",
    "set_",
    "unregister_",
)


class _Importer:
    """Finds and loads the replaced modules, as an entry of `sys.meta_path`."""

    def __init__(self, names: Mapping[str, object], fallback: Callable[[str], object]) -> None:
        self._names = names
        self._fallback = fallback
        # There may be no wheel, if the runtime's library comes from somewhere else.
        wheel = importlib.util.find_spec(_PACKAGE)
        self._wheel_folder = Path(wheel.origin).parent if wheel and wheel.origin else None

    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        if name in _EXTENSION_MODULES:
            return ModuleSpec(name, self, origin="managed_ort.compat")  # type: ignore[arg-type]
        if name in (_PACKAGE, _CAPI):
            return self._package_spec(name)
        # When `from onnxruntime import Name` meets an AttributeError, Python discards its message
        # and tries `Name` as a submodule. Raising here is the only way to explain what is lacking.
        parent, _, last = name.rpartition(".")
        if parent == _PACKAGE and (last[:1].isupper() or last.startswith(_FUNCTION_PREFIXES)):
            raise ImportError(lacking.message(name), name=name)
        return None

    def _package_spec(self, name: str) -> ModuleSpec:
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if self._wheel_folder is not None:
            folder = self._wheel_folder / "capi" if name == _CAPI else self._wheel_folder
            spec.origin = str(folder / "__init__.py")
            spec.has_location = True
            spec.submodule_search_locations = [str(folder)]
        return spec

    def get_resource_reader(self, name: str) -> object:
        """Let `importlib.resources` find the wheel's files."""
        return SourceFileLoader(name, sys.modules[name].__file__ or "").get_resource_reader(name)

    def create_module(self, _spec: ModuleSpec) -> None:
        """Return None, which asks Python to create an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _CAPI:
            for name in _EXTENSION_MODULES:
                importlib.import_module(name)
            return
        vars(module).update(self._names, __getattr__=self._fallback)
        if module.__name__ == _PACKAGE:
            importlib.import_module(_CAPI)
        else:
            vars(module).update(_EXCEPTION_CLASSES)
            # Without a file, the error of a failed `from ... import` says "unknown location".
            module.__file__ = onnxruntime_pybind11_state.__file__


def replace_official_module(names: Mapping[str, object], fallback: Callable[[str], object]) -> None:
    """Serve `names` as the `onnxruntime` package, with `fallback` as its `__getattr__`.

    A second call does nothing.
    """
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    if _PACKAGE in sys.modules:
        raise OnnxRuntimeError(
            "too late: onnxruntime has been imported. Call compat.install() before importing it "
            "or any package that uses it. `python -X importtime` shows which one did."
        )
    sys.meta_path.insert(0, _Importer(names, fallback))
    importlib.import_module(_PACKAGE)
