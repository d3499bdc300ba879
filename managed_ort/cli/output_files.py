"""Writing results as a `.npz` file that loads without pickle."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from managed_ort import InvalidArgumentError
from managed_ort._untyped import Array, UserData


def destination(spelled: str, model: str) -> Path:
    """Where to write, checked before the run so that a long one is not wasted."""
    path = Path(os.path.realpath(os.path.expanduser(spelled)))
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidArgumentError(f"--output: {spelled!r} is not a file in a folder that exists")
    if path == Path(os.path.realpath(os.path.expanduser(model))):
        raise InvalidArgumentError("--output would overwrite the model")
    return path


def write(path: Path, outputs: Mapping[str, UserData]) -> None:
    """The file is replaced only once the new one is whole."""
    arrays = [pair for name, value in outputs.items() for pair in _flatten(name, value)]
    names = [name for name, _ in arrays]
    if len(set(names)) < len(names) or any(
        ".." in name.replace("\\", "/").split("/") for name in names
    ):
        raise InvalidArgumentError(f"these output names cannot be entries of one archive: {names}")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with zipfile.ZipFile(draft, "w") as archive:  # np.savez reserves some names for itself
            for name, array in arrays:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array, allow_pickle=False)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def storable(array: Array) -> Array:
    """The same values in a type that numpy itself has."""
    if array.dtype == object:
        if any(text.endswith("\0") for text in array.flat):
            raise InvalidArgumentError("a .npz file cannot hold a string that ends in NUL")
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def _flatten(name: str, value: UserData) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield name, storable(value)
    elif isinstance(value, dict):
        yield f"{name}/keys", np.array(list(value))
        yield f"{name}/values", np.array(list(value.values()))
    elif value and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
        yield f"{name}/keys", np.array(list(value[0]))
        yield f"{name}/values", np.array([list(row.values()) for row in value], np.float32)
    else:
        for index, item in enumerate(value or ()):
            yield from _flatten(f"{name}/{index}", item)
