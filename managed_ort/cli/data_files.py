"""Reads the `.npy`, `.npz` and JSON files that hold inputs or expected outputs.

The contents decide the format, whatever the file's name is. Nothing here unpickles.
"""

import contextlib
import io
import json
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from managed_ort import InvalidArgumentError
from managed_ort._untyped import Array, UserData
from managed_ort.cli import npz_files

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK"
# How JSON starts, even when it has a comment or is still inside a Markdown fence.
_LIKE_JSON = ("{", "[", '"', "//", "/*", "```")
_OTHER_FORMAT = (
    "it is not a .npy, .npz or JSON file. The command does not decode images, audio, tables or "
    "PyTorch's files. Prepare the array as the model expects it, and save it with numpy.save"
)


class Archive:
    """An open `.npz` file. An entry is decompressed only when its value is asked for."""

    def __init__(self, path: Path, entries: Mapping[str, Array]) -> None:
        self._path = path
        self._entries = entries

    def value_names(self, known: Collection[str]) -> list[str]:
        """The saved values in order. If `y` is known, entries such as `y/0` count as `y`."""
        names = (npz_files.owner_of(entry, known) or entry for entry in self._entries)
        return list(dict.fromkeys(names))

    def value(self, name: str) -> UserData:
        """One saved value, in the form that `to_python()` gives."""
        with _reading(self._path):
            value = npz_files.value_named(name, self._entries)
            if value is None:
                raise ValueError(f"the entries under {name!r} do not form a value")
            return value


def path_of(argument: str) -> Path:
    # Path.expanduser raises for an unknown user, where this leaves the text as it is.
    return Path(os.path.expanduser(argument))


def read(path: Path) -> UserData:
    """An array for a `.npy` file, an `Archive` for a `.npz` file, or the parsed JSON."""
    contents = path.read_bytes()  # Reading it only once lets the file be a pipe.
    with _reading(path):
        if not contents.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
            return _parse_json_file(contents)
        loaded = np.load(io.BytesIO(contents), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        if not all(name.endswith(".npy") for name in loaded.zip.namelist()):
            raise ValueError(_OTHER_FORMAT)
        return Archive(path, loaded)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib, numpy and json each raise classes of their own.
        cause = str(error)
        if "pickle" in cause:
            cause = "it holds pickled objects, which are never loaded"
        raise InvalidArgumentError(f"cannot read {str(path)!r}: {cause}") from None


def _parse_json_file(contents: bytes) -> UserData:
    try:
        return parse_json(contents)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        start = contents[:256].decode(json.detect_encoding(contents), "replace").lstrip()
        if not start.startswith(_LIKE_JSON):
            raise ValueError(_OTHER_FORMAT if contents.strip() else "it is empty") from None
        if isinstance(error, UnicodeDecodeError):
            line = contents.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is not valid UTF-8. Save the file as UTF-8") from None
        raise ValueError(f"it is not valid JSON: {error}") from None


def parse_json(text: str | bytes) -> UserData:
    """Parse JSON, but refuse a repeated key and a number that would become infinity."""
    return json.loads(text, object_pairs_hook=without_repeats, parse_float=_finite_float)


def _finite_float(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise ValueError(f"{text:.40} is too large for any float")
    return number


def without_repeats(pairs: Iterable[tuple[UserData, UserData]]) -> dict[UserData, UserData]:
    """Like `dict(pairs)`, but a repeated key is an error."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise InvalidArgumentError(f"{key!r} is given twice")
        found[key] = value
    return found
