"""Finding the installed packages that each hold a plugin provider."""

import contextlib
import importlib
import os
import re
import sys
from pathlib import Path

from managed_ort.environment.logs import logger

_NAME = re.compile(r"onnxruntime_(ep_\w+|qnn)")


def package_names() -> list[str]:
    """The names of the installed plugin packages, found by listing the folders of `sys.path`.

    That works in a frozen application too, since a package with a native library is a real folder.
    """
    names: set[str] = set()
    for site in sys.path:
        with contextlib.suppress(OSError), os.scandir(site or ".") as entries:
            names.update(e.name for e in entries if _NAME.fullmatch(e.name) and e.is_dir())
    return sorted(names)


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
