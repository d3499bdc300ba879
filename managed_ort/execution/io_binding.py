"""IoBinding: inputs and outputs that stay bound from run to run, on any device."""

from managed_ort._native import api
from managed_ort._native.handles import holding
from managed_ort._native.memory import Shape
from managed_ort._untyped import UserData
from managed_ort.environment import process
from managed_ort.environment.devices import Device
from managed_ort.environment.os_threads import new_lock
from managed_ort.errors import InvalidArgumentError, clear_our_frames
from managed_ort.execution import naming
from managed_ort.execution.binding import Binding
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.runner import execute
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.targets import Target, Targets
from managed_ort.options.run import RunOptions
from managed_ort.values.base import held_by
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.device_memory import DeviceLike
from managed_ort.values.kinds.payload import device_of
from managed_ort.values.results import RunResults, results_of


class _Bound:
    """What is bound by name, and the `Binding` for it, which lasts until the names change."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self.description = dispatcher, dispatcher.model.description
        self.lock = new_lock()
        self.inputs: dict[str, UserData] = {}
        self.outputs: dict[str, Target | None] = {}
        self.binding: Binding | None = None
        # The shape with which each input was bound, or None if the engine cannot read it in place.
        self.shapes: dict[str, Shape | None] = {}

    def set_input(self, name: str, value: object) -> None:
        node, data = naming.input_node(self.description, name), held_by(value)
        with self.lock:
            if self.binding and name in self.binding.signature.slots and not node.contained:
                self.rebind(self.binding, name, data)
            else:
                naming.convert_input(data, node)
                self.binding = None
            self.inputs[name] = data

    def rebind(self, binding: Binding, name: str, data: object) -> None:
        slot = binding.signature.slots[name]
        payload = binding.signature.convert_one(slot, data)
        binding.rebind(slot, payload)
        self.shapes[name] = payload.shape if payload is data else None

    def build(self) -> Binding:
        request = self.dispatcher.accept(self.inputs, tuple(self.outputs) or None)
        signature, payloads = request.signature, request.inputs
        targets = {at: each for at, each in enumerate(self.outputs.values()) if each is not None}
        pairs = zip(signature.slots, payloads, strict=True)
        self.shapes = {
            name: each.shape if each is self.inputs[name] else None for name, each in pairs
        }
        self.binding = Binding(signature, payloads, Targets(signature, targets))
        return self.binding

    def run(self, options: object, timeout: object) -> RunResults:
        limited = options is not None or timeout is not None
        control = self.dispatcher.control(options, timeout) if limited else None
        with self.lock:
            if (binding := self.binding) is None:
                binding = self.build()
            else:
                for name, shape in self.shapes.items():
                    if shape is None or shape != self.inputs[name].shape:
                        self.rebind(binding, name, self.inputs[name])
            return results_of(binding.signature.positions, execute(binding, control))

    def synchronize(self) -> None:
        model = self.dispatcher.model
        with self.lock, process.native_work(), holding(model.handle.lock):
            native = api.CreateIoBinding(model.handle, keeps=model.handle)
            native.guard_with(model.handle.lock)
            for name, value in self.inputs.items():
                if (place := device_of(value)) and model.reaches(place):
                    api.BindInput(native, name, value.handle)
            for name, target in self.outputs.items():
                place = target if isinstance(target, Device) else device_of(target)
                if place and model.reaches(place):
                    api.BindOutputToDevice(native, name, device_memory.memory_info(place))
            api.SynchronizeBoundInputs(native)
            api.SynchronizeBoundOutputs(native)


class IoBinding(SessionUser[_Bound]):
    """Values bound by name, which stay in place from run to run, in host or device memory.

    It comes from `InferenceSession.create_io_binding`. It keeps the native session and whatever
    is bound alive, even if their owners are closed. Binding a name again replaces its value.
    Threads that share one take turns.
    """

    _COMES_FROM = "InferenceSession.create_io_binding()"

    @classmethod
    def _create(cls, dispatcher: Dispatcher) -> "IoBinding":
        return object.__new__(cls)._hold(_Bound(dispatcher))

    def bind_input(self, name: str, value: object) -> None:
        """Bind anything that `run` accepts. Each run reads what the value holds at that time."""
        try:
            self._use().set_input(name, value)
        except BaseException as error:
            clear_our_frames(error)
            raise

    def bind_output(self, name: str, value: object = None, *, device: DeviceLike = None) -> None:
        """Bind an array or `OrtValue` that each run fills, or a device for a new value each run.

        With neither, each run gives a new value in host memory.
        """
        if value is not None and device is not None:
            raise InvalidArgumentError("give a value or a device, not both")
        (node,) = naming.output_nodes(self._use().description, [name])
        target = (
            naming.place_for(device, node) if value is None else naming.convert_target(value, node)
        )
        with (bound := self._use()).lock:
            bound.binding, bound.outputs[name] = None, target

    def clear_inputs(self) -> None:
        """Unbind every input."""
        with (bound := self._use()).lock:
            bound.binding, bound.inputs = None, {}

    def clear_outputs(self) -> None:
        """Unbind every output."""
        with (bound := self._use()).lock:
            bound.binding, bound.outputs = None, {}

    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> RunResults:
        """Run, and return the bound outputs in the order of binding; all, if none is bound."""
        try:
            return (self._held or self._use()).run(options, timeout)
        except BaseException as error:
            clear_our_frames(error)
            raise

    def synchronize(self) -> None:
        """Wait for the devices that hold bound values, as after writing to one from outside."""
        self._use().synchronize()
