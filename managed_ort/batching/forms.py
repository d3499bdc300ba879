"""Sorting requests into those that may merge, and merging their inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from managed_ort._untyped import Array, UserData
from managed_ort.batching.axes import Axes, BatchedInput
from managed_ort.batching.costs import Costs
from managed_ort.batching.rows import array_of
from managed_ort.batching.setbacks import Setbacks
from managed_ort.batching.trust import Trust
from managed_ort.execution.control import RunControl
from managed_ort.execution.request import Request
from managed_ort.values.kinds.payload import NativeTensor, Present

Sizes = tuple[int, ...]  # the rows of a request or a batch, and then each length that may be padded
_MOST_FORMS, _MOST_KEYS = 256, 1024
_MOST_SHARED_BYTES = 64 * 1024  # they are compared for each request


class Form:
    """A form of batch: the same names and adapters, and the same lengths equal.

    It has nothing native, and nothing of a caller's.
    """

    def __init__(
        self, inputs: list[BatchedInput], axes: Mapping[str, Axes], length_count: int
    ) -> None:
        self.inputs, self._axes = inputs, axes
        self.trust, self.costs, self.setbacks = Trust(inputs, length_count), Costs(), Setbacks()

    def merge(self, requests: Sequence[Request], total: Sizes) -> dict[str, Array]:
        feed = {}
        for given in self.inputs:
            arrays: list[UserData] = [request.inputs[given.slot] for request in requests]
            if type(arrays[0]) is not ndarray:
                arrays = list(map(array_of, arrays))
            if given.padded:
                feed[given.name] = _padded(arrays, given, total, self._axes[given.name].fill)
            else:
                feed[given.name] = np.concatenate(arrays, given.batch_axis)
        return feed


class MergeKey(NamedTuple):
    """Requests may merge if their forms and their contexts are equal."""

    form: Form
    context: tuple[object, ...]  # the sizes that are not padded, and the shared inputs' values
    sizes: Sizes
    shared: dict[str, Array]  # copies of the inputs that have no rows

    @property
    def size_class(self) -> object:
        """What requests have in common whose batches are about as large."""
        return self.context, *map(int.bit_length, self.sizes)


def total_of(sizes: Sequence[Sizes]) -> Sizes:
    rows, *lengths = zip(*sizes, strict=True)
    return sum(rows), *map(max, lengths)


def _padded(arrays: list[Array], given: BatchedInput, total: Sizes, fill: object) -> Array:
    shape, batch = list(arrays[0].shape), given.batch_axis
    for axis, at in (batch, 0), *given.padded:
        shape[axis] = total[at]
    joined, start = np.full(shape, fill), 0
    for array in arrays:
        part = list(map(slice, array.shape))
        part[batch] = slice(start, start := start + array.shape[batch])
        joined[tuple(part)] = array
    return joined


class Sorter:
    """Gives each request its `MergeKey`, or the reason that it has none. One thread at a time."""

    def __init__(self, axes: Mapping[str, Axes]) -> None:
        self._axes = axes
        self._forms: dict[tuple[object, ...], Form] = {}
        self._keys: dict[tuple[object, ...], MergeKey | str] = {}

    def key_of(self, request: Request, control: RunControl | None) -> MergeKey | str:
        adapters = tuple(each.serial for each in control.adapters) if control else ()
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
            key = self._keys[seen] = self._classify(request, adapters, pads=True)
        if type(key) is MergeKey and key.form.trust.refusal and len(key.sizes) > 1:
            # The padding may have been at fault, so equal lengths get a trial of their own.
            key = self._keys[seen] = self._classify(request, adapters, pads=False)
        return key

    def _classify(self, request: Request, adapters: object, *, pads: bool) -> MergeKey | str:
        rows, lengths, inputs, shared = set(), list[int](), [], {}
        context: list[object] = []
        for name, slot in request.signature.slots.items():
            value = request.inputs[slot]
            shape = value.shape or ()
            if (axes := self._axes.get(name)) is None:
                shared[name] = array_of(value).copy()
                context += shape, _contents(shared[name])
                continue
            padded = axes.padded if pads else ()
            if len(shape) <= max(varied := (axes.batch, *padded)):
                return f"input {name!r} has too few dimensions"
            if 0 in [shape[axis] for axis in varied]:
                return f"input {name!r} is empty"
            rows.add(shape[axes.batch])
            # Lengths that are equal count as one. A request whose mask is shorter than its text
            # thus gets another form, where padding cannot make it pass for a good one.
            lengths = list(dict.fromkeys(lengths + [shape[axis] for axis in padded]))
            places = tuple((axis, 1 + lengths.index(shape[axis])) for axis in padded)
            inputs.append(BatchedInput(name, slot, axes.batch, places))
            context.append(tuple(size for axis, size in enumerate(shape) if axis not in varied))
        if not rows:
            return "no input has a free dimension to merge along"
        if len(rows) > 1:
            return "the inputs differ in their number of rows; name their batch axes with `axes`"
        ranks = [len(value.shape or ()) for value in request.inputs]
        kind = request.signature.output_names, adapters, *inputs, *shared, *ranks
        if kind not in self._forms:
            if len(self._forms) >= _MOST_FORMS:
                del self._forms[next(iter(self._forms))]
                self._keys.clear()
            self._forms[kind] = Form(inputs, self._axes, len(lengths))
        return MergeKey(self._forms[kind], tuple(context), (*rows, *lengths), shared)


def _contents(tensor: Present) -> object:
    """What equal tensors have in common, or None for one that is too large."""
    array = tensor if type(tensor) is ndarray else array_of(tensor)
    if array.nbytes > _MOST_SHARED_BYTES:
        return None
    if not array.dtype.hasobject:
        return array.tobytes()
    return tuple(array.flat) if sum(map(len, array.flat)) <= _MOST_SHARED_BYTES else None
