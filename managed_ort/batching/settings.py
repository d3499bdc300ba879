"""The arguments of `InferenceSession.batcher`, checked against the model."""

from collections.abc import Mapping

import attrs

from managed_ort._untyped import Array, UserData
from managed_ort.batching.arrays import array_of
from managed_ort.environment import fields
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, about
from managed_ort.execution import naming
from managed_ort.graph.sizes import MOST_ROWS
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Description
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.conversion import user_data


@attrs.frozen
class Padding:
    """How one input is padded."""

    axes: tuple[int, ...]
    fill: Array


@attrs.frozen
class Settings:
    max_batch: int
    max_waiting: int
    batch_axes: Mapping[str, int]
    """For each input that has rows. Any other input must be equal in the requests of a batch."""
    padding: Mapping[str, Padding]
    pads_left: bool
    assume_independent: bool


def checked_settings(
    model: Description,
    *,
    max_batch: object,
    axes: object,
    pad: object,
    pad_side: object,
    assume_independent: object,
    max_waiting: object,
) -> Settings:
    named_axes = fields.checked("axes", fields.mapping_of(_axis), {} if axes is None else axes)
    fills = fields.checked("pad", fields.mapping_of(lambda fill: fill), {} if pad is None else pad)
    try:
        batch_axes = _batch_axes(model, named_axes)
    except OnnxRuntimeError as error:
        raise about("axes", error) from None
    try:
        padding = _padding(model, batch_axes, fills)
    except OnnxRuntimeError as error:
        raise about("pad", error) from None
    return Settings(
        # A proof covers no more rows than this.
        max_batch=min(fields.checked("max_batch", fields.integer(1), max_batch), MOST_ROWS),
        max_waiting=fields.checked("max_waiting", fields.integer(1), max_waiting),
        batch_axes=batch_axes,
        padding=padding,
        pads_left=fields.checked("pad_side", fields.one_of("left", "right"), pad_side) == "left",
        assume_independent=fields.checked("assume_independent", fields.flag, assume_independent),
    )


def _axis(value: object) -> int | None:
    return None if value is None else fields.integer(-64, 63)(value)


def _free_axes(node: NodeMetadata) -> dict[int, str | None]:
    """The axes that have no fixed size, each with the name of its dimension."""
    if node.value_type is not OnnxValueType.TENSOR:
        return {}
    return {axis: size for axis, size in enumerate(node.shape or ()) if not isinstance(size, int)}


def _batch_axes(model: Description, named: Mapping[str, int | None]) -> dict[str, int]:
    axes = {name: min(_free_axes(node)) for name, node in model.inputs.items() if _free_axes(node)}
    for name, axis in named.items():
        node = naming.input_node(model, name)
        if axis is None:
            axes.pop(name, None)
        else:
            axes[name] = _counted_from_start(node, axis)
    return axes


def _counted_from_start(node: NodeMetadata, axis: int) -> int:
    if node.value_type is OnnxValueType.TENSOR and node.shape is None and axis >= 0:
        return axis
    counted = axis + len(node.shape or ()) if axis < 0 else axis
    if counted not in _free_axes(node):
        raise InvalidArgumentError(f"axis {axis} is not a free dimension of {node}")
    return counted


def _padding(
    model: Description, batch_axes: Mapping[str, int], fills: Mapping[str, UserData]
) -> dict[str, Padding]:
    lengths = {}  # each input's free axes, apart from its batch axis
    for name, batch_axis in batch_axes.items():
        lengths[name] = _free_axes(naming.input_node(model, name))
        lengths[name].pop(batch_axis, None)
    for name in fills:
        node = naming.input_node(model, name)
        if not lengths.get(name):
            raise InvalidArgumentError(f"{node} has no free dimension besides a batch axis")

    # An input that shares a dimension with a padded one, as a mask does, must grow with it.
    padded_dimensions = {dimension for name in fills for dimension in lengths[name].values()}
    padded_dimensions.discard(None)
    padding = {}
    for name, free in lengths.items():
        axes = tuple(axis for axis in free if name in fills or free[axis] in padded_dimensions)
        if axes:
            node = naming.input_node(model, name)
            zero = "" if node.element_type is TensorElementType.STRING else 0
            padding[name] = Padding(axes, _one_element(fills.get(name, zero), node))
    return padding


def _one_element(fill: object, node: NodeMetadata) -> Array:
    try:
        array = array_of(user_data.convert(fill, node))
    except OnnxRuntimeError as error:
        raise about(f"input {node.name!r}", error) from None
    if array.shape:
        raise InvalidArgumentError(f"input {node.name!r}: expected one value, got {fill!r:.60}")
    return array.copy()
