"""Making up the inputs that `bench` and `compare` are not given."""

import argparse
import contextlib
import math
import shlex
from collections.abc import Iterator, Mapping

import numpy as np

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    NodeMetadata,
    OnnxRuntimeError,
    OnnxValueType,
)
from managed_ort._untyped import Array, UserData
from managed_ort.errors import unknown_name

_MOST_ELEMENTS, _MOST_DIMENSIONS = 2**31, 64
_MOST_HINTS = 6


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


def dimension(text: str) -> tuple[str, int]:
    name, (size,) = shape(text)
    return name, size


def shape(text: str) -> tuple[str, tuple[int, ...]]:
    """The sizes may be written `1,576`, `1x576` or `[1, 576]`. A scalar has none."""
    name, _, spelled = text.rpartition("=")
    spelled = spelled.strip("[]() ").replace("x", ",").removesuffix(",")
    sizes = tuple(map(int, spelled.split(","))) if spelled else ()
    if not name or min(sizes, default=0) < 0 or len(sizes) > _MOST_DIMENSIONS:
        raise ValueError(text)
    return name, sizes


def generate(
    session: InferenceSession, arguments: argparse.Namespace, given: Mapping[str, UserData]
) -> dict[str, Array]:
    nodes, sizes, shapes = session.input_metadata, dict(arguments.dim), dict(arguments.shape)
    known = {size for node in nodes.values() for size in node.shape or () if isinstance(size, str)}
    if unknown := sizes.keys() - known:
        raise InvalidArgumentError(unknown_name("dimension", min(unknown), sorted(known)))
    if unknown := shapes.keys() - nodes.keys():
        raise InvalidArgumentError(f"--shape: {unknown_name('input', min(unknown), nodes)}")
    if both := shapes.keys() & given.keys():
        raise InvalidArgumentError(f"{min(both)!r} has both --shape and --input")
    for name, node in nodes.items():  # generated inputs must agree with the others
        if node.shape and (name in given or name in shapes):
            actual = zip(node.shape, shapes.get(name) or _shape_of(given.get(name)), strict=False)
            sizes = {label: size for label, size in actual if isinstance(label, str)} | sizes
    random = np.random.default_rng(0)
    return {
        name: _example(node, shapes.get(name, _sized(node, sizes)), random)
        for name, node in nodes.items()
        if name not in given and (name in shapes or node.value_type is not OnnxValueType.OPTIONAL)
    }


def _shape_of(data: UserData) -> tuple[int, ...]:
    return (data if isinstance(data, np.ndarray) else np.array(data, object)).shape


def _sized(node: NodeMetadata, sizes: dict[str, int]) -> tuple[int, ...] | None:
    if node.shape is None:
        return None
    return tuple(size if isinstance(size, int) else sizes.get(size or "", 1) for size in node.shape)


def _example(
    node: NodeMetadata, shape: tuple[int, ...] | None, random: "np.random.Generator"
) -> Array:
    tensor = (node.value_type is OnnxValueType.OPTIONAL and node.contained) or node
    if tensor.value_type is not OnnxValueType.TENSOR or (dtype := tensor.dtype) is None:
        raise InvalidArgumentError(f"cannot generate {node}; pass {_flag('--input', node, 'FILE')}")
    if shape is None:
        raise InvalidArgumentError(f"cannot generate {node}; pass {_flag('--shape', node, 'N,N')}")
    if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
        raise InvalidArgumentError(f"{node} is too large to generate as {list(shape)}")
    if "float" in dtype.name:
        return random.random(shape, np.float32).astype(dtype, copy=False)
    return np.full(shape, "text" if dtype.kind == "O" else 1, dtype)  # a valid mask or id


@contextlib.contextmanager
def blamed(session: InferenceSession, generated: Mapping[str, Array]) -> Iterator[None]:
    """If a run fails, say which flags would replace what was made up."""
    try:
        yield
    except OnnxRuntimeError as error:
        if not generated:
            raise
        nodes = [(session.input_metadata[name], array) for name, array in generated.items()]
        flags = [flag for node, array in nodes for flag in _flags(node, array)]
        flags = flags or [_flag("--input", node, "FILE") for node, _ in nodes]
        more = " ..." * (len(flags) > _MOST_HINTS)
        raise OnnxRuntimeError(
            "the run failed on generated inputs. Pass those that suit the model, in place of "
            f"{' '.join(flags[:_MOST_HINTS])}{more}. The cause: {error}"
        ) from None


def _flags(node: NodeMetadata, array: Array) -> Iterator[str]:
    """What was guessed for an input, as the flag that sets it."""
    if node.shape is None or not all(isinstance(size, int) for size in node.shape):
        yield _flag("--shape", node, ",".join(map(str, array.shape)))
    elif array.size == 1 and array.dtype.kind in "iu":
        yield _flag("--input", node, "1")


def _flag(flag: str, node: NodeMetadata, value: str) -> str:
    return f"{flag} {shlex.quote(f'{node.name}={value}')}"
