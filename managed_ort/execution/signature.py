"""Signature: one choice of a model's inputs and outputs, checked once for all its runs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from numpy import ndarray

from managed_ort._native import api
from managed_ort._native.call import BoundCall, Call
from managed_ort._untyped import DType, UserData
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, unknown_name
from managed_ort.execution import naming
from managed_ort.execution.durations import Durations
from managed_ort.loading.native_session import NativeSession
from managed_ort.metadata.element_types import TensorElementType, is_viewable
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.adapter import Adapter
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.containers import MapValue, SequenceValue, adopt
from managed_ort.values.kinds.dense import adopt_tensor
from managed_ort.values.kinds.payload import Payload, Present, Tensor, device_of
from managed_ort.values.kinds.score_table import ZipMap
from managed_ort.values.kinds.strings import StringTensor

if TYPE_CHECKING:
    from managed_ort.execution.capture import GraphCapture

_MOST_CHECKED_ADAPTERS = 64
_SCORES = NodeMetadata("", OnnxValueType.TENSOR, TensorElementType.FLOAT)


class Signature:
    """Converts the inputs of a run for the runtime, and takes its outputs. Threads may share it.

    A *slot* is a place in a native call, where the inputs come first and the outputs follow. A
    *position* is a place among the outputs alone, as in the results.
    """

    def __init__(
        self,
        session: NativeSession,
        input_names: Sequence[str],
        output_names: naming.Names,
        capture: "GraphCapture | None" = None,
    ) -> None:
        self.session = session
        self.capture = capture  # which runs every request, if the session captures graphs
        self.output_names = output_names  # as the caller gave them, so None means all
        self.inputs = naming.input_nodes(session.description, input_names)
        self.outputs = naming.output_nodes(session.description, output_names)
        self.slots = {node.name: slot for slot, node in enumerate(self.inputs)}
        self.positions = {node.name: position for position, node in enumerate(self.outputs)}
        self.idle_calls: list[Call] = []
        self.durations = Durations(self._steering_slots(), session.facts.loops)

        # Loading takes a classifier's final ZipMap out of the graph. The runtime then gives that
        # output as a tensor of scores, and these stand-ins, by position, present it as maps.
        self.zip_maps = {
            self.positions[name]: ZipMap(name, labels)
            for name, labels in session.description.lifted.items()
            if name in self.positions
        }
        self._native_outputs = [
            _SCORES if position in self.zip_maps else node
            for position, node in enumerate(self.outputs)
        ]

        self._input_dtypes = [(node.name, _viewed_dtype(node)) for node in self.inputs]
        # The dtype with which to view each output. It is None if numpy cannot view the output, if a
        # ZipMap gives it, or if it is itself an input, whose memory is the caller's.
        self._output_dtypes = [
            None if node.name in self.slots else _viewed_dtype(node) for node in self.outputs
        ]
        self._checked_adapters: list[list[int]] = []

    def _steering_slots(self) -> list[int] | None:
        """The inputs whose values help decide the cost of a run. None if no cost is proved."""
        steering = self.session.facts.steered_by
        if steering is None or not self.session.allows_brief_runs:
            return None
        if not self.slots.keys() >= set(steering):
            return None
        for node in self.inputs:
            dtype = _viewed_dtype(node)
            if dtype is None:  # the cost of a string or a container is not in its shape
                return None
            if node.name not in self.session.description.inputs:  # it replaces an initializer
                return None
            if node.name in steering and dtype.kind not in "biu":  # floats hardly ever repeat
                return None
        return [self.slots[name] for name in steering]

    def check_adapters(self, adapters: Sequence[Adapter]) -> None:
        """Raise unless the model can take these adapters' parameters as further inputs."""
        serials = [adapter.serial for adapter in adapters]
        if serials in self._checked_adapters:
            return
        taken = {*self.slots, *self.positions}
        for adapter in adapters:
            for parameter in adapter.parameters.values():
                if problem := self._problem_with(parameter, taken):
                    raise InvalidArgumentError(f"an adapter does not fit the model: {problem}")
                taken.add(parameter.name)
        self._checked_adapters = [serials, *self._checked_adapters[:_MOST_CHECKED_ADAPTERS]]

    def _problem_with(self, parameter: NodeMetadata, taken: set[str]) -> str | None:
        initializers = self.session.description.initializers
        node = initializers.get(parameter.name)
        if node is None:
            return unknown_name("overridable initializer", parameter.name, initializers)
        if node.name in taken:
            return f"{node.name!r} is also an input, an output or another adapter's parameter"
        if parameter.element_type is not node.element_type or not fits(parameter.shape, node):
            return f"it has {parameter}, and the model has {node}"
        return None

    def new_call(self) -> Call:
        """A native call with empty slots."""
        return Call(self.session.handle, list(self.slots), list(self.positions), self._codes())

    def new_bound_call(self, device_outputs: Mapping[int, int]) -> BoundCall:
        """The same through an OrtIoBinding, with an OrtMemoryInfo for each slot on a device."""
        inputs = list(self.slots)
        outputs = list(self.positions)
        return BoundCall(self.session.handle, inputs, outputs, self._codes(), device_outputs)

    def _codes(self) -> list[int]:
        """The element type of each slot."""
        nodes = self.inputs + self._native_outputs
        return [(node.contained or node).element_type or 0 for node in nodes]

    def convert(self, feed: Mapping[str, UserData]) -> list[Present]:
        """Each input in a form that the runtime can read, uncopied where that is possible."""
        payloads: list[Present] = []
        for name, dtype in self._input_dtypes:
            data = feed[name]
            is_ready = type(data) is ndarray and data.dtype is dtype and data.flags.carray
            payloads.append(data if is_ready else self.convert_one(len(payloads), data))
        return payloads

    def convert_one(self, slot: int, data: object) -> Present:
        if type(data) is ndarray and data.dtype is self._input_dtypes[slot][1]:
            # It is read-only, or has gaps, as a stream's part of a batch does.
            return data if data.flags.c_contiguous and data.flags.aligned else data.copy()
        payload = naming.convert_input(data, self.inputs[slot])
        assert payload is not None  # an empty optional has no slot
        if self._can_use(payload):
            return payload
        return device_memory.copy_to(payload, None)

    def convert_target(self, position: int, data: object) -> Tensor:
        """A buffer that the caller gave for an output."""
        if (
            type(data) is ndarray
            and data.dtype is self._output_dtypes[position]
            and data.flags.carray
        ):
            return data.view()  # so that the result keeps its shape if the caller's array changes
        return naming.convert_target(data, self.outputs[position])

    def can_fill(self, position: int, buffer: Tensor) -> bool:
        """Whether the runtime can write an output straight into a buffer.

        The runtime leaves the buffer unwritten if the output is an input, or an empty optional.
        It refuses a buffer that contradicts the declared shape, even if the declaration is wrong.
        """
        node = self._native_outputs[position]
        return (
            node.value_type is OnnxValueType.TENSOR
            and node.name not in self.slots
            and fits(buffer.shape, node)
            and (type(buffer) is ndarray or self._can_use(buffer))
        )

    def _can_use(self, value: Present) -> bool:
        """False for a device's tensor that must go through host memory."""
        device = device_of(value)
        if device is None:
            return True
        return self.session.reaches(device) and not device_memory.is_misaligned(value)

    def can_allocate_on(self, position: int, device: Device) -> bool:
        """Whether the runtime can leave an output in a device's memory."""
        return self.outputs[position].name not in self.slots and self.session.reaches(device)

    def collect(self, call: Call) -> list[Payload]:
        """Take every output from a call in which the runtime has allocated them all."""
        outputs: list[Payload] = []
        for position in self.positions.values():
            outputs.append(self.collect_one(call, position))
        return outputs

    def collect_one(self, call: Call, position: int) -> Payload:
        """Take one output that the runtime has allocated in host memory."""
        cell = call.output_cells[position]
        arena = self.session.arena  # each result keeps the arena that its memory lies in
        dtype = self._output_dtypes[position]
        if dtype is not None:
            try:
                return call.take_view(cell, dtype, arena)
            except OnnxRuntimeError:  # it is a sparse initializer, which is declared as dense
                return adopt(api.VALUE.take(cell, arena))
        if zip_map := self.zip_maps.get(position):
            return zip_map.table_of(call.take_view(cell, TensorElementType.FLOAT.dtype, arena))

        node = self.outputs[position]
        handle = api.VALUE.take(cell, arena)
        if node.value_type is OnnxValueType.SEQUENCE:
            return SequenceValue(handle, self._maps_have_equal_keys())
        if node.value_type is OnnxValueType.MAP:
            return MapValue(handle)
        output = adopt_tensor(handle) if node.value_type is OnnxValueType.TENSOR else adopt(handle)
        return _unshared(output) if node.name in self.slots else output

    def _maps_have_equal_keys(self) -> bool:
        """ZipMap is the only standard operator that makes maps, and it repeats its keys."""
        takes_containers = any(node.contained for node in self.inputs)
        return not (takes_containers or self.session.options.custom_op_libraries)


def _unshared(output: Payload) -> Payload:
    """A copy of an output that is an input, if the caller could still change that input."""
    if isinstance(output, ndarray):
        return device_memory.copy_to(output, None)
    return output.copy() if isinstance(output, StringTensor) else output


def _viewed_dtype(node: NodeMetadata) -> DType | None:
    """The dtype of a tensor that numpy can view, or None for any other value."""
    is_tensor = node.value_type is OnnxValueType.TENSOR
    return (
        node.dtype if is_tensor and node.element_type and is_viewable(node.element_type) else None
    )


def fits(shape: Sequence[object] | None, node: NodeMetadata) -> bool:
    """Whether the runtime accepts a shape for what the model declares."""
    if shape is None or not node.shape:  # the runtime lets any shape stand for a scalar
        return True
    if len(shape) != len(node.shape):
        return False
    for axis, size in enumerate(node.shape):
        if type(size) is int and size != shape[axis]:
            return False
    return True
