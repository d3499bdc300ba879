"""Reading `--input` files. Nothing here unpickles."""

import io
import json
import math
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from managed_ort import InferenceSession, InvalidArgumentError, NodeMetadata, TensorElementType
from managed_ort._untyped import UserData
from managed_ort.errors import unknown_name

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")


def read_inputs(specifications: Iterable[str], session: InferenceSession) -> dict[str, UserData]:
    nodes = {**session.input_metadata, **session.overridable_initializer_metadata}
    pairs: list[tuple[str, UserData]] = []
    for specification in specifications:
        name, file = _split(specification, nodes)
        data = _read(file, nodes.keys() if name is None else ())
        if name is not None:
            pairs.append((name, data))
        elif isinstance(data, dict):
            pairs += data.items()
        elif len(session.input_names) == 1:
            pairs.append((session.input_names[0], data))
        else:
            raise InvalidArgumentError(f"say which input {str(file)!r} is, with --input NAME=FILE")
    return {name: _with_keys(data, nodes.get(name)) for name, data in _unique(pairs).items()}


def files_named(specifications: Iterable[str], session: InferenceSession) -> list[Path]:
    names = [*session.input_names, *session.overridable_initializer_metadata]
    return [_split(specification, names)[1] for specification in specifications]


def _split(specification: str, names: Iterable[str]) -> tuple[str | None, Path]:
    """Both a name and a path may hold `=`, so the model's own names decide."""
    if matches := [name for name in names if specification.startswith(f"{name}=")]:
        name = max(matches, key=len)
        return name, _path(specification[len(name) + 1 :])
    name, equals, file = specification.partition("=")
    if equals and not Path(specification).exists():
        return name, _path(file)
    return None, _path(specification)


def _path(spelled: str) -> Path:
    return Path(os.path.expanduser(spelled))


def _read(file: Path, names: Collection[str]) -> UserData:
    contents = file.read_bytes()  # once, so that a pipe will do
    try:
        if not contents.startswith(_NUMPY_MAGIC):
            return json.loads(contents, object_pairs_hook=_unique, parse_float=_finite)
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
