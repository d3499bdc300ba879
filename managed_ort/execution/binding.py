"""Binding: a request that serves many runs. `IoBinding` and `PreparedRun` are built on it."""

from collections.abc import Callable

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute
from managed_ort.execution.failures import run_error
from managed_ort.execution.request import Request
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Targets
from managed_ort.values.kinds.payload import Payload, Present, handle_of


class Binding(Request):
    """Keeps one native call, whose slots stay filled between runs. One thread at a time."""

    __slots__ = ("_brief_run", "_call", "_copied_slots", "_output_handles", "_steering_may_change")
    targets: Targets

    def __init__(
        self,
        signature: Signature,
        inputs: list[Present],
        targets: Targets,
        *,
        steering_may_change: bool = True,
    ) -> None:
        """`steering_may_change` is true if the caller can write into the inputs between runs."""
        super().__init__(signature, inputs, targets)
        self._steering_may_change = steering_may_change and bool(signature.durations.steering_slots)
        self._output_handles = {
            slot: handle_of(buffer, api.PLAN_VALUE) for slot, buffer in targets.buffers.items()
        }
        self._call: Call | None = None  # None before the first run, and after a failed one
        # The inputs that overlap an output's buffer. Each run needs a fresh copy of them.
        self._copied_slots: set[int] = set()
        # The C call itself, once a run is brief and needs no work before or after it.
        self._brief_run: Callable[[], int | None] | None = None

    def run(self, control: RunControl | None) -> list[Payload]:
        """Run the model once, as `execute` does."""
        brief_run = self._brief_run
        if control is not None:
            if control.adapters:
                return execute(self.with_adapters(control.adapters), control)
            control.raise_if_cancelled()
            if control.has_settings:  # which a brief run would ignore
                brief_run = None
        if brief_run is None:
            return execute(self, control)
        if status := brief_run():
            raise run_error(status, self)
        return self.targets.fixed_outputs  # type: ignore[return-value]

    def replace_input(self, slot: int, value: Present) -> None:
        call = self._take_call()
        self.inputs[slot] = value
        self._update_cost()
        # An operator's key and value caches are updated in place together or not at all. A new
        # cache can thus change how its partner is passed, so the next run fills a new call.
        is_cache = self.signature.inputs[slot].name in self.signature.session.facts.in_place
        if call and not is_cache:
            self._put_input(call, slot)
            self._keep_call(call)

    def fill_call(self) -> Call:
        call = self._take_call()
        if self._steering_may_change:
            self._update_cost()
        if call is None:
            return self._new_call()
        for slot in list(self._copied_slots):
            self._put_input(call, slot)
        return call

    def take_outputs(self, call: Call) -> list[Payload]:
        outputs = self.targets.deliver(call)
        self._keep_call(call)
        return outputs

    def _update_cost(self) -> None:
        durations = self.signature.durations
        self.cost_key = durations.cost_key(self.inputs)
        self.is_brief = self.cost_key in durations.brief_keys

    def _take_call(self) -> Call | None:
        """Remove the call while it is changed, so that a failure cannot leave it half filled."""
        call = self._call
        self._brief_run = None
        self._call = None
        return call

    def _keep_call(self, call: Call) -> None:
        self._call = call
        needs_work = self._copied_slots or self._steering_may_change
        if self.is_brief and self.targets.fixed_outputs and not needs_work:
            self._brief_run = call.run_keeping_gil  # stored, for `run` to call

    def _new_call(self) -> Call:
        # Only an OrtIoBinding can leave an output on a device. It is also the quicker way on the
        # CPU when every output has a buffer. Otherwise a plain call is quicker.
        targets = self.targets
        if targets.device_outputs or (targets.fixed_outputs and self.signature.session.is_cpu_only):
            call: Call = self.signature.new_bound_call(targets.device_outputs)
        else:
            call = self.signature.new_call()
        for slot, handle in self._output_handles.items():
            call.lend(slot, handle)
        for slot in range(len(self.inputs)):
            self._put_input(call, slot)
        return call

    def _put_input(self, call: Call, slot: int) -> None:
        value = self.targets.protect(slot, self.inputs)
        if value is self.inputs[slot]:
            self._copied_slots.discard(slot)
        else:
            self._copied_slots.add(slot)
        call.lend(slot, handle_of(value, api.PLAN_VALUE))
