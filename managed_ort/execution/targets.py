"""Targets: where a caller wants outputs to go, such as into its own buffers or onto a device."""

import re
from collections.abc import Mapping, Sequence

from numpy import ndarray

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, listing, unknown_name
from managed_ort.execution import naming
from managed_ort.execution.footprint import Footprint, span_of
from managed_ort.execution.signature import Signature
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.device_memory import DeviceTensor
from managed_ort.values.kinds.payload import (
    NativeTensor,
    Payload,
    Present,
    Tensor,
    device_of,
    summary,
)

Target = Tensor | Device

# The runtime's refusal of a buffer, in the wording of each release and path. The first group
# is the buffer's shape, and the second is the output's.
_REFUSAL = (
    r"(?:Current shape:|OrtValue provided .* has shape |pre-allocated output shape )"
    r"\{(.*?)\}.*?\{(.*?)\}"
)


class Targets:
    """The targets of a request's outputs.

    The runtime writes straight into a target where it can. Any other output is copied to its
    target after the run.
    """

    WRONG_SHAPE = (
        "a buffer given for {name} does not have that output's shape: it is {given}, not {made}"
    )

    def __init__(self, signature: Signature, by_position: Mapping[int, Target]) -> None:
        self._signature = signature
        self.by_position = by_position
        self.buffers: dict[int, Tensor] = {}  # those that the runtime fills, by slot
        self.device_outputs: dict[int, int] = {}  # the OrtMemoryInfo to allocate from, by slot
        for position, target in by_position.items():
            slot = len(signature.inputs) + position
            if not isinstance(target, Device):
                if signature.can_fill(position, target):
                    self.buffers[slot] = target
            elif signature.can_allocate_on(position, target):
                self.device_outputs[slot] = device_memory.memory_info(target)

        # If the runtime fills a buffer for every output, these are the outputs of every run.
        self.fixed_outputs: list[Payload] | None = None
        if len(self.buffers) == len(signature.outputs):
            self.fixed_outputs = [self.buffers[slot] for slot in sorted(self.buffers)]

        self._footprint = Footprint(by_position)
        if overlapping := self._footprint.overlapping_pair():
            names = " and ".join(repr(signature.outputs[position].name) for position in overlapping)
            raise InvalidArgumentError(f"the buffers for outputs {names} overlap")

    @classmethod
    def named(cls, signature: Signature, out: object) -> "Targets":
        """The targets for the `out` argument of a run."""
        if not isinstance(out, dict | Mapping):
            kind = type(out).__name__
            raise InvalidTypeError(f"out: expected a mapping by output name, got a {kind}")
        by_position: dict[int, Target] = {}
        for name, data in out.items():
            position = signature.positions.get(name)
            if position is not None and isinstance(data, Device):
                if place := naming.place_for(data, signature.outputs[position]):
                    by_position[position] = place
            elif position is not None:
                by_position[position] = signature.convert_target(position, data)
            elif name in signature.session.description.outputs:
                raise InvalidArgumentError(f"out: output {name!r} is not in output_names")
            else:
                problem = unknown_name("output", name, signature.positions)
                raise InvalidArgumentError(f"out: {problem}")
        return cls(signature, by_position)

    def through_host_memory(self) -> "Targets":
        """The same targets for a plain call, whose outputs must be copied to their devices."""
        if not self.device_outputs:
            return self
        targets = Targets(self._signature, self.by_position)
        targets.device_outputs = {}
        return targets

    def slot_values(self, inputs: list[Present]) -> list[Present | None]:
        """What goes in each slot of a call: the inputs, and then each output's buffer or None."""
        input_slots = range(len(inputs))
        output_slots = range(len(inputs), len(inputs) + len(self._signature.outputs))
        safe_inputs = [self.protect(slot, inputs) for slot in input_slots]
        return [*safe_inputs, *map(self.buffers.get, output_slots)]

    def protect(self, slot: int, inputs: list[Present]) -> Present:
        """An input, or a copy of it if the runtime could overwrite it before it has read it.

        A decoder's cache needs no copy if its operator is made to update it in place.
        """
        given = inputs[slot]
        if not self._footprint.overlaps(given):
            return given
        if self.updates_in_place(self._signature.inputs[slot].name, inputs):
            return given
        return device_memory.copy_to(given, device_of(given))

    def updates_in_place(self, name: str, inputs: list[Present]) -> bool:
        """Whether an input is a cache, and each cache of its node is its own output's buffer."""
        caches = self._signature.session.facts.in_place.get(name, {})
        return bool(caches) and all(self._is_one_buffer(*pair, inputs) for pair in caches.items())

    def _is_one_buffer(self, past: str, present: str, inputs: list[Present]) -> bool:
        """Whether the input `past` is exactly the buffer of the output `present`."""
        slot = self._signature.slots.get(past)
        position = self._signature.positions.get(present)
        if slot is None or position is None:
            return False
        given = inputs[slot]
        buffer = self.buffers.get(len(inputs) + position)
        if buffer is None:
            return False
        return span_of(buffer) == span_of(given) and buffer.shape == given.shape

    def deliver(self, call: Call) -> list[Payload]:
        """Every output of a call that has succeeded, each in its target if it has one."""
        if self.fixed_outputs is not None:
            return self.fixed_outputs
        return [self._deliver_one(call, position) for position in range(len(call.output_cells))]

    def _deliver_one(self, call: Call, position: int) -> Payload:
        slot = len(self._signature.inputs) + position
        if slot in self.buffers:
            return self.buffers[slot]
        target = self.by_position.get(position)
        if isinstance(target, Device) and slot in self.device_outputs:
            # The memory belongs to the session's provider, so the value must keep the session.
            session = self._signature.session.handle
            return DeviceTensor(api.DEVICE_VALUE.take(call.output_cells[position], session), target)

        output = self._signature.collect_one(call, position)
        if target is None:
            return output
        if isinstance(target, Device):
            return device_memory.copy_to(output, target)
        if not isinstance(output, ndarray | NativeTensor) or output.shape != target.shape:
            raise InvalidArgumentError(self._wrong_shape([position], target, summary(output)))
        device_memory.copy_into(target, output)
        return target

    def explain(self, failure: str) -> str | None:
        """If the runtime failed because a buffer has the wrong shape, say which buffer."""
        found = re.search(_REFUSAL, failure)
        if not found:
            return None
        given_shape = _parse_shape(found[1])
        suspects = {
            slot - len(self._signature.inputs): buffer
            for slot, buffer in self.buffers.items()
            if list(buffer.shape) == given_shape
        }
        if not suspects:
            return None
        # Only some releases name the output. Otherwise we name each whose buffer has that shape.
        outputs = self._signature.outputs
        named = [at for at in suspects if f"output '{outputs[at].name}'" in failure]
        positions = named or list(suspects)
        return self._wrong_shape(positions, suspects[positions[0]], _parse_shape(found[2]))

    def _wrong_shape(self, positions: Sequence[int], buffer: Tensor, made: object) -> str:
        name = listing(self._signature.outputs[position].name for position in positions)
        return self.WRONG_SHAPE.format(name=name, given=summary(buffer), made=made)


def _parse_shape(text: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", text)]
