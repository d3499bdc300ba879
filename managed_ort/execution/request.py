"""Request: the checked inputs of one run, and where its outputs go."""

from collections.abc import Sequence

from managed_ort._native.call import Call
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Targets
from managed_ort.values.adapter import Adapter
from managed_ort.values.kinds.payload import Payload, Present


class Request:
    """Everything that one run needs.

    A request keeps the native session, the inputs and the targets alive, so their owners may be
    closed while it runs.
    """

    __slots__ = ("cost_key", "inputs", "is_brief", "signature", "targets")

    def __init__(
        self, signature: Signature, inputs: list[Present], targets: Targets | None
    ) -> None:
        self.signature = signature
        self.inputs = inputs  # in the order of the signature's inputs
        self.targets = targets  # None if the runtime allocates every output in host memory
        # durations.py explains these two. `Binding` computes them again when an input changes.
        self.cost_key = signature.durations.cost_key(inputs)
        self.is_brief = self.cost_key in signature.durations.brief_keys

    def feed(self) -> dict[str, Present]:
        """The inputs by name."""
        return dict(zip(self.signature.slots, self.inputs, strict=True))

    def fill_call(self) -> Call:
        """Take an idle native call, and put the inputs and any output buffers in its slots."""
        try:
            call = self.signature.idle_calls.pop()
        except IndexError:
            call = self.signature.new_call()
        call.fill(self.targets.slot_values(self.inputs) if self.targets else self.inputs)
        return call

    def take_outputs(self, call: Call) -> list[Payload]:
        """Move the outputs out of a call that has succeeded, and leave it for the next run."""
        outputs = self.targets.deliver(call) if self.targets else self.signature.collect(call)
        call.clear()
        self.signature.idle_calls.append(call)
        return outputs

    def note_duration(self, nanoseconds: int) -> None:
        self.is_brief = self.signature.durations.note(self.cost_key, nanoseconds)

    def with_adapters(self, adapters: Sequence[Adapter]) -> "Request":
        """The same request, for one run with LoRA adapters.

        The runtime ignores adapters in a run through its OrtIoBinding, so this is always a plain
        request, even if `self` is a `Binding`.
        """
        self.signature.check_adapters(adapters)
        targets = self.targets and self.targets.through_host_memory()
        request = Request(self.signature, self.inputs, targets)
        # An adapter replaces initializers, which the proof of a fixed cost takes as constant.
        request.cost_key = None
        request.is_brief = False
        return request
