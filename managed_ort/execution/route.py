"""A route: one choice of inputs and outputs, and the general way to run it with any values."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort._untyped import DType, UserData
from managed_ort.environment.devices import CPU_PROVIDER, Device
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, listing
from managed_ort.execution import guard, naming
from managed_ort.execution.footprint import Footprint
from managed_ort.execution.limits import Limits
from managed_ort.execution.naming import Target
from managed_ort.loading.loader import Model
from managed_ort.metadata.element_types import element_type_of
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values import device_memory
from managed_ort.values.containers import MapValue, SequenceValue, adopt
from managed_ort.values.host_tensors import adopt_tensor
from managed_ort.values.payload import (
    Payload,
    device_of,
    summary,
)

# A result in the session's arena holds the whole arena, even after `close`. So it is moved out
# if it is small, or if that costs about 1% of its run.
_NANOSECONDS_PER_BYTE = 10
_MOST_COPIED_BYTES = 4 << 20
# How releases of the runtime refuse an output buffer.
_WRONG_BUFFER = ("shape verification failed", "OrtValue provided for output")


class Route:
    """Checks the names once. Any number of threads may run it at a time."""

    def __init__(self, model: Model, inputs: Sequence[str], outputs: naming.Names) -> None:
        self.model, self.asked = model, outputs
        self.inputs = naming.input_nodes(model.description, inputs)
        self.outputs = naming.output_nodes(model.description, outputs)
        self.positions = {node.name: position for position, node in enumerate(self.outputs)}
        # A wrong prediction is found by a failed run, which only the CPU provider guarantees, and
        # is mended by running again, which a custom operator might notice.
        self.predictable = (
            model.providers == (CPU_PROVIDER,) and not model.options.custom_op_libraries
        )
        self._typed_inputs = [(node, _viewed_dtype(node)) for node in self.inputs]
        self._output_dtypes = [_viewed_dtype(node) for node in self.outputs]
        # Unless maps come in or from a custom operator, ZipMap made them, and repeats its keys.
        self._zipped_maps = not model.options.custom_op_libraries and not any(
            node.contained for node in self.inputs
        )
        self.input_names = dict.fromkeys(inputs)
        self._idle: list[Call] = []

    def new_call(self) -> Call:
        return Call(self.model.session, list(self.input_names), list(self.positions))

    def convert(self, feed: Mapping[str, UserData]) -> list[Payload]:
        payloads = []
        for node, dtype in self._typed_inputs:
            data = feed[node.name]
            if not (type(data) is np.ndarray and data.dtype is dtype and data.flags.carray):
                data = naming.convert_input(data, node)
                if not self.model.reaches(device_of(data)):
                    data = device_memory.copy_to(data, None)
            payloads.append(data)
        return payloads

    def run(
        self,
        payloads: list[Payload],
        limits: Limits | None,
        targets: Mapping[int, Target] | None = None,
    ) -> tuple[list[Payload], int]:
        """The outputs, and the nanoseconds that the engine took."""
        try:
            call = self._idle.pop()
        except IndexError:
            call = self.new_call()
        try:
            if targets:
                payloads = _apart_from(targets, payloads)
            for slot, payload in enumerate(payloads):
                _fill(call, slot, payload)
            invoke = self._aim(call, targets) if targets else call.run
            try:
                elapsed = guard.run(invoke, limits)
            except OnnxRuntimeError as error:
                raise self._explain(error, payloads, targets) from None
            outputs = []
            for position in range(len(self.outputs)):
                if targets and position in targets:
                    outputs.append(self._deliver(call, position, targets[position]))
                else:
                    outputs.append(self.collect(call, position, elapsed))
        finally:
            call.clear()
        self._idle.append(call)
        return outputs, elapsed

    def collect(self, call: Call, position: int, elapsed: int = 0) -> Payload:
        """Take an output that the engine allocated, in a form that shares nothing with inputs."""
        slot, node = len(self.inputs) + position, self.outputs[position]
        aliased = node.name in self.input_names  # an operator's output is never its input
        if (dtype := self._output_dtypes[position]) is not None:
            cheap = 65536 + min(elapsed // _NANOSECONDS_PER_BYTE, _MOST_COPIED_BYTES)
            return call.take_array(slot, dtype, math.inf if aliased else cheap)
        handle = call.take(slot)
        if node.value_type is OnnxValueType.TENSOR:
            return adopt_tensor(handle)
        if node.value_type is OnnxValueType.OPTIONAL:
            output = adopt(handle)
            return output.copy() if aliased and isinstance(output, np.ndarray) else output
        if node.value_type is OnnxValueType.MAP:
            return MapValue(handle)
        return SequenceValue(handle, self._zipped_maps)

    def can_fill(self, position: int, target: Target) -> bool:
        """Whether the engine can write an output in place. If not, it is copied there.

        The engine leaves the buffer unwritten if the output is an input, and refuses one that
        contradicts the declared shape, even when that is wrong.
        """
        node = self.outputs[position]
        if node.name in self.input_names:
            return False
        if isinstance(target, Device):
            return self.model.reaches(target)
        return _fits(target.shape, node) and self.model.reaches(device_of(target))

    def _aim(self, call: Call, targets: Mapping[int, Target]) -> guard.Invoke:
        places = {}
        for position, target in targets.items():
            if not self.can_fill(position, target):
                continue
            if isinstance(target, Device):
                places[len(self.inputs) + position] = device_memory.memory_info(target)
            else:
                _fill(call, len(self.inputs) + position, target)
        return functools.partial(call.run_bound, places) if places else call.run

    def _deliver(self, call: Call, position: int, target: Target) -> Payload:
        filled = self.can_fill(position, target)
        if isinstance(target, Device):
            if not filled:
                return device_memory.copy_to(self.collect(call, position), target)
            # The memory belongs to the session's provider.
            handle = call.take(len(self.inputs) + position, api.DEVICE_VALUE, self.model.session)
            return device_memory.DeviceTensor(handle, target)
        if not filled:
            output = self.collect(call, position)
            if output is None or output.shape != target.shape:
                cause = f"it is {summary(target)}, not {summary(output)}"
                raise InvalidArgumentError(self._wrong_buffer([position], cause))
            device_memory.copy_into(target, output)  # type: ignore[arg-type]
        return target.view() if isinstance(target, np.ndarray) else target

    def _wrong_buffer(self, positions: Iterable[int], cause: object) -> str:
        names = listing(self.outputs[position].name for position in positions)
        return f"a buffer given for {names} does not have that output's shape: {cause}"

    def _explain(
        self, error: OnnxRuntimeError, payloads: list[Payload], targets: Mapping[int, Target] | None
    ) -> OnnxRuntimeError:
        """Shapes are checked by the engine, so they cost nothing here until a run has failed."""
        better = None
        if isinstance(error, InvalidArgumentError):
            for node, payload in zip(self.inputs, payloads, strict=True):
                if payload is not None and not _fits(payload.shape, node):
                    better = (
                        f"input {node.name!r}: expected {node.type_name}, got {summary(payload)}"
                    )
                    break
        if targets and not better and any(text in str(error) for text in _WRONG_BUFFER):
            better = self._wrong_buffer(targets, error)
        if better is None:
            return error
        explained = InvalidArgumentError(better)
        explained.code = error.code
        return explained


def _viewed_dtype(node: NodeMetadata) -> DType | None:
    tensor = node.value_type is OnnxValueType.TENSOR
    return node.dtype if tensor and node.element_type and node.element_type._viewable else None


def _fill(call: Call, slot: int, payload: Payload) -> None:
    if isinstance(payload, np.ndarray):
        call.wrap(slot, payload, element_type_of(payload.dtype))
    elif payload:
        call.lend(slot, payload.handle)


def _apart_from(targets: Mapping[int, Target], inputs: list[Payload]) -> list[Payload]:
    """The inputs, with a copy of each that the engine would overwrite while it still reads it."""
    written = Footprint(targets.values())
    return [device_memory.copy_to(x, device_of(x)) if written.touches(x) else x for x in inputs]


def _fits(shape: tuple[int, ...] | None, node: NodeMetadata) -> bool:
    if shape is None or not node.shape:  # the engine lets anything stand for a scalar
        return True
    sizes = zip(node.shape, shape, strict=False)
    return len(shape) == len(node.shape) and all(n == m for n, m in sizes if isinstance(n, int))
