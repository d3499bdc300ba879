"""Asking the system's loader what it has loaded."""

import ctypes
import os
import sys
from pathlib import Path


def file_with(symbol: str, library: ctypes.CDLL) -> Path:
    """The file in which a loaded library finds one of its symbols."""
    if sys.platform == "win32":
        import _winapi

        return Path(_winapi.GetModuleFileName(library._handle))
    info = (ctypes.c_char_p * 4)()  # Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(library[symbol], info)
    return Path(os.fsdecode(info[0] or b"")).absolute()
