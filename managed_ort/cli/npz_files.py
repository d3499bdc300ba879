"""The command's `.npz` format, which holds any ONNX value and loads without pickle.

A tensor is one entry, under its own name. Any other value is several entries whose names start with
`NAME/`. docs/command-line.md has the table.
"""

import itertools
import os
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from managed_ort import InvalidArgumentError, SparseArray
from managed_ort._untyped import Array, DType, UserData

Entry = tuple[str, Array]

# numpy pads every string to the longest, with four bytes to a character. We accept a padded length
# of this many times the real one, plus this many characters (64 MB).
_MOST_PADDING_RATIO = 16
_MOST_PADDING = 16 << 20


def destination(argument: str, files_read: Iterable[Path]) -> Path:
    """The path for `--output`. It is checked before the run, so that a long run is not wasted."""
    path = Path(os.path.realpath(os.path.expanduser(argument)))
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidArgumentError(f"--output: {argument!r} is not a file in a folder that exists")
    if path.exists():
        for file in files_read:
            if file.exists() and path.samefile(file):
                raise InvalidArgumentError(
                    f"--output would overwrite {str(file)!r}, which this run reads"
                )
    return path


def write(path: Path, outputs: Mapping[str, UserData]) -> None:
    """Save values by name. An existing file is replaced only once the new one is complete."""
    entries = [entry for name, value in outputs.items() for entry in _entries_of(name, value)]
    names = [name for name, _ in entries]
    has_duplicates = len(set(names)) < len(names)
    leaves_its_folder = any(".." in name.replace("\\", "/").split("/") for name in names)
    if has_duplicates or leaves_its_folder:
        raise InvalidArgumentError(f"these output names cannot be entries of one archive: {names}")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        # np.savez takes names as keywords, so it could not save an output that is called "file".
        with zipfile.ZipFile(draft, "w") as archive:
            for name, array in entries:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    np.save(stream, array, allow_pickle=False)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def is_numpy_type(dtype: DType) -> bool:
    """False for the types of ml_dtypes, such as bfloat16, which a `.npy` file cannot name."""
    return dtype.type.__module__ == "numpy"


def widened(array: Array) -> Array:
    """The same numbers in a type that numpy itself has."""
    if is_numpy_type(array.dtype):
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def _entries_of(name: str, value: UserData) -> Iterator[Entry]:
    if isinstance(value, np.ndarray) and value.dtype == object:
        yield from _entries_of_strings(name, value)
    elif isinstance(value, np.ndarray):
        yield name, widened(value)
    elif isinstance(value, SparseArray):
        # A sparse output can only come from an initializer, so it is always in COO format.
        yield f"{name}/data", widened(value.data)
        yield f"{name}/coords", np.array(value.coords)
        yield f"{name}/shape", np.array(value.shape)
    elif isinstance(value, dict):
        yield from _entries_of_items(f"{name}/keys", value)
        yield from _entries_of_items(f"{name}/values", value.values())
    elif value and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
        yield from _entries_of_items(f"{name}/keys", value[0])
        yield f"{name}/values", np.array([list(row.values()) for row in value], np.float32)
    elif value is not None:
        for index, item in enumerate(value):
            yield from _entries_of(f"{name}/{index}", item)


def _entries_of_items(name: str, items: Collection[UserData]) -> Iterator[Entry]:
    is_text = any(isinstance(item, str) for item in items)
    return _entries_of(name, np.array(list(items), object if is_text else None))


def _entries_of_strings(name: str, strings: Array) -> Iterator[Entry]:
    """An array of numpy's strings, or UTF-8 bytes where that would be huge or drop final NULs."""
    lengths = [len(text) for text in strings.flat]
    padded_length = len(lengths) * max(lengths, default=0)
    is_compact = padded_length < _MOST_PADDING_RATIO * sum(lengths) + _MOST_PADDING
    if is_compact and not any(text.endswith("\0") for text in strings.flat):
        yield name, strings.astype(str)
        return
    encoded = [text.encode() for text in strings.flat]
    yield f"{name}/utf8", np.frombuffer(b"".join(encoded), np.uint8)
    yield f"{name}/ends", np.cumsum([len(each) for each in encoded]).reshape(strings.shape)


def owner_of(entry_name: str, names: Collection[str]) -> str | None:
    """Which of `names` an entry is a part of. For `"y/0/keys"` that may be `"y"`."""
    while entry_name not in names:
        entry_name, slash, _ = entry_name.rpartition("/")
        if not slash:
            return None
    return entry_name


def value_named(name: str, entries: Mapping[str, Array]) -> UserData:
    """Rebuild a value that `write` saved, or return None if there is no entry for it."""
    if name in entries:
        array = entries[name]
        return array.astype(object) if array.dtype.kind == "U" else array
    if f"{name}/utf8" in entries:
        return _strings_from(entries[f"{name}/utf8"].tobytes(), entries[f"{name}/ends"])
    if f"{name}/coords" in entries:
        data = entries[f"{name}/data"]
        dense = np.zeros(entries[f"{name}/shape"], data.dtype)
        dense[tuple(entries[f"{name}/coords"])] = data
        return dense
    if f"{name}/keys" in entries or f"{name}/keys/utf8" in entries:
        keys = value_named(f"{name}/keys", entries).tolist()
        values = value_named(f"{name}/values", entries)
        if values.ndim == 2:
            return [dict(zip(keys, row, strict=True)) for row in values.tolist()]
        return dict(zip(keys, values.tolist(), strict=True))
    return _sequence_named(name, entries)


def _strings_from(utf8: bytes, ends: Array) -> Array:
    spans = itertools.pairwise([0, *ends.ravel().tolist()])
    return np.array([utf8[start:end].decode() for start, end in spans], object).reshape(ends.shape)


def _sequence_named(name: str, entries: Mapping[str, Array]) -> list[UserData] | None:
    items: list[UserData] = []
    while True:
        item_name = f"{name}/{len(items)}"
        # An element is a tensor or a map, so it has one of these entries.
        if not any(item_name + part in entries for part in ("", "/utf8", "/keys", "/keys/utf8")):
            return items or None
        items.append(value_named(item_name, entries))
