"""Standing in for the `onnxruntime` package.

Only the modules that would load the official extension are replaced. The stand-in keeps the
wheel's folder as its own, so the core finds the library there, and `onnxruntime.quantization` and
the wheel's other tools import as usual and run on the adapter.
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

_TOP, _CAPI = "onnxruntime", "onnxruntime.capi"
_BINDINGS = [
    f"{_CAPI}.{name}"
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
]
_EXCEPTIONS = {
    name: kind for name, kind in vars(onnxruntime_pybind11_state).items() if isinstance(kind, type)
}
_FUNCTIONS = ("copy_", "create_", "enable_", "get_", "has_", "print_", "register_", "set_", "unreg")


class _StandIn:
    """The finder and the loader of the replaced modules."""

    def __init__(self, names: Mapping[str, object], missing: Callable[[str], object]) -> None:
        self._names = {name: each for name, each in names.items() if name != "capi"}
        self._missing = missing
        wheel = importlib.util.find_spec(_TOP)  # absent if the library comes from elsewhere
        self._folder = Path(wheel.origin).parent if wheel and wheel.origin else None

    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        if name in _BINDINGS:
            return ModuleSpec(name, self, origin="managed_ort.compat")  # type: ignore[arg-type]
        if name in (_TOP, _CAPI):
            spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
            if self._folder:
                folder = self._folder.joinpath(*name.split(".")[1:])
                spec.origin, spec.has_location = str(folder / "__init__.py"), True
                spec.submodule_search_locations = [str(folder)]
            return spec
        # `from onnxruntime import Name` drops the text of an AttributeError, but first tries the
        # name as a submodule. No real one is spelled like a class or like these functions.
        parent, _, last = name.rpartition(".")
        if parent == _TOP and (last[:1].isupper() or last.startswith(_FUNCTIONS)):
            raise ImportError(lacking.message(name), name=name)
        return None

    def get_resource_reader(self, name: str) -> object:
        """For `importlib.resources`, which then finds the wheel's files."""
        return SourceFileLoader(name, sys.modules[name].__file__ or "").get_resource_reader(name)

    def create_module(self, _spec: ModuleSpec) -> None:
        """The usual kind."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _CAPI:
            for name in _BINDINGS:
                importlib.import_module(name)
            return
        vars(module).update(self._names, __getattr__=self._missing)
        if module.__name__ == _TOP:
            importlib.import_module(_CAPI)
        else:
            # With no file of its own, a failed `from ... import` would say "unknown location".
            vars(module).update(_EXCEPTIONS, __file__=onnxruntime_pybind11_state.__file__)


def stand_in(names: Mapping[str, object], missing: Callable[[str], object]) -> None:
    """Serve `names` as the package's, with `missing` as its `__getattr__`. Twice is harmless."""
    if any(isinstance(finder, _StandIn) for finder in sys.meta_path):
        return
    if _TOP in sys.modules:
        raise OnnxRuntimeError(
            "too late: onnxruntime has been imported. Call compat.install() before importing it "
            "or any package that uses it. `python -X importtime` shows which one did."
        )
    sys.meta_path.insert(0, _StandIn(names, missing))
    importlib.import_module(_TOP)
