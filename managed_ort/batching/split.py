"""Cutting the outputs of a batch into each request's part."""

from collections.abc import Sequence

from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.batching.arrays import array_of, value_like
from managed_ort.batching.merge import region
from managed_ort.batching.plans import Part
from managed_ort.errors import OnnxRuntimeError
from managed_ort.values.kinds.payload import Payload


def split(
    name: str, output: Payload, parts: Sequence[Part], *, is_padded: bool, pads_left: bool
) -> Sequence[Payload]:
    """Each request's value of one output. Numeric rows view the memory that the runtime wrote.

    Raises:
        OnnxRuntimeError: The output does not have the shape that the parts add up to. Only a
            promise of the user's can lead to that.
    """
    array = array_of(output)
    first = parts[0]
    are_alike = parts.count(first) == len(parts)
    if not _add_up([first] if are_alike else parts, len(parts), array.shape, is_padded):
        raise OnnxRuntimeError(
            f"output {name!r} has the shape {list(array.shape)}, which is not that of its "
            f"{len(parts)} requests together"
        )
    if are_alike and first.axis is not None and not is_padded:
        views = _equal_views(array, first.axis, len(parts))
    else:
        views = _views(array, parts, pads_left)
    if type(output) is ndarray:
        return views
    return [value_like(output, view) for view in views]


def _add_up(parts: Sequence[Part], count: int, shape: tuple[int, ...], is_padded: bool) -> bool:
    """Whether `count` parts make up an array. If they are all alike, one may stand for them."""
    batch_axis = parts[0].axis
    if any(part.axis != batch_axis or len(part.shape) != len(shape) for part in parts):
        return False
    for axis, whole in enumerate(shape):
        sizes = [size for part in parts if (size := part.shape[axis]) is not None]
        if axis == batch_axis:
            fits = sum(sizes) * (count // len(parts)) == whole
        else:
            fits = all(size <= whole if is_padded else size == whole for size in sizes)
        if not fits:
            return False
    return True


def _equal_views(array: Array, axis: int, count: int) -> list[Array]:
    """The usual case. Iterating over an array takes a fifth of the time of slicing it."""
    shape = array.shape
    by_request = array.reshape(*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :])
    return list(by_request.transpose(axis, *range(axis), *range(axis + 1, by_request.ndim)))


def _views(array: Array, parts: Sequence[Part], pads_left: bool) -> list[Array]:
    views = []
    start = 0
    for part in parts:
        view = array[region(part.shape, array.shape, part.axis, start, pads_left)]
        if part.axis is None:
            view = view.copy()  # or one caller could change another's result
        else:
            start += view.shape[part.axis]
        views.append(view)
    return views
