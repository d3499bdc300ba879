"""Where a caller wants outputs to go: into its own buffers, or onto a device."""

import re
from collections.abc import Mapping

from numpy import ndarray

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, listing, unknown_name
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
# How releases of the runtime refuse a buffer: its shape, and then the output's.
_REFUSAL = r"(?:Current shape:|OrtValue provided .* has shape )\{(.*?)\}.*?\{(.*?)\}"


class Targets:
    """The engine writes in place where it can. Any other output is copied to its target."""

    MISFIT = (
        "a buffer given for {name} does not have that output's shape: it is {given}, not {made}"
    )

    def __init__(self, signature: Signature, by_position: Mapping[int, Target]) -> None:
        self._signature, self._targets = signature, by_position
        # By slot, the buffers that the engine fills, and the devices that it allocates on.
        self.buffers: dict[int, Tensor] = {}
        self.places: dict[int, int] = {}
        first = len(signature.inputs)
        for position, target in by_position.items():
            if not isinstance(target, Device):
                if signature.can_fill(position, target):
                    self.buffers[first + position] = target
            elif signature.can_place(position, target):
                self.places[first + position] = device_memory.memory_info(target)
        self.all_filled: list[Payload] | None = None  # the outputs, if the engine fills every one
        if len(self.buffers) == len(signature.outputs):
            self.all_filled = [self.buffers[slot] for slot in sorted(self.buffers)]
        self._footprint = Footprint(by_position)
        if len(by_position) > 1 and (clash := self._footprint.clash()):
            names = " and ".join(repr(signature.outputs[position].name) for position in clash)
            raise InvalidArgumentError(f"the buffers for outputs {names} overlap")

    @classmethod
    def named(cls, signature: Signature, out: object) -> "Targets":
        """From the `out` of a run."""
        if type(out) is not dict and not isinstance(out, Mapping):
            kind = type(out).__name__
            raise InvalidTypeError(f"out: expected a mapping by output name, got a {kind}")
        by_position, positions = {}, signature.positions
        for name, data in out.items():
            if (position := positions.get(name)) is None:
                if name in signature.model.description.outputs:
                    raise InvalidArgumentError(f"out: output {name!r} is not in output_names")
                raise InvalidArgumentError(f"out: {unknown_name('output', name, positions)}")
            by_position[position] = signature.convert_target(position, data)
        return cls(signature, by_position)

    def via_host(self) -> "Targets":
        """For a plain call, which cannot leave an output on a device. Each is copied there."""
        targets = Targets(self._signature, self._targets) if self.places else self
        targets.places = {}
        return targets

    def around(self, inputs: list[Present]) -> list[Present | None]:
        """What goes in each slot of a call: the inputs, and then the buffers."""
        values: list[Present | None] = []
        for slot in range(len(inputs)):
            values.append(self.protect(slot, inputs))
        for slot in range(len(inputs), len(inputs) + len(self._signature.outputs)):
            values.append(self.buffers.get(slot))
        return values

    def protect(self, slot: int, inputs: list[Present]) -> Present:
        """An input, or a copy of it if the engine would overwrite it while it still reads it."""
        if not self._footprint.touches(given := inputs[slot]):
            return given
        caches = self._signature.model.facts.in_place.get(self._signature.inputs[slot].name)
        if caches and all(self._is_one_buffer(*pair, inputs) for pair in caches.items()):
            return given
        return device_memory.copy_to(given, device_of(given))

    def _is_one_buffer(self, past: str, present: str, inputs: list[Present]) -> bool:
        slot, position = self._signature.slots.get(past), self._signature.positions.get(present)
        if slot is None or position is None:
            return False
        given, buffer = inputs[slot], self.buffers.get(len(inputs) + position)
        return buffer is not None and (span_of(buffer), buffer.shape) == (
            span_of(given),
            given.shape,
        )

    def deliver(self, call: Call) -> list[Payload]:
        """Every output of a run that has just ended."""
        if self.all_filled is not None:
            return self.all_filled
        signature, outputs = self._signature, list[Payload]()
        for position, slot in enumerate(range(len(signature.inputs), len(call.cells))):
            output: Payload = self.buffers.get(slot)
            if output is None:
                output = self._move(call, slot, position)
            outputs.append(output)
        return outputs

    def _move(self, call: Call, slot: int, position: int) -> Payload:
        signature, target = self._signature, self._targets.get(position)
        if isinstance(target, Device) and slot in self.places:
            # The memory belongs to the session's provider.
            handle = api.DEVICE_VALUE.take(call.cells[slot], signature.model.handle)
            return DeviceTensor(handle, target)
        output = signature.collect_one(call, position)
        if target is None:
            return output
        if isinstance(target, Device):
            return device_memory.copy_to(output, target)
        if not isinstance(output, ndarray | NativeTensor) or output.shape != target.shape:
            raise InvalidArgumentError(self._misfit([position], target, summary(output)))
        device_memory.copy_into(target, output)
        return target

    def explain(self, failure: str) -> str | None:
        """If the engine failed because a buffer has the wrong shape, say which."""
        if not (found := re.search(_REFUSAL, failure)):
            return None
        given, made = (tuple(map(int, re.findall(r"\d+", sizes))) for sizes in found.groups())
        first, outputs = len(self._signature.inputs), self._signature.outputs
        suspects = {
            slot - first: each for slot, each in self.buffers.items() if each.shape == given
        }
        named = [at for at in suspects if f"output '{outputs[at].name}'" in failure] or [*suspects]
        return self._misfit(named, suspects[named[0]], list(made)) if named else None

    def _misfit(self, positions: list[int], buffer: Tensor, made: object) -> str:
        name = listing(self._signature.outputs[position].name for position in positions)
        return self.MISFIT.format(name=name, given=summary(buffer), made=made)
