"""Sorting requests into those that may share a run. This is quick, and needs no proof."""

import math
from collections.abc import Mapping

import attrs
from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.batching.arrays import array_of
from managed_ort.batching.back_off import BackOff
from managed_ort.batching.plans import Plan
from managed_ort.batching.settings import Settings
from managed_ort.execution.control import RunControl
from managed_ort.execution.naming import Names
from managed_ort.execution.request import Request
from managed_ort.graph.feeds import Feed
from managed_ort.values.kinds.payload import NativeTensor, Present, shape_of

_MOST_KEYS = 1024
_MOST_FAMILIES = 256
_MOST_SHARED_BYTES = 64 * 1024  # they are compared for each request


@attrs.frozen(eq=False)
class Family:
    """Requests that differ only in their rows, and in the lengths that may be padded."""

    outputs: tuple[str, ...]
    shared_inputs: Mapping[str, Array]
    """Copies of the inputs that have no rows."""
    adapted: frozenset[str]
    """The initializers that their LoRA adapters replace."""
    back_off: BackOff = attrs.field(factory=BackOff)


@attrs.define(eq=False)
class MergeKey:
    """What a batcher knows of requests with equal shapes. It holds nothing native.

    A key that has neither a `plan` nor a `why_alone` is waiting for its proof.
    """

    rows: int
    elements: int
    """The size of all inputs together."""
    family: Family | None = None
    feed: Feed | None = None
    lengths: tuple[int, ...] = ()
    """The different sizes of the axes that may be padded."""
    plan: Plan | None = None
    why_alone: str | None = None
    is_refused: bool = False
    """Whether `why_alone` is a fact about the model, which deserves a warning."""

    @property
    def needs_proof(self) -> bool:
        return self.plan is None and self.why_alone is None


class Keys:
    """Gives each request its key. Threads share it, and a race only makes two keys of one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys: dict[tuple[object, ...], MergeKey] = {}
        self._families: dict[tuple[object, ...], Family] = {}

    def key_of(self, request: Request, control: RunControl | None) -> MergeKey:
        if request.targets:
            return self._alone(request, "it has buffers of its own in `out`")
        if control and control.has_settings:
            return self._alone(request, "it has RunOptions of its own")
        batch_axes = self._settings.batch_axes
        adapters = tuple([adapter.serial for adapter in control.adapters]) if control else ()
        identity: tuple[object, ...] = (request.signature.output_names, adapters)
        for name, slot in request.signature.slots.items():
            value = request.inputs[slot]
            if type(value) is not ndarray and not _is_host_tensor(value):
                return self._alone(request, f"input {name!r} is not a tensor in host memory")
            if name in batch_axes:
                identity += (name, value.shape)
            elif (contents := _contents(value)) is not None:
                identity += (name, value.shape, contents)
            else:
                reason = f"input {name!r} has no batch axis, and is too large to compare"
                return self._alone(request, reason)
        key = self._keys.get(identity)
        if key is None:
            key = self._new_key(request, control)
            if len(self._keys) >= _MOST_KEYS:
                self._keys = {}
            self._keys[identity] = key
        return key

    def known_key(self, inputs: object, names: Names) -> MergeKey | None:
        """The key of unchecked inputs, if they are a dict of arrays like an earlier request's.

        A lone caller can then skip `key_of` and its check, and take the session's fast path.
        """
        if type(inputs) is not dict:
            return None
        identity: tuple[object, ...] = (names, ())
        for name, value in inputs.items():
            if type(value) is not ndarray:
                return None
            if name in self._settings.batch_axes:
                identity += (name, value.shape)
            elif value.nbytes <= _MOST_SHARED_BYTES:
                identity += (name, value.shape, value.tobytes())
            else:
                return None
        return self._keys.get(identity)

    def _new_key(self, request: Request, control: RunControl | None) -> MergeKey:
        inputs = request.feed()
        shapes = {name: value.shape or () for name, value in inputs.items()}
        axes = {name: axis for name, axis in self._settings.batch_axes.items() if name in inputs}
        if reason := self._fault_in(shapes, axes):
            return self._alone(request, reason)
        shared = {name: array_of(inputs[name]).copy() for name in inputs if name not in axes}

        # In the pattern, each size that may be padded is replaced by its place in `lengths`. Equal
        # lengths get one place. So a request whose mask is shorter than its text has a pattern of
        # its own, and padding cannot make it pass for a good request.
        lengths: list[int] = []
        pattern: list[object] = []
        for name, shape in shapes.items():
            sizes: list[object] = list(shape)
            if name in shared:
                sizes.append(_contents(shared[name]))
            else:
                sizes[axes[name]] = "rows"
            for axis in self._padded_axes(name):
                if shape[axis] not in lengths:
                    lengths.append(shape[axis])
                sizes[axis] = ("length", lengths.index(shape[axis]))
            pattern.append((name, *sizes))

        family = self._family(request, control, tuple(pattern), shared)
        feed = Feed(shapes, axes, family.shared_inputs)
        return MergeKey(self._rows_of(request), _elements_of(request), family, feed, tuple(lengths))

    def _fault_in(self, shapes: Mapping[str, tuple[int, ...]], axes: Mapping[str, int]) -> str:
        """Why inputs of these shapes cannot be joined with others, or nothing."""
        if not axes:
            return "no input has a free dimension to merge along"
        for name, axis in axes.items():
            if len(shapes[name]) <= max((axis, *self._padded_axes(name))):
                return f"input {name!r} has too few dimensions"
            if not shapes[name][axis]:
                return f"input {name!r} is empty"
        if len({shapes[name][axis] for name, axis in axes.items()}) > 1:
            return "the inputs differ in their number of rows; name their batch axes with `axes`"
        return ""

    def _family(
        self,
        request: Request,
        control: RunControl | None,
        pattern: object,
        shared_inputs: Mapping[str, Array],
    ) -> Family:
        outputs = tuple(request.signature.positions)
        adapters = control.adapters if control else ()
        identity = (outputs, pattern, *[adapter.serial for adapter in adapters])
        if family := self._families.get(identity):
            return family
        if len(self._families) >= _MOST_FAMILIES:
            self._families = {}
            self._keys = {}
        adapted = frozenset(name for adapter in adapters for name in adapter.parameters)
        return self._families.setdefault(identity, Family(outputs, shared_inputs, adapted))

    def _padded_axes(self, name: str) -> tuple[int, ...]:
        padding = self._settings.padding.get(name)
        return padding.axes if padding else ()

    def _alone(self, request: Request, reason: str) -> MergeKey:
        return MergeKey(self._rows_of(request), _elements_of(request), why_alone=reason)

    def _rows_of(self, request: Request) -> int:
        """The size of the first batch axis. A request that has none counts as one row."""
        for name, slot in request.signature.slots.items():
            axis = self._settings.batch_axes.get(name)
            shape = request.inputs[slot].shape or ()
            if axis is not None and axis < len(shape):
                return shape[axis]
        return 1


def _is_host_tensor(value: Present) -> bool:
    return isinstance(value, NativeTensor) and value.device is None


def _elements_of(request: Request) -> int:
    return sum(math.prod(shape_of(value) or ()) for value in request.inputs)


def _contents(tensor: Present) -> object:
    """Something hashable that equal tensors have in common, or None for one that is too large."""
    array = tensor if type(tensor) is ndarray else array_of(tensor)
    if array.nbytes > _MOST_SHARED_BYTES:
        return None
    if not array.dtype.hasobject:
        return array.tobytes()
    return tuple(array.flat) if sum(map(len, array.flat)) <= _MOST_SHARED_BYTES else None
