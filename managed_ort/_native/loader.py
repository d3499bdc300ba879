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


def first_with(symbol: str, file_name: str) -> Path | None:
    """The loaded file in which a library that is loaded next would find a symbol, if any.

    Windows has no global symbols, so there it is the loaded library that has this file name.
    """
    if sys.platform == "win32":
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        handle = find(file_name)
        return file_with(symbol, ctypes.CDLL(file_name, handle=handle)) if handle else None
    everything = ctypes.CDLL(None)
    return file_with(symbol, everything) if hasattr(everything, symbol) else None
