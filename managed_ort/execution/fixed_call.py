"""A call over fixed arrays, which plans and prepared runs both stand on."""

import functools
from collections.abc import Sequence

from managed_ort._native import api, tensors
from managed_ort._native.call import QuickRun
from managed_ort._native.functions import error_of
from managed_ort._native.handles import Handle
from managed_ort._untyped import Array
from managed_ort.execution import guard
from managed_ort.execution.limits import Limits, Switch
from managed_ort.execution.route import Route
from managed_ort.metadata.element_types import element_type_of
from managed_ort.options.run import RunOptions

# Below this, handing the GIL to another thread and back costs about as much as the run does.
_QUICK_NANOSECONDS = 20_000


class FixedCall:
    """Runs a route over contiguous arrays. A slot given as None is filled for each run."""

    __slots__ = ("call", "outputs", "positions", "quick", "route")

    def __init__(
        self, route: Route, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> None:
        self.route, self.positions, self.call = route, route.positions, route.new_call()
        self.outputs = list(zip(route.positions, outputs, strict=True))
        for slot, array in enumerate([*inputs, *outputs]):
            if array is not None:
                self.call.lend(
                    slot, tensors.wrap(array, element_type_of(array.dtype), api.PLAN_VALUE)
                )
        # Set once a steady model has run quickly. Such a run keeps the GIL, so it is over before
        # a signal, a fork or the exit can happen, and needs no guard.
        self.quick: QuickRun | None = None

    def fire(self, limits: Limits | None) -> int:
        """Run, and return the nanoseconds that it took, or 0 for a quick run."""
        if self.quick and not limits:
            run, arguments = self.quick
            if status := run(*arguments):
                raise error_of(status)
            return 0
        elapsed = guard.run(self.call.run, limits)
        if elapsed < _QUICK_NANOSECONDS and self.route.model.steady and not self.quick:
            self.quick = self.call.holding_gil(_quick_options())
        return elapsed


@functools.cache
def _quick_options() -> Handle:
    """Quick runs do not log, which earlier runs have done, and have no device to wait for."""
    config = {"disable_synchronize_execution_providers": True}
    handle: Handle = Switch(RunOptions(log_level="fatal", config=config)).handle
    api.RUN_OPTIONS.live.remove(handle)
    return handle
