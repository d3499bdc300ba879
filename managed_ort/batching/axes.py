"""Which axis of each input holds its rows, and which may be padded."""

from collections.abc import Mapping
from typing import NamedTuple

from managed_ort._untyped import Array, UserData
from managed_ort.batching.rows import array_of
from managed_ort.environment import fields
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, about
from managed_ort.execution import naming
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Description
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.conversion import user_data


class Axes(NamedTuple):
    """How one input of several requests becomes one."""

    batch: int
    padded: tuple[int, ...] = ()
    fill: Array | None = None


class BatchedInput(NamedTuple):
    """An input that has rows, as some requests give it."""

    name: str
    slot: int
    batch_axis: int
    padded: tuple[tuple[int, int], ...]  # each such axis, and which of a request's sizes it has


def axes_of(model: Description, axes: object, pad: object) -> dict[str, Axes]:
    """For each input that has rows. Any other must be equal in the requests of a batch."""
    named = fields.checked("axes", fields.mapping_of(_axis), {} if axes is None else axes)
    fills = fields.checked("pad", fields.mapping_of(lambda fill: fill), {} if pad is None else pad)
    batched = {name: free[0] for name, node in model.inputs.items() if (free := _free_axes(node))}
    try:
        for name, axis in named.items():
            node = naming.input_node(model, name)
            batched.pop(name, None)
            if axis is not None:
                batched[name] = _batch_axis(node, axis)
    except OnnxRuntimeError as error:
        raise about("axes", error) from None
    try:
        return _with_padding(model, batched, fills)
    except OnnxRuntimeError as error:
        raise about("pad", error) from None


def _axis(value: object) -> int | None:
    return None if value is None else fields.integer(-64, 63)(value)


def _free_axes(node: NodeMetadata) -> list[int]:
    tensor = node.value_type is OnnxValueType.TENSOR
    return [at for at, size in enumerate(node.shape or ()) if tensor and not isinstance(size, int)]


def _batch_axis(node: NodeMetadata, axis: int) -> int:
    if node.value_type is OnnxValueType.TENSOR and node.shape is None and axis >= 0:
        return axis
    counted = axis + len(node.shape or ()) if axis < 0 else axis
    if counted not in _free_axes(node):
        raise InvalidArgumentError(f"axis {axis} is not a free dimension of {node}")
    return counted


def _with_padding(
    model: Description, batched: dict[str, int], fills: Mapping[str, UserData]
) -> dict[str, Axes]:
    lengths: dict[str, dict[int, object]] = {}  # each input's other free axes, with their names
    for name, batch in batched.items():
        node = naming.input_node(model, name)
        lengths[name] = {at: (node.shape or ())[at] for at in _free_axes(node) if at != batch}
    for name in fills:
        node = naming.input_node(model, name)
        if not lengths.get(name):
            raise InvalidArgumentError(f"{node} has no free dimension besides a batch axis")
    # An input with the same dimension, such as a mask, can only follow. It gets zeros.
    shared = {label for name in fills for label in lengths[name].values()} - {None}
    axes = {}
    for name, batch in batched.items():
        node = naming.input_node(model, name)
        padded = tuple(
            at for at, label in lengths[name].items() if name in fills or label in shared
        )
        nothing = "" if node.element_type is TensorElementType.STRING else 0
        fill = _scalar(fills.get(name, nothing), node) if padded else None
        axes[name] = Axes(batch, padded, fill)
    return axes


def _scalar(fill: object, node: NodeMetadata) -> Array:
    try:
        array = array_of(user_data.convert(fill, node))
    except OnnxRuntimeError as error:
        raise about(f"input {node.name!r}", error) from None
    if array.shape:
        raise InvalidArgumentError(f"input {node.name!r}: expected one value, got {fill!r:.60}")
    return array.copy()
