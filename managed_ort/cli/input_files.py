"""Reading `--input` files and literals. Nothing here unpickles."""

import io
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    NodeMetadata,
    OnnxValueType,
    TensorElementType,
)
from managed_ort._untyped import UserData
from managed_ort.errors import unknown_name

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")
_LIKE_A_FILE = r"[/\\]|\.[A-Za-z]\w*$"


def read_inputs(specifications: Iterable[str], session: InferenceSession) -> dict[str, UserData]:
    nodes = {**session.input_metadata, **session.overridable_initializer_metadata}
    pairs: list[tuple[str, UserData]] = []
    for specification in specifications:
        name, spelled = _split(specification, nodes)
        if name is not None and name not in nodes:
            raise InvalidArgumentError(unknown_name("input", name, nodes))
        if name is not None and not _exists(spelled):
            data = _literal(spelled, nodes[name])
        else:
            data = _read(_path(spelled), nodes.keys() if name is None else ())
        if name is not None:
            pairs.append((name, data))
        elif isinstance(data, dict):
            pairs += data.items()
        elif len(session.input_names) == 1:
            pairs.append((session.input_names[0], data))
        else:
            raise InvalidArgumentError(f"say which input {spelled!r} is, with --input NAME=FILE")
    return {name: _with_keys(data, nodes.get(name)) for name, data in _unique(pairs).items()}


def files_named(specifications: Iterable[str], session: InferenceSession) -> list[Path]:
    names = [*session.input_names, *session.overridable_initializer_metadata]
    spellings = [_split(specification, names)[1] for specification in specifications]
    return [_path(spelled) for spelled in spellings if _exists(spelled)]


def _split(specification: str, names: Iterable[str]) -> tuple[str | None, str]:
    """Both a name and a path may hold `=`, so the model's own names decide."""
    if matches := [name for name in names if specification.startswith(f"{name}=")]:
        name = max(matches, key=len)
        return name, specification[len(name) + 1 :]
    name, equals, file = specification.partition("=")
    if equals and not _exists(specification):
        return name, file
    return None, specification


def _exists(spelled: str) -> bool:
    return os.path.exists(os.path.expanduser(spelled))  # noqa: PTH110 (a long literal is no error)


def _literal(spelled: str, node: NodeMetadata) -> UserData:
    """JSON, or for strings any text that does not look like a file. One value takes any rank."""
    tensor = node.contained if node.value_type is OnnxValueType.OPTIONAL else node
    assert tensor
    is_text = tensor.element_type is TensorElementType.STRING
    data: UserData = spelled
    if not is_text or spelled.startswith(('"', "[")) or re.search(_LIKE_A_FILE, spelled):
        try:
            data = _from_json(spelled)
        except (ValueError, RecursionError) as error:
            quoting = " (text like this goes in double quotes)" * is_text
            raise InvalidArgumentError(
                f"input {node.name!r}: {spelled!r:.200} is not a file, nor JSON{quoting}: {error}"
            ) from None
    if not isinstance(data, list | dict | None):  # a single value takes the input's rank
        for _ in tensor.shape or ():
            data = [data]
    return data


def _from_json(text: str | bytes) -> UserData:
    return json.loads(text, object_pairs_hook=_unique, parse_float=_finite)


def _path(spelled: str) -> Path:
    return Path(os.path.expanduser(spelled))


def _read(file: Path, names: Collection[str]) -> UserData:
    contents = file.read_bytes()  # once, so that a pipe will do
    try:
        if not contents.startswith(_NUMPY_MAGIC):
            return _from_json(contents)
        loaded = np.load(io.BytesIO(contents), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        unknown = [name for name in loaded.files if name not in names]
        if not unknown:  # before anything is expanded, perhaps a thousandfold
            return dict(loaded)
    except Exception as error:  # each layer of a damaged file has its own kind
        cause = (
            "it holds pickled objects, which are never loaded" if "pickle" in str(error) else error
        )
        raise InvalidArgumentError(
            f"cannot read {str(file)!r} as .npy, .npz or .json: {cause}"
        ) from None
    if not names:
        raise InvalidArgumentError(f"{str(file)!r} names its arrays itself; leave out NAME=")
    raise InvalidArgumentError(f"{str(file)!r}: {unknown_name('input', unknown[0], names)}")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text:.40} is too large for any float")
    return number


def _unique(pairs: Iterable[tuple[UserData, UserData]]) -> dict[UserData, UserData]:
    found = {}
    for name, data in pairs:
        if name in found:
            raise InvalidArgumentError(f"{name!r} is given twice")
        found[name] = data
    return found


def _with_keys(data: UserData, node: NodeMetadata | None) -> UserData:
    """JSON spells every key as a string, even where the model wants integers."""
    if node is None or node.contained is None:
        return data
    if isinstance(data, list):
        return [_with_keys(item, node.contained) for item in data]
    if isinstance(data, Mapping) and node.key_type is TensorElementType.INT64:
        try:
            return _unique((int(key), value) for key, value in data.items())
        except ValueError as error:
            raise InvalidArgumentError(f"the keys of {node} must be integers: {error}") from None
    return data
