"""Joining the inputs of several requests."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from managed_ort._untyped import Array, UserData
from managed_ort.batching.arrays import array_of
from managed_ort.batching.keys import Family
from managed_ort.batching.settings import Padding, Settings
from managed_ort.execution.request import Request


def merged_inputs(
    requests: Sequence[Request], family: Family, settings: Settings, *, is_padded: bool
) -> dict[str, Array]:
    """The inputs of one run for all these requests, in which their rows follow each other."""
    inputs = dict(family.shared_inputs)
    for name, slot in requests[0].signature.slots.items():
        if name in inputs:
            continue
        arrays: list[UserData] = [request.inputs[slot] for request in requests]
        if type(arrays[0]) is not ndarray:
            arrays = list(map(array_of, arrays))
        axis = settings.batch_axes[name]
        if is_padded and name in settings.padding:
            inputs[name] = _padded(arrays, axis, settings.padding[name], settings.pads_left)
        else:
            inputs[name] = np.concatenate(arrays, axis)
    return inputs


def _padded(arrays: Sequence[Array], batch_axis: int, padding: Padding, pads_left: bool) -> Array:
    shape = list(arrays[0].shape)
    shape[batch_axis] = sum(array.shape[batch_axis] for array in arrays)
    for axis in padding.axes:
        shape[axis] = max(array.shape[axis] for array in arrays)
    joined = np.full(shape, padding.fill)
    start = 0
    for array in arrays:
        joined[region(array.shape, shape, batch_axis, start, pads_left)] = array
        start += array.shape[batch_axis]
    return joined


def region(
    part: Sequence[int | None],
    whole: Sequence[int],
    batch_axis: int | None,
    start: int,
    pads_left: bool,
) -> tuple[UserData, ...]:
    """The index of a request's part of a batch's tensor, given the shapes of both.

    The part begins at `start` along the batch axis. A size of None stands for the whole axis.
    """
    index: list[UserData] = []
    for axis, size in enumerate(part):
        if size is None:
            index.append(slice(None))
        elif axis == batch_axis:
            index.append(slice(start, start + size))
        elif pads_left:
            index.append(slice(whole[axis] - size, None))
        else:
            index.append(slice(size))
    return (*index, ...)  # with the ellipsis, a scalar stays an array
