"""Generates the inputs that `bench` and `compare` are not given."""

import argparse
import contextlib
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    NodeMetadata,
    OnnxRuntimeError,
    OnnxValueType,
)
from managed_ort._untyped import Array, UserData
from managed_ort.cli import dimensions
from managed_ort.cli.inputs import without_optional
from managed_ort.errors import unknown_name

Shape = tuple[int, ...]

_MOST_ELEMENTS = 2**31
_MOST_DIMENSIONS = 64
_MOST_FLAGS_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        type=dimension,
        metavar="NAME=N",
        help="the size of a named dimension in generated inputs; free ones are otherwise 1",
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=shape,
        metavar="INPUT=N,N",
        help="the whole shape of a generated input, such as input=1,576",
    )


# argparse puts the names of these two functions in its errors, as in "invalid shape value".
def dimension(argument: str) -> tuple[str, int]:
    name, sizes = shape(argument)
    if len(sizes) != 1:
        raise ValueError(argument)
    return name, sizes[0]


def shape(argument: str) -> tuple[str, Shape]:
    """The sizes may be written `1,576`, `1x576` or `[1, 576]`. A scalar has none."""
    name, _, text = argument.rpartition("=")
    text = text.strip("[]() ").replace("x", ",").removesuffix(",")
    sizes = tuple(map(int, text.split(","))) if text else ()
    if not name or min(sizes, default=0) < 0 or len(sizes) > _MOST_DIMENSIONS:
        raise ValueError(argument)
    return name, sizes


def generate(
    session: InferenceSession, arguments: argparse.Namespace, given: Mapping[str, UserData]
) -> dict[str, Array]:
    """An array for each required input that was not given, and for each one with a `--shape`."""
    nodes = session.input_metadata
    shapes: dict[str, Shape] = dict(arguments.shape)
    for name in shapes:
        if name not in nodes:
            raise InvalidArgumentError(f"--shape: {unknown_name('input', name, nodes)}")
        if name in given:
            raise InvalidArgumentError(f"{name!r} has both --shape and --input")
    dimension_names = _dimension_names(nodes.values())
    for name, _ in arguments.dim:
        if name not in dimension_names:
            raise InvalidArgumentError(unknown_name("dimension", name, sorted(dimension_names)))
    known_sizes = _sizes_implied(nodes, given, shapes) | dict(arguments.dim)
    sizes = dimensions.choose_sizes(dimension_names, known_sizes)

    random = np.random.default_rng(0)
    generated = {}
    for name, node in nodes.items():
        if name in shapes:
            generated[name] = _example(node, shapes[name], random)
        elif name not in given and node.value_type is not OnnxValueType.OPTIONAL:
            generated[name] = _example(node, _shape_with(sizes, node), random)
    return generated


def _dimension_names(nodes: Iterable[NodeMetadata]) -> list[str]:
    names = (size for node in nodes for size in node.shape or () if isinstance(size, str))
    return list(dict.fromkeys(names))


def _sizes_implied(
    nodes: Mapping[str, NodeMetadata], given: Mapping[str, UserData], shapes: Mapping[str, Shape]
) -> dict[str, int]:
    """The sizes that named dimensions have in the given inputs. Generated ones must agree."""
    sizes: dict[str, int] = {}
    for name, node in nodes.items():
        if not node.shape or (name not in given and name not in shapes):
            continue
        actual_shape = shapes[name] if name in shapes else _shape_of(given[name])
        for declared, actual in zip(node.shape, actual_shape, strict=False):
            if isinstance(declared, str):
                sizes.setdefault(declared, actual)
    return sizes


def _shape_of(data: UserData) -> Shape:
    array = data if isinstance(data, np.ndarray) else np.array(data, object)
    return array.shape


def _shape_with(sizes: Mapping[str, int], node: NodeMetadata) -> Shape | None:
    if node.shape is None:
        return None
    return tuple(size if isinstance(size, int) else sizes.get(size or "", 1) for size in node.shape)


def _example(node: NodeMetadata, shape: Shape | None, random: "np.random.Generator") -> Array:
    tensor = without_optional(node)
    dtype = tensor.dtype
    if tensor.value_type is not OnnxValueType.TENSOR or dtype is None:
        flag = _flag("--input", node.name, "FILE")
        raise InvalidArgumentError(f"cannot generate {node}; pass {flag}")
    if shape is None:
        flag = _flag("--shape", node.name, "N,N")
        raise InvalidArgumentError(f"cannot generate {node}; pass {flag}")
    if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
        raise InvalidArgumentError(f"{node} is too large to generate as {list(shape)}")
    if "float" in dtype.name:
        return random.random(shape, np.float32).astype(dtype, copy=False)
    if dtype.kind == "O":
        return np.full(shape, "text", dtype)
    return np.ones(shape, dtype)  # One is valid both as a mask and as a token id.


@contextlib.contextmanager
def explaining_failure(session: InferenceSession, generated: Mapping[str, Array]) -> Iterator[None]:
    """If a run fails, add to its error what was guessed, in the form of the flags that set it."""
    try:
        yield
    except OnnxRuntimeError as error:
        if not generated:
            raise
        flags = []
        for name, array in generated.items():
            flags += _guesses(session.input_metadata[name], array)
        flags = list(dict.fromkeys(flags)) or [_flag("--input", name, "FILE") for name in generated]
        if len(flags) > _MOST_FLAGS_SHOWN:
            flags[_MOST_FLAGS_SHOWN:] = ["..."]
        raise OnnxRuntimeError(
            "the run failed on generated inputs. Pass those that suit the model, in place of "
            f"{' '.join(flags)}. The cause: {error}"
        ) from None


def _guesses(node: NodeMetadata, array: Array) -> list[str]:
    """The flags for one input. `--dim` is preferred, since a decoder's many inputs share a few."""
    if node.shape is None or None in node.shape:
        return [_flag("--shape", node.name, ",".join(map(str, array.shape)))]
    flags = [
        _flag("--dim", declared, str(actual))
        for declared, actual in zip(node.shape, array.shape, strict=False)
        if isinstance(declared, str)
    ]
    if not flags and array.size == 1 and array.dtype.kind in "iu":
        return [_flag("--input", node.name, "1")]
    return flags


def _flag(flag: str, name: str, value: str) -> str:
    return f"{flag} {shlex.quote(f'{name}={value}')}"
