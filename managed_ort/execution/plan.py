"""The hot path: a plan runs one route again for small inputs of shapes it has seen."""

from collections.abc import Sequence
from sys import getrefcount
from typing import Any

from numpy import ndarray

from managed_ort._native.functions import error_of
from managed_ort._native.memory import Array
from managed_ort.errors import OnnxRuntimeError, let_go
from managed_ort.execution.fixed_call import FixedCall
from managed_ort.execution.limits import Limits
from managed_ort.execution.route import Route
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.base import ValueOwner
from managed_ort.values.named import DisposableNamedOnnxValue
from managed_ort.values.payload import Payload
from managed_ort.values.results import RunResults

MOST_BYTES = 256 * 1024  # of inputs, and again of outputs
_TINY_BYTES = 256


class Plan:
    """Copies inputs into tensors that it already has, which is far cheaper than making new ones.

    The engine writes outputs of predicted shape straight into arrays that are leased to the
    results. Every view refers to its array, so the reference count says when a lease has ended.
    Until then runs use a second set of arrays, and copy out of it.
    """

    __slots__ = (
        *("_copying", "_expected", "_free_counts", "_idle", "_inputs", "_leased", "_leasing"),
        *("_some_unpredicted", "failed", "route"),
    )

    def __init__(self, route: Route, inputs: Sequence[Array], outputs: Sequence[Payload]) -> None:
        self.route, self.failed = route, False
        self._inputs = [array.copy() for array in inputs]
        self._expected = [
            (node.name, buffer.dtype, buffer.shape, buffer, _as_bytes(buffer))
            for node, buffer in zip(route.inputs, self._inputs, strict=True)
        ]
        predicted = _predicted(route, outputs)
        self._leasing, self._copying = (
            FixedCall(route, self._inputs, [None if a is None else a.copy() for a in predicted])
            for _ in range(2)
        )
        self._leased = [array for _, array in self._leasing.outputs if array is not None]
        self._free_counts = [(at, getrefcount(self._leased[at])) for at in range(len(self._leased))]
        self._some_unpredicted = len(self._leased) < len(predicted)
        self._idle = True

    @property
    def busy(self) -> bool:
        return not hasattr(self, "_idle")

    @property
    def quick(self) -> bool:
        return bool(self._leasing.quick or self._copying.quick)

    def run(self, feed: dict[str, Any], limits: Limits | None) -> RunResults | None:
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
            expected = self._expected
            if len(feed) != len(expected):
                return None
            for name, dtype, shape, buffer, tiny in expected:
                array: Any = feed.get(name)
                if type(array) is not ndarray and not (
                    isinstance(array, ValueOwner) and type(array := array._held) is ndarray
                ):
                    return None
                if array.shape != shape or (array.dtype is not dtype and array.dtype != dtype):
                    return None
                if tiny is None:
                    buffer[...] = array
                else:
                    tiny[:] = array.tobytes()
            for at, free_count in self._free_counts:
                if getrefcount(self._leased[at]) != free_count:
                    fixed = self._copying
                    break
            quick = fixed.quick
            if quick is None or limits:
                fixed.fire(limits)
            else:
                function, arguments = quick
                if status := function(*arguments):
                    raise error_of(status)
            results = RunResults()
            outputs: list[DisposableNamedOnnxValue]
            results._positions = self.route.positions
            results._held = outputs = []
            for name, made in fixed.outputs:
                output = DisposableNamedOnnxValue()
                output._name = name
                if made is None:
                    output._held = self.route.collect(fixed.call, len(outputs), self._inputs)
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
            if self._some_unpredicted:
                fixed.call.release()
            self._idle = True


def _as_bytes(buffer: Array) -> memoryview | None:
    """For a tiny buffer, two plain copies take less time than numpy takes to set up one."""
    return buffer.reshape(-1).view("u1").data if buffer.nbytes <= _TINY_BYTES else None


def _predicted(route: Route, outputs: Sequence[Payload]) -> list[Array | None]:
    """The small outputs, which are expected to come out in the same shape again.

    What a model declares is often vague or wrong, so this goes by what it did. The engine
    refuses a buffer of the wrong shape, and the route then stays off predictions.
    """
    predicted: list[Array | None] = []
    room = MOST_BYTES if route.predictable else -1
    for position, output in enumerate(outputs):
        if (
            isinstance(output, ndarray)
            and output.nbytes <= room
            and route.outputs[position].value_type is OnnxValueType.TENSOR
            and route.can_fill(position, output)
        ):
            room -= output.nbytes
            predicted.append(output)
        else:
            predicted.append(None)
    return predicted
