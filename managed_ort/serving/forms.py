"""Sorting requests into those that may merge, and merging their inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.execution.control import RunControl
from managed_ort.execution.request import Request
from managed_ort.serving.axes import Axes
from managed_ort.serving.costs import Costs
from managed_ort.serving.rows import array_of
from managed_ort.serving.trust import Trust
from managed_ort.values.payload import NativeTensor, Present

Sizes = tuple[int, ...]  # the rows of a request or a batch, and then each length that may be padded
_MOST_FORMS, _MOST_KEYS = 256, 1024
_MOST_SHARED_BYTES = 64 * 1024  # they are compared for each request


class BatchedInput(NamedTuple):
    """An input that has rows."""

    name: str
    slot: int
    axes: Axes
    lengths: tuple[int, ...]  # for each padded axis, where its length is in `Sizes`


class Form:
    """A form of batch: the same names, shared inputs and adapters, and the same lengths equal.

    It has nothing native, and nothing of a caller's.
    """

    def __init__(
        self, merged: list[BatchedInput], shared: dict[str, Array], length_count: int
    ) -> None:
        self.merged, self._shared = merged, shared
        self.trust = Trust([each.name for each in merged], length_count)
        self.costs = Costs()

    def merge(self, requests: Sequence[Request], sizes: Sequence[Sizes]) -> dict[str, Array]:
        feed, total = dict(self._shared), total_of(sizes)
        for name, slot, axes, lengths in self.merged:
            arrays = [request.inputs[slot] for request in requests]
            if type(arrays[0]) is not ndarray:
                arrays = list(map(array_of, arrays))
            feed[name] = _joined(arrays, axes, [total[at] for at in (0, *lengths)])  # type: ignore[arg-type]
        return feed


class MergeKey(NamedTuple):
    """Requests may merge if the first two fields are equal."""

    form: Form
    unpadded: tuple[object, ...]  # the sizes that must be equal within a batch
    sizes: Sizes


def total_of(sizes: Sequence[Sizes]) -> Sizes:
    rows, *lengths = zip(*sizes, strict=True)
    return sum(rows), *map(max, lengths)


def _joined(arrays: list[Array], axes: Axes, sizes: list[int]) -> Array:
    if axes.fill is None:
        return np.concatenate(arrays, axes.batch)
    shape = list(arrays[0].shape)
    for axis, size in zip((axes.batch, *axes.padded), sizes, strict=True):
        shape[axis] = size
    joined, start = np.full(shape, axes.fill), 0
    for array in arrays:
        part = list(map(slice, array.shape))
        part[axes.batch] = slice(start, start := start + array.shape[axes.batch])
        joined[tuple(part)] = array
    return joined


class Sorter:
    """Gives each request its `MergeKey`, or the reason that it has none. One thread at a time."""

    def __init__(self, axes: Mapping[str, Axes]) -> None:
        self._axes = axes
        self._forms: dict[tuple[object, ...], Form] = {}
        self._keys: dict[tuple[object, ...], MergeKey | str] = {}

    def key_of(self, request: Request, control: RunControl | None) -> MergeKey | str:
        adapters = tuple([adapter.serial for adapter in control.adapters]) if control else ()
        seen: tuple[object, ...] = (request.signature, adapters)  # all that decides its key
        for name, slot in request.signature.slots.items():
            value = request.inputs[slot]
            if type(value) is not ndarray and not (
                isinstance(value, NativeTensor) and value.device is None
            ):
                return f"input {name!r} is not a tensor in host memory"
            if name in self._axes:
                seen += (value.shape,)
            elif (contents := _contents(value)) is not None:
                seen += (value.shape, contents)
            else:
                return f"input {name!r} has no batch axis, and is too large to compare"
        if (key := self._keys.get(seen)) is None:
            if len(self._keys) >= _MOST_KEYS:
                self._keys.clear()
            key = self._keys[seen] = self._classify(request, adapters)
        return key

    def _classify(self, request: Request, adapters: object) -> MergeKey | str:
        rows, lengths, unpadded = set(), list[int](), []
        merged, shared = [], {}
        for name, slot in request.signature.slots.items():
            value = request.inputs[slot]
            shape = value.shape or ()
            if (axes := self._axes.get(name)) is None:
                shared[name] = value
                continue
            if len(shape) <= max(varied := (axes.batch, *axes.padded)):
                return f"input {name!r} has too few dimensions"
            if 0 in [shape[axis] for axis in varied]:
                return f"input {name!r} is empty"
            rows.add(shape[axes.batch])
            # Lengths that are equal count as one. A request whose mask is shorter than its text
            # thus gets another form, where padding cannot make it pass for a good one.
            lengths = list(dict.fromkeys(lengths + [shape[axis] for axis in axes.padded]))
            places = tuple(1 + lengths.index(shape[axis]) for axis in axes.padded)
            merged.append(BatchedInput(name, slot, axes, places))
            unpadded.append(tuple(size for axis, size in enumerate(shape) if axis not in varied))
        if not rows:
            return "no input has a free dimension to merge along"
        if len(rows) > 1:
            return "the inputs differ in their number of rows; name their batch axes with `axes`"
        key = (
            request.signature.output_names,
            adapters,
            *[(each.slot, each.name, each.lengths) for each in merged],
            *map(len, unpadded),
            *[(name, value.shape, _contents(value)) for name, value in shared.items()],
        )
        if key not in self._forms:
            if len(self._forms) >= _MOST_FORMS:
                del self._forms[next(iter(self._forms))]
            copies = {name: array_of(value).copy() for name, value in shared.items()}
            self._forms[key] = Form(merged, copies, len(lengths))
        return MergeKey(self._forms[key], tuple(unpadded), (*rows, *lengths))


def _contents(tensor: Present) -> object:
    """What equal tensors have in common, or None for one that is too large."""
    array = tensor if type(tensor) is ndarray else array_of(tensor)
    if array.nbytes > _MOST_SHARED_BYTES:
        return None
    if not array.dtype.hasobject:
        return array.tobytes()
    return tuple(array.flat) if sum(map(len, array.flat)) <= _MOST_SHARED_BYTES else None
