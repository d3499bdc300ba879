"""Turns the `--input` flags into a feed."""

import argparse
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    NodeMetadata,
    OnnxValueType,
    TensorElementType,
)
from managed_ort._untyped import Array, UserData
from managed_ort.cli import data_files, npz_files
from managed_ort.cli.data_files import Archive, path_of, without_repeats
from managed_ort.errors import unknown_name

# Text with a slash, or with an extension at its end.
_LIKE_A_PATH = r"[/\\]|\.[A-Za-z]\w*$"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="one input from a .npy or .json file, or a literal such as sr=16000; "
        "without NAME=, a .npz or .json file of many",
    )


def input_nodes(session: InferenceSession) -> dict[str, NodeMetadata]:
    """Everything that a feed may name: the inputs, and the initializers that a run may replace."""
    return {**session.input_metadata, **session.overridable_initializer_metadata}


def without_optional(node: NodeMetadata) -> NodeMetadata:
    """What an optional input holds, or any other input as it is."""
    if node.value_type is OnnxValueType.OPTIONAL and node.contained is not None:
        return node.contained
    return node


def read_inputs(flags: Iterable[str], session: InferenceSession) -> dict[str, UserData]:
    """The feed that the values of the `--input` flags describe."""
    nodes = input_nodes(session)
    pairs = []
    for flag in flags:
        name, source = _split(flag, nodes)
        values = (
            _read_unnamed(source, session) if name is None else _read_named(name, source, nodes)
        )
        for name, data in values.items():
            if name not in nodes:
                raise InvalidArgumentError(f"{source!r}: {unknown_name('input', name, nodes)}")
            pairs.append((name, _for_input(data, nodes[name], source)))
    return without_repeats(pairs)


def files_named(flags: Iterable[str], session: InferenceSession) -> list[Path]:
    """The files that the `--input` flags read."""
    files = []
    for flag in flags:
        _, source = _split(flag, input_nodes(session))
        if _exists(source):
            files.append(path_of(source))
    return files


def _split(flag: str, names: Iterable[str]) -> tuple[str | None, str]:
    """Split `NAME=SOURCE`. Both parts may contain `=`, so the model's own names decide where."""
    matches = [name for name in names if flag.startswith(f"{name}=")]
    if matches:
        name = max(matches, key=len)
        return name, flag.removeprefix(f"{name}=")
    name, equals, source = flag.partition("=")
    if equals and not _exists(flag):
        return name, source
    return None, flag


def _exists(source: str) -> bool:
    # Path.exists raises for a literal that is too long to be a file's name.
    return os.path.exists(os.path.expanduser(source))  # noqa: PTH110


def _read_named(name: str, source: str, nodes: Mapping[str, NodeMetadata]) -> dict[str, UserData]:
    if name not in nodes:
        raise InvalidArgumentError(unknown_name("input", name, nodes))
    if not _exists(source):
        return {name: _parse_literal(source, nodes[name])}
    data = data_files.read(path_of(source))
    if isinstance(data, Archive):
        raise InvalidArgumentError(f"{source!r} names its arrays itself; leave out NAME=")
    return {name: data}


def _read_unnamed(source: str, session: InferenceSession) -> dict[str, UserData]:
    data = data_files.read(path_of(source))
    if isinstance(data, Archive):
        nodes = input_nodes(session)
        names = data.value_names(nodes)
        # Check the names first, because an entry can be a thousand times larger than its file.
        for name in names:
            if name not in nodes:
                raise InvalidArgumentError(f"{source!r}: {unknown_name('input', name, nodes)}")
        return {name: data.value(name) for name in names}
    if isinstance(data, dict):
        return data
    if len(session.input_names) == 1:
        return {session.input_names[0]: data}
    raise InvalidArgumentError(f"say which input {source!r} is, with --input NAME=FILE")


def _parse_literal(literal: str, node: NodeMetadata) -> UserData:
    """Parse JSON. A string input also takes text without quotes, unless it looks like a path."""
    tensor = without_optional(node)
    takes_text = tensor.element_type is TensorElementType.STRING
    data: UserData = literal
    if not takes_text or literal.startswith(('"', "[")) or re.search(_LIKE_A_PATH, literal):
        try:
            data = data_files.parse_json(literal)
        except (ValueError, RecursionError) as error:
            advice = " (text like this goes in double quotes)" if takes_text else ""
            raise InvalidArgumentError(
                f"input {node.name!r}: {literal!r:.200} is not a file, nor JSON{advice}: {error}"
            ) from None
    if not isinstance(data, list | dict | None):
        # A single value gets the input's rank, so that `sr=16000` suits an input of shape [1].
        for _ in tensor.shape or ():
            data = [data]
    return data


def _for_input(data: UserData, node: NodeMetadata, source: str) -> UserData:
    """Make up for what a file format cannot express, such as integer keys in JSON."""
    node = without_optional(node)
    if isinstance(data, np.ndarray):
        return _array_for_input(data, node, source)
    if isinstance(data, list) and node.contained is not None:
        return [_for_input(item, node.contained, source) for item in data]
    if isinstance(data, Mapping) and node.key_type is TensorElementType.INT64:
        try:
            return without_repeats((int(key), value) for key, value in data.items())
        except ValueError as error:
            raise InvalidArgumentError(f"the keys of {node} must be integers: {error}") from None
    return data


def _array_for_input(array: Array, node: NodeMetadata, source: str) -> UserData:
    wanted = node.dtype
    if wanted is None or array.dtype.name == wanted.name:
        return array
    if node.element_type is TensorElementType.STRING:
        if array.dtype.kind in "SU":
            return array
        conversion = "str"
    elif npz_files.is_numpy_type(wanted):
        conversion = repr(wanted.name)
    elif array.dtype.kind in "biuf":
        # No file can hold bfloat16 and the like. The session checks that a list's numbers fit.
        return array.tolist() if array.size else array.astype(wanted)
    else:
        conversion = repr(npz_files.widened(np.zeros(0, wanted)).dtype.name)
    found = "strings" if array.dtype.kind in "OSU" else array.dtype.name
    raise InvalidArgumentError(
        f"{source!r} holds {found}, and the model takes {node}. Nothing is cast silently. Save the "
        f"file again from array.astype({conversion}), or give the values as JSON"
    )
