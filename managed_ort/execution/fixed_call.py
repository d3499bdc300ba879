"""A call whose tensors are made once, which plans and prepared runs both stand on."""

from collections.abc import Callable, Sequence

from managed_ort._native import memory, tensors
from managed_ort._native.functions import error_of
from managed_ort._native.logs import records
from managed_ort._native.memory import Array
from managed_ort.environment import logs
from managed_ort.execution import guard
from managed_ort.execution.limits import Limits
from managed_ort.execution.route import Route
from managed_ort.metadata.element_types import element_type_of

# Below this, giving the GIL to another thread costs more than the run does.
_QUICK_NANOSECONDS = 20_000


class FixedCall:
    """Buffers shaped like the given arrays. An output given as None is left to the engine."""

    def __init__(
        self, route: Route, inputs: Sequence[Array], outputs: Sequence[Array | None]
    ) -> None:
        self.route, self.call = route, route.new_call()
        self.inputs = [self._buffer(slot, like) for slot, like in enumerate(inputs)]
        self.outputs = [
            None if like is None else self._buffer(slot, like)
            for slot, like in enumerate(outputs, len(inputs))
        ]
        # Set once a steady model has run quickly. Such a run keeps the GIL, so it is over before
        # a signal, a fork or the exit can happen, and needs no guard.
        self.quick: Callable[[], int | None] | None = None

    def fire(self, limits: Limits | None) -> None:
        if self.quick and not limits:
            if (status := self.quick()) or records:
                settle(status)
        elif guard.run(self.call.run, limits) < _QUICK_NANOSECONDS and self.route.model.steady:
            self.quick = self.quick or self.call.holding_gil()

    def _buffer(self, slot: int, like: Array) -> Array:
        tensor = tensors.allocate(like.shape, element_type_of(like.dtype), "plan_value")
        self.call.lend(slot, tensor)
        buffer = memory.view(tensors.read(tensor)[2], like.shape, like.dtype, tensor)
        buffer[...] = like
        return buffer


def settle(status: int | None) -> None:
    """Deliver a quick run's log, and raise its failure."""
    error = error_of(status) if status else None
    logs.flush(error)
    if error:
        raise error
