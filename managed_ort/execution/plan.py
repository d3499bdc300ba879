"""The hot path: a plan runs one route again, for arrays of shapes that it has seen."""

from collections.abc import Sequence
from sys import getrefcount

from numpy import ndarray

from managed_ort._native import memory
from managed_ort._native.functions import error_of
from managed_ort._untyped import Array, UserData
from managed_ort.errors import OnnxRuntimeError, let_go
from managed_ort.execution.fixed_call import FixedCall
from managed_ort.execution.limits import Limits
from managed_ort.execution.route import Route
from managed_ort.metadata.element_types import element_type_of
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.base import ValueOwner
from managed_ort.values.named import DisposableNamedOnnxValue
from managed_ort.values.payload import Payload
from managed_ort.values.results import RunResults

_MOST_COPIED_BYTES = 256 * 1024  # of inputs, and again of outputs
_TINY_BYTES = 256
# The references to an array that no result uses: its tensor's, those in the leasing call's
# `outputs` and in `_leased`, and the argument of `getrefcount`.
_UNLEASED = 4


class Plan:
    """Copies small inputs into tensors that it already has, which is cheaper than making new ones.

    The engine writes outputs of predicted shape straight into arrays that are leased to the
    results. Every view refers to its array, so the reference count says when a lease has ended.
    Until then runs use a second call, which copies small outputs out and allocates large ones.
    """

    __slots__ = (
        *("_copying", "_expected", "_idle", "_indices", "_inputs", "_large", "_leased"),
        *("_leasing", "_needs_release", "failed", "heavy", "route"),
    )

    def __init__(self, route: Route, inputs: Sequence[Array], outputs: list[Payload]) -> None:
        """Plan from a finished run, whose large `outputs` are replaced by leases of themselves."""
        self.route, self.failed, self._idle = route, False, True
        self._inputs = _small_copies(inputs)
        self._expected = [
            (node.name, given.dtype, given.shape, buffer, _as_bytes(buffer))
            for node, given, buffer in zip(route.inputs, inputs, self._inputs, strict=True)
        ]
        self._large = {n.name: at for at, n in enumerate(route.inputs) if self._inputs[at] is None}
        predicted = _predicted(route, outputs)
        self._copying = FixedCall(route, self._inputs, _small_copies(predicted))
        self._leasing = FixedCall(route, self._inputs, _leases(predicted))
        self._leased = [array for _, array in self._leasing.outputs if array is not None]
        self._indices = tuple(range(len(self._leased)))
        self._needs_release = bool(self._large) or any(a is None for _, a in self._copying.outputs)
        self.heavy = False  # whether it holds a large output's memory
        for position, (_, array) in enumerate(self._leasing.outputs):
            if array is not None and not array.flags.owndata:
                outputs[position], self.heavy = array, True

    @property
    def busy(self) -> bool:
        return not hasattr(self, "_idle")

    @property
    def quick(self) -> bool:
        return bool(self._leasing.quick or self._copying.quick)

    def run(self, feed: dict[str, UserData], limits: Limits | None) -> RunResults | None:
        """The results, or None if the feed does not fit, the plan is busy or the engine failed.

        The quick case of `FixedCall.fire`, and `results_of`, are written out here: their calls
        would add a tenth to a small model's run.
        """
        fixed = leasing = self._leasing
        try:
            del self._idle  # a lock that is atomic, and costs no call
        except AttributeError:
            return None
        try:
            for at in self._indices:  # whether a variable would count depends on the Python
                if getrefcount(self._leased[at]) != _UNLEASED:
                    fixed = self._copying
                    break
            expected = self._expected
            if len(feed) != len(expected):
                return None
            for name, dtype, shape, buffer, tiny in expected:
                array: UserData = feed.get(name)
                if type(array) is not ndarray and not (
                    isinstance(array, ValueOwner) and type(array := array._held) is ndarray
                ):
                    return None
                if array.shape != shape or (array.dtype is not dtype and array.dtype != dtype):
                    return None
                if tiny is not None:
                    tiny[:] = array.tobytes()
                elif buffer is not None:
                    buffer[...] = array
                elif not self._wrap(fixed, name, array):
                    return None
            quick, elapsed = fixed.quick, 0
            if quick is None or limits:
                elapsed = fixed.fire(limits)
            else:
                function, arguments = quick
                if status := function(*arguments):
                    raise error_of(status)
            results = object.__new__(RunResults)
            outputs: list[DisposableNamedOnnxValue]
            results._positions = fixed.positions
            results._held = outputs = []
            for name, made in fixed.outputs:
                output = object.__new__(DisposableNamedOnnxValue)
                output._name = name
                if made is None:
                    output._held = self.route.collect(fixed.call, len(outputs), elapsed)
                else:
                    output._held = made if fixed is leasing else made.copy()
                outputs.append(output)
            return results
        except OnnxRuntimeError as error:
            if error.code is None:  # stopped, or ours
                raise
            let_go(error)
            self.failed = True  # the general path will tell a wrong prediction from a real fault
            return None
        finally:
            if self._needs_release:
                fixed.call.release()
                for slot in self._large.values():
                    self._inputs[slot] = None
            self._idle = True

    def _wrap(self, fixed: FixedCall, name: str, array: Array) -> bool:
        """Lend a large input to this run, if it can be used as it lies."""
        flags, slot = array.flags, self._large[name]
        if usable := flags.c_contiguous and flags.aligned:
            self._inputs[slot] = array  # alive until the run ends, whatever happens to the feed
            fixed.call.wrap(slot, array, element_type_of(array.dtype))
        return usable


def _as_bytes(buffer: Array | None) -> memoryview | None:
    """For a tiny buffer, two plain copies take less time than numpy takes to set up one."""
    if buffer is None or buffer.nbytes > _TINY_BYTES:
        return None
    return buffer.reshape(-1).view("u1").data


def _small_copies(arrays: Sequence[Array | None]) -> list[Array | None]:
    copies: list[Array | None] = []
    room = _MOST_COPIED_BYTES
    for array in arrays:
        if array is not None and array.nbytes <= min(room, 65536):
            room -= array.nbytes
            copies.append(array.copy())
        else:
            copies.append(None)
    return copies


def _leases(predicted: Sequence[Array | None]) -> list[Array | None]:
    """Arrays that all their views will refer to. A large one reuses the output's own memory."""
    return [
        memory.view(memory.address_of(output), output.shape, output.dtype, output)
        if copy is None and output is not None and output.dtype.isbuiltin == 1
        else copy
        for output, copy in zip(predicted, _small_copies(predicted), strict=True)
    ]


def _predicted(route: Route, outputs: Sequence[Payload]) -> list[Array | None]:
    """The outputs that are expected to come out in the same shape again.

    What a model declares is often vague or wrong, so this goes by what it did. The engine
    refuses a buffer of the wrong shape, and the route then stays off predictions.
    """
    return [
        output
        if route.predictable
        and isinstance(output, ndarray)
        and route.outputs[position].value_type is OnnxValueType.TENSOR
        and route.can_fill(position, output)
        else None
        for position, output in enumerate(outputs)
    ]
