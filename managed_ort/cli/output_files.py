"""Writing results as a `.npz` file that loads without pickle."""

import os
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from managed_ort import InvalidArgumentError
from managed_ort._untyped import Array, UserData

_MOST_PADDING = 16 << 20  # characters, or 64 MB


def destination(spelled: str, read: Iterable[Path]) -> Path:
    """Where to write, checked before the run so that a long one is not wasted."""
    path = Path(os.path.realpath(os.path.expanduser(spelled)))
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidArgumentError(f"--output: {spelled!r} is not a file in a folder that exists")
    for file in read if path.exists() else ():
        if file.exists() and path.samefile(file):
            raise InvalidArgumentError(
                f"--output would overwrite {str(file)!r}, which this run reads"
            )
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
    """The same numbers in a type that numpy itself has."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def _flatten(name: str, value: UserData) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield from _strings(name, value) if value.dtype == object else [(name, storable(value))]
    elif hasattr(value, "toarray"):  # a sparse tensor, which a model can only store, and so is COO
        yield f"{name}/data", storable(value.data)
        yield f"{name}/coords", np.array(value.coords)
        yield f"{name}/shape", np.array(value.shape)
    elif isinstance(value, dict):
        yield from _column(f"{name}/keys", value)
        yield from _column(f"{name}/values", value.values())
    elif value and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
        yield from _column(f"{name}/keys", value[0])
        yield f"{name}/values", np.array([list(row.values()) for row in value], np.float32)
    else:
        for index, item in enumerate(value or ()):
            yield from _flatten(f"{name}/{index}", item)


def _column(name: str, items: Collection[UserData]) -> Iterator[tuple[str, Array]]:
    text = any(isinstance(item, str) for item in items)
    return _flatten(name, np.array(list(items), object if text else None))


def _strings(name: str, strings: Array) -> list[tuple[str, Array]]:
    """numpy pads each string to the longest, and drops NULs at the end. Failing that, UTF-8."""
    lengths = [len(text) for text in strings.flat]
    padded = len(lengths) * max(lengths, default=0)
    if padded < 16 * sum(lengths) + _MOST_PADDING and not any(
        text.endswith("\0") for text in strings.flat
    ):
        return [(name, strings.astype(str))]
    encoded = [text.encode() for text in strings.flat]
    ends = np.cumsum([len(each) for each in encoded]).reshape(strings.shape)
    return [(f"{name}/utf8", np.frombuffer(b"".join(encoded), np.uint8)), (f"{name}/ends", ends)]
