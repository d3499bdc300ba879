"""Finding the installed packages that each hold a plugin provider."""

import importlib
import pkgutil
from pathlib import Path

from managed_ort.environment.logs import logger


def package_names() -> list[str]:
    names = {module.name for module in pkgutil.iter_modules() if module.ispkg}
    return sorted(n for n in names if n.startswith("onnxruntime_ep_") or n == "onnxruntime_qnn")


def libraries() -> dict[Path, str]:
    """Each plugin's library and provider name, as its own package gives them."""
    found = {}
    for name in package_names():
        try:
            package = importlib.import_module(name)
            found[Path(package.get_library_path()).resolve()] = package.get_ep_name()
        except Exception as error:  # a broken package must not hide the other providers
            logger().warning("cannot use the plugin package %s: %s", name, repr(error))
    return found
