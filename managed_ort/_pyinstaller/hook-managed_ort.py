"""What a frozen application needs, and no import statement shows: the runtime and its plugins."""

from pathlib import Path

from managed_ort._native import library
from managed_ort.environment import plugins
from managed_ort.rewrites.catalog import RULES

_plugins = plugins.package_names()
_folders = {name: library.package_folder(name) for name in _plugins}
if _runtime := library.in_wheel():
    _folders["onnxruntime/capi"] = _runtime.parent

_rules = [f"managed_ort.rewrites.rules.{rule.name}" for rule in RULES]
hiddenimports = ["ml_dtypes", *_rules, *_plugins]
binaries = [
    (str(file), str(Path(destination, file.parent.relative_to(folder))))
    for destination, folder in _folders.items()
    if folder
    for pattern in ("lib*.so*", "*.dylib", "*.dll")
    for file in folder.rglob(pattern)
]
