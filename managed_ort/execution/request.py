"""A request: the checked inputs of one run, and where its outputs go."""

import math

from numpy import ndarray

from managed_ort._native.call import Call, ReadyCall
from managed_ort.execution.control import RunControl
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Targets
from managed_ort.values.kinds.payload import Present

UNKNOWN = 1 << 62
# Below this, handing the GIL to another thread and back costs about as much as the run does.
BRIEF_NANOSECONDS = 20_000
# Below this, Ctrl-C may as well wait for the run. Above it, a worker thread costs under 1%.
SHORT_NANOSECONDS = 5_000_000


class Request:
    """It keeps the session, its inputs and its targets alive, whatever is closed meanwhile.

    This one serves a single run, and borrows a native call for it. A `Binding` is one that lasts.
    """

    __slots__ = ("fastest", "fixed_cost", "inputs", "ready", "signature", "targets")

    def __init__(
        self, signature: Signature, inputs: list[Present], targets: Targets | None
    ) -> None:
        self.signature, self.inputs, self.targets = signature, inputs, targets
        self.fixed_cost = signature.fixed_cost  # whether one run's duration tells that of the next
        self.fastest = UNKNOWN  # if so, the nanoseconds of the fastest one so far
        # The C function and its arguments, once a `Binding` is brief and has every slot filled.
        self.ready: ReadyCall | None = None

    def feed(self) -> dict[str, Present]:
        return dict(zip(self.signature.slots, self.inputs, strict=True))

    def load(self) -> Call:
        """A native call with this request's values in its slots."""
        try:
            call = self.signature.idle_calls.pop()
        except IndexError:
            call = self.signature.new_call()
        call.fill(self.targets.around(self.inputs) if self.targets else self.inputs)
        return call

    def unload(self, call: Call) -> None:
        """Take the call back after a run that went well. Any other is simply dropped."""
        call.clear()
        self.signature.idle_calls.append(call)

    def adapted(self, control: RunControl) -> "Request":
        """The same for one run with adapters, which a native binding would ignore."""
        self.signature.check_adapters(control)
        request = Request(self.signature, self.inputs, self.targets and self.targets.via_host())
        request.fixed_cost = False  # the graph's proof takes its initializers as constant
        return request

    def is_expected_short(self) -> bool:
        """Whether inputs this large have given a short run. It is an estimate, not a proof."""
        return self._size() <= self.signature.short_up_to

    def note_duration(self, nanoseconds: int) -> None:
        signature = self.signature
        if nanoseconds > SHORT_NANOSECONDS or signature.model.facts.loops:
            signature.short_up_to = min(signature.short_up_to, self._size() - 1)
        else:
            signature.short_up_to = max(signature.short_up_to, self._size())

    def _size(self) -> int:
        size = 0
        for value in self.inputs:
            size += value.size if isinstance(value, ndarray) else math.prod(value.shape or ())
        return size
