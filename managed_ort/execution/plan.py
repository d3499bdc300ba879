"""The hot path: a plan runs one route again for small inputs of shapes it has seen."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy import ndarray

from managed_ort._native.memory import Array
from managed_ort.errors import OnnxRuntimeError
from managed_ort.execution.fixed_call import FixedCall
from managed_ort.execution.limits import Limits
from managed_ort.execution.route import SMALL_BYTES, Route
from managed_ort.values.base import ValueOwner
from managed_ort.values.payload import Payload
from managed_ort.values.results import RunResults, results_of

MOST_BYTES = 4 * SMALL_BYTES  # of inputs, and again of outputs


class Plan(FixedCall):
    """Copies inputs into tensors that it already has, and small outputs out of them.

    At these sizes a copy is several times cheaper than making a tensor, and than leasing one from
    a pool. It takes any memory layout too, and no result can share memory with a later one.
    """

    def __init__(self, route: Route, inputs: Sequence[Array], outputs: Sequence[Payload]) -> None:
        super().__init__(route, inputs, _predicted(route, inputs, outputs))
        self.failed = False
        self._expected = [
            (node.name, buffer.dtype, buffer.shape, buffer)
            for node, buffer in zip(route.inputs, self.inputs, strict=True)
        ]
        self._all_predicted = all(buffer is not None for buffer in self.outputs)
        self._idle = True

    def run(self, feed: Mapping[str, Any], limits: Limits | None = None) -> RunResults | None:
        """The results, or None if the feed does not fit, the plan is busy or the engine failed."""
        try:
            del self._idle  # a lock that is atomic, and costs no call
        except AttributeError:
            return None
        try:
            if len(feed) != len(self._expected):
                return None
            for name, dtype, shape, buffer in self._expected:
                array: Any = feed.get(name)
                if type(array) is not ndarray and not (
                    isinstance(array, ValueOwner) and type(array := array._held) is ndarray
                ):
                    return None
                if array.shape != shape or (array.dtype is not dtype and array.dtype != dtype):
                    return None
                buffer[...] = array
            self.fire(limits)
            if self._all_predicted:
                return results_of(self.route.positions, [*map(ndarray.copy, self.outputs)])  # type: ignore[arg-type]
            return results_of(self.route.positions, self._collect())
        except OnnxRuntimeError as error:
            if error.code is None:  # stopped, or ours
                raise
            self.failed = True  # the general path will tell a wrong prediction from a real fault
            return None
        finally:
            if not self._all_predicted:
                self.call.release()
            self._idle = True

    def _collect(self) -> list[Payload]:
        return [
            self.route.collect(self.call, position, self.inputs)
            if buffer is None
            else buffer.copy()
            for position, buffer in enumerate(self.outputs)
        ]


def _predicted(
    route: Route, inputs: Sequence[Array], outputs: Sequence[Payload]
) -> list[Array | None]:
    """The small outputs that came out in a shape which the model declares for these inputs."""
    sizes = {
        label: size
        for node, array in zip(route.inputs, inputs, strict=True)
        for label, size in zip(node.shape or (), array.shape, strict=False)
        if isinstance(label, str)
    }
    predicted: list[Array | None] = []
    room = MOST_BYTES if route.predictable else -1
    for position, (node, output) in enumerate(zip(route.outputs, outputs, strict=True)):
        if (
            isinstance(output, ndarray)
            and output.nbytes <= min(room, SMALL_BYTES)
            and node.shape is not None
            and output.shape == tuple(sizes.get(n) if isinstance(n, str) else n for n in node.shape)
            and route.passed_through(position) is None
        ):
            room -= output.nbytes
            predicted.append(output)
        else:
            predicted.append(None)
    return predicted
