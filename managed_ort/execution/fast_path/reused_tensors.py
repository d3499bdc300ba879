"""One set of reused tensors, and how to tell that no result uses it any more.

Every result, view and slice of an output refers to the one array that it was made from. So that
array's reference count is back at its lowest exactly when the last of them has gone.
"""

import sys
from sys import getrefcount
from typing import cast

from numpy import ndarray

from managed_ort._native import api, handles, memory
from managed_ort._native.handles import Kind
from managed_ort._untyped import Array
from managed_ort.execution.binding import Binding
from managed_ort.execution.request import Request
from managed_ort.execution.targets import Targets
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Payload, Present
from managed_ort.values.kinds.score_table import ScoreTable

__all__ = ["UNUSED_REFCOUNT", "ReusedTensors", "getrefcount"]

# What `getrefcount` gives in a loop over `ReusedTensors.watched`, for an object that no result
# uses. The references are:
# 1. the list `watched`;
# 2. the list `outputs`, or for a classifier's scores their table;
# 3. the loop's variable;
# 4. the argument of `getrefcount`, which counts only before Python 3.14.
UNUSED_REFCOUNT = 3 if sys.version_info >= (3, 14) else 4

_MOST_BYTES = 32 * 1024  # of all inputs and outputs. Above this, the copy eats up the gain


class ReusedTensors:
    """A tensor for each input and output of a run, bound to a native call."""

    def __init__(self, request: Request, output_arrays: list[Array]) -> None:
        self.signature = request.signature
        self.positions = request.signature.positions
        inputs = [_native_copy(value, api.PLAN_VALUE) for value in request.inputs]
        buffers = [_native_copy(array, api.VALUE) for array in output_arrays]
        targets = Targets(self.signature, dict(enumerate(buffers)))
        self.binding = Binding(self.signature, list(inputs), targets, steering_may_change=False)
        self.input_memory = [
            (name, memory.characters(array))
            for name, array in zip(self.signature.slots, inputs, strict=True)
        ]
        self.outputs: list[Payload] = []  # what each run's results get
        self.watched: list[Present] = []  # the objects whose reference counts tell of results
        self._watched_positions: list[int] = []
        for position, buffer in enumerate(buffers):
            self._add_output(position, buffer)
        handles.tensor_reusers.add(self)

    @classmethod
    def like(cls, request: Request, outputs: list[Payload]) -> "ReusedTensors | None":
        """Tensors like those of a run that has just ended, or None if they cannot be reused."""
        arrays = []
        for position, output in enumerate(outputs):
            array = output.tensor if isinstance(output, ScoreTable) else output
            if not isinstance(array, ndarray) or not request.signature.can_fill(position, array):
                return None
            arrays.append(array)
        inputs = cast("list[Array]", request.inputs)  # only arrays have a cost key
        if sum(array.nbytes for array in inputs + arrays) > _MOST_BYTES:
            return None
        return cls(request, arrays)

    def _add_output(self, position: int, buffer: Array) -> None:
        # The binding refers to `buffer`, so results get a second array over the same memory.
        array = memory.view(memory.address_of(buffer), buffer.shape, buffer.dtype, buffer)
        watched: list[Present] = [array]
        if zip_map := self.signature.zip_maps.get(position):
            watched.append(zip_map.table_of(array))
        self.outputs.append(watched[-1])
        self.watched += watched
        self._watched_positions += [position] * len(watched)

    def free_count(self) -> int:
        """How many output tensors no result uses. `live_handles` counts those as the session's."""
        counts = [getrefcount(value) for value in self.watched]
        pairs = zip(self._watched_positions, counts, strict=True)
        return len(self.outputs) - len(
            {position for position, count in pairs if count != UNUSED_REFCOUNT}
        )


def _native_copy(value: Present, kind: Kind) -> Array:
    return cast("Array", device_memory.copy_to(value, None, kind))
