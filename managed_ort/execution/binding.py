"""A request that lasts. `IoBinding`, `PreparedRun` and the replay stand on it."""

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort.execution.request import BRIEF_NANOSECONDS, UNKNOWN, Request
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Targets
from managed_ort.values.kinds.payload import Present, handle_of, to_numpy


class Binding(Request):
    """Keeps its native call, with every slot filled, from run to run. One thread at a time."""

    __slots__ = ("_call", "_copied", "_output_handles", "_shapes", "_steered", "steering")
    targets: Targets

    def __init__(self, signature: Signature, inputs: list[Present], targets: Targets) -> None:
        super().__init__(signature, inputs, targets)
        self._output_handles = {
            slot: handle_of(buffer, api.PLAN_VALUE) for slot, buffer in targets.buffers.items()
        }
        self._shapes = [value.shape for value in inputs]
        self.steering = signature.steering  # which the caller may change without telling us
        self._steered: list[bytes] = []  # what they held at the last run
        self._call: Call | None = None  # None before the first run, and after a failed one
        self._copied: set[int] = set()  # the inputs that an output would overwrite

    def rebind(self, slot: int, value: Present) -> None:
        """Replace one input."""
        call = self._take_call()
        if value.shape != self._shapes[slot]:
            self.fastest = UNKNOWN
        self.inputs[slot], self._shapes[slot] = value, value.shape
        # Whether one cache is used in place decides it for its partner too, so that starts anew.
        if call and self.signature.inputs[slot].name not in self.signature.model.facts.in_place:
            self._lend_input(call, slot)
            self.unload(call)

    def load(self) -> Call:
        call = self._take_call()
        if steering := self.steering:
            held = [to_numpy(self.inputs[slot]).tobytes() for slot in steering if self.fixed_cost]
            if held != self._steered:
                self._steered, self.fastest = held, UNKNOWN
        if call and not self._copied:
            return call
        stale = list(self._copied) if call else range(len(self.inputs))
        call = call or self._new_call()
        for slot in stale:
            self._lend_input(call, slot)
        return call

    def unload(self, call: Call) -> None:
        self._call = call
        needs_loading = self._copied or self.steering
        if self.fastest < BRIEF_NANOSECONDS and self.targets.all_filled and not needs_loading:
            self.ready = call.brief

    def _take_call(self) -> Call | None:
        """Only a run or a rebinding that ends well puts it back, so none is left half filled."""
        call, self._call, self.ready = self._call, None, None
        return call

    def _new_call(self) -> Call:
        # Outputs that the engine allocates on the host are cheaper to get from a plain call.
        # Adapters need one too, since a native binding ignores them.
        signature, places = self.signature, self.targets.places
        on_cpu = self.targets.all_filled and signature.model.is_cpu_only and not signature.serials
        call = signature.new_call(places if places or on_cpu else None)
        for slot, handle in self._output_handles.items():
            call.lend(slot, handle)
        return call

    def _lend_input(self, call: Call, slot: int) -> None:
        value = self.targets.protect(slot, self.inputs)
        (self._copied.discard if value is self.inputs[slot] else self._copied.add)(slot)
        call.lend(slot, handle_of(value, api.PLAN_VALUE))
