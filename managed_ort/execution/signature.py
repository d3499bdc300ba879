"""A signature: one choice of a model's inputs and outputs, checked once."""

from collections.abc import Mapping, Sequence

from numpy import ndarray

from managed_ort._native import api
from managed_ort._native.call import BoundCall, Call
from managed_ort._untyped import DType, UserData
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, unknown_name
from managed_ort.execution import naming
from managed_ort.execution.control import RunControl, brief_options, plain_brief_options
from managed_ort.loading.native_session import NativeSession
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.containers import MapValue, SequenceValue, adopt
from managed_ort.values.kinds.dense import adopt_tensor
from managed_ort.values.kinds.payload import Payload, Present, Tensor, device_of
from managed_ort.values.kinds.score_table import ZipMap
from managed_ort.values.kinds.strings import StringTensor

_MOST_ADAPTERS = 64  # whose fit is remembered
_SCORES = NodeMetadata("", OnnxValueType.TENSOR, TensorElementType.FLOAT)
_FLOAT = TensorElementType.FLOAT.dtype


class Signature:
    """Takes values into the form that the engine reads, and out of it. Safe for many threads."""

    def __init__(self, model: NativeSession, inputs: Sequence[str], outputs: naming.Names) -> None:
        self.model, self.output_names = model, outputs
        self.inputs = naming.input_nodes(model.description, inputs)
        self.outputs = naming.output_nodes(model.description, outputs)
        self.slots = {node.name: slot for slot, node in enumerate(self.inputs)}
        self.positions = {node.name: position for position, node in enumerate(self.outputs)}
        self.idle_calls: list[Call] = []
        self.serials: tuple[int, ...] = ()  # of the adapters that each run of a twin must hold
        self._fitting_adapters: list[tuple[int, ...]] = []
        self._brief_options = plain_brief_options()
        self.short_up_to = -1  # the most input elements that are expected to give a short run

        # By position, the outputs that the engine gives as scores, and callers get as maps.
        self.lifted = {
            self.positions[name]: ZipMap(name, labels)
            for name, labels in model.description.lifted.items()
            if name in self.positions
        }
        self._engine_outputs = [
            _SCORES if position in self.lifted else node
            for position, node in enumerate(self.outputs)
        ]

        self.input_types = [(node.name, viewed_dtype(node)) for node in self.inputs]
        # An output that is an input by name shares its memory, so it cannot be viewed as it is.
        self._output_types = [
            (slot, None if node.name in self.slots else viewed_dtype(node))
            for slot, node in enumerate(self.outputs, len(inputs))
        ]
        # Unless maps come in or from a custom operator, ZipMap made them, and repeats its keys.
        self._same_keys = not model.options.custom_op_libraries and not any(
            node.contained for node in self.inputs
        )
        steered_by = model.facts.steered_by or []
        self.steering = [self.slots[name] for name in steered_by if name in self.slots]
        self.replayable = (
            model.allows_shortcuts
            and len(self.steering) == len(steered_by)
            and all(map(self._suits_a_replay, self.inputs))
        )
        # A string's length is no part of its shape.
        self.fixed_cost = self.replayable and all(each is not None for _, each in self.input_types)

    def _suits_a_replay(self, node: NodeMetadata) -> bool:
        # The graph's proof takes its initializers as constant.
        if node.name not in self.model.description.inputs or node.name in self.positions:
            return False
        if self.slots[node.name] in self.steering:  # a float's values would hardly ever repeat
            return node.dtype is not None and node.dtype.kind in "biu"
        return viewed_dtype(node) is not None or node.element_type is TensorElementType.STRING

    def with_adapters(self, control: RunControl) -> "Signature":
        """A twin for a replay. Adapters are as constant as the weights that they replace."""
        self.check_adapters(control)
        twin = Signature(self.model, list(self.slots), self.output_names)
        twin.serials = control.serials
        twin._brief_options = brief_options(control.adapters)
        return twin

    def check_adapters(self, control: RunControl) -> None:
        """The engine feeds their parameters as further inputs."""
        if control.serials in self._fitting_adapters:
            return
        known, taken = self.model.description.initializers, {*self.slots, *self.positions}
        parameters = (each for adapter in control.adapters for each in adapter.parameters.items())
        for name, given in parameters:
            if (node := known.get(name)) is None:
                cause = unknown_name("overridable initializer", name, known)
            elif name in taken:
                cause = f"{name!r} is also an input, an output or another adapter's parameter"
            elif given.element_type is not node.element_type or not fits(given.shape, node):  # type: ignore[arg-type]
                cause = f"it has {given}, and the model has {node}"
            else:
                taken.add(name)
                continue
            raise InvalidArgumentError(f"an adapter does not fit the model: {cause}")
        self._fitting_adapters = [control.serials, *self._fitting_adapters[:_MOST_ADAPTERS]]

    def new_call(self, places: Mapping[int, int] | None = None) -> Call:
        """Empty slots. With `places`, even none, they are those of a native binding."""
        nodes = self.inputs + self._engine_outputs
        codes = [(node.contained or node).element_type or 0 for node in nodes]
        arguments = (
            self.model.handle,
            list(self.slots),
            list(self.positions),
            codes,
            self._brief_options,
        )
        return Call(*arguments) if places is None else BoundCall(*arguments, places)

    def convert(self, feed: Mapping[str, UserData]) -> list[Present]:
        payloads: list[Present] = []
        for name, dtype in self.input_types:
            data = feed[name]
            if type(data) is not ndarray or data.dtype is not dtype:
                data = self.convert_one(len(payloads), data)
            elif not data.flags.carray:  # read-only, or such as a stream's part of a batch
                data = data if data.flags.c_contiguous and data.flags.aligned else data.copy()
            payloads.append(data)
        return payloads

    def convert_one(self, slot: int, data: object) -> Present:
        payload = naming.convert_input(data, self.inputs[slot])
        assert payload is not None  # an empty optional has no slot
        reachable = self.model.reaches(device_of(payload))
        return payload if reachable else device_memory.copy_to(payload, None)

    def convert_target(self, position: int, data: object) -> Tensor:
        dtype = self._output_types[position][1]
        if type(data) is ndarray and data.dtype is dtype and data.flags.carray:
            return data.view()
        return naming.convert_target(data, self.outputs[position])

    def can_fill(self, position: int, buffer: Tensor) -> bool:
        """Whether the engine can write an output into a buffer.

        It leaves the buffer unwritten if the output is an input, or an optional that is empty. It
        refuses one that contradicts the declared shape, even when that is wrong.
        """
        node = self._engine_outputs[position]
        return (
            node.value_type is OnnxValueType.TENSOR
            and node.name not in self.slots
            and fits(buffer.shape, node)
            and (type(buffer) is ndarray or self.model.reaches(device_of(buffer)))
        )

    def can_place(self, position: int, device: Device) -> bool:
        """Whether the engine can allocate an output on a device."""
        return self.outputs[position].name not in self.slots and self.model.reaches(device)

    def collect(self, call: Call) -> list[Payload]:
        """Take the outputs that the engine has allocated."""
        outputs: list[Payload] = []
        for slot, dtype in self._output_types:
            if dtype is None:
                outputs.append(self.collect_one(call, len(outputs)))
            else:
                try:
                    outputs.append(call.take_view(call.cells[slot], dtype, self.model.arena))
                except OnnxRuntimeError:  # a sparse initializer, which is declared as dense
                    outputs.append(adopt(api.VALUE.take(call.cells[slot], self.model.arena)))
        return outputs

    def collect_one(self, call: Call, position: int) -> Payload:
        """One output of any kind, in a form that shares nothing with the inputs."""
        node, (slot, dtype) = self.outputs[position], self._output_types[position]
        if dtype is not None:
            return call.take_view(call.cells[slot], dtype, self.model.arena)
        if zip_map := self.lifted.get(position):
            return zip_map.table_of(call.take_view(call.cells[slot], _FLOAT, self.model.arena))
        handle = api.VALUE.take(call.cells[slot], self.model.arena)
        if node.value_type is OnnxValueType.SEQUENCE:
            return SequenceValue(handle, self._same_keys)
        if node.value_type is OnnxValueType.MAP:
            return MapValue(handle)
        output = adopt_tensor(handle) if node.value_type is OnnxValueType.TENSOR else adopt(handle)
        if node.name in self.slots and isinstance(output, ndarray | StringTensor):
            return (
                device_memory.copy_to(output, None)
                if isinstance(output, ndarray)
                else output.copy()
            )
        return output


def viewed_dtype(node: NodeMetadata) -> DType | None:
    """The dtype of a tensor that numpy can view."""
    tensor = node.value_type is OnnxValueType.TENSOR
    return node.dtype if tensor and node.element_type and node.element_type._viewable else None


def fits(shape: tuple[int, ...] | None, node: NodeMetadata) -> bool:
    """Whether the engine accepts a shape for what the model declares."""
    if shape is None or not node.shape:  # the engine lets anything stand for a scalar
        return True
    if len(shape) != len(node.shape):
        return False
    for axis, size in enumerate(node.shape):
        if type(size) is int and size != shape[axis]:
            return False
    return True
