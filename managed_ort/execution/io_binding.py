"""IoBinding: inputs and outputs that stay bound from run to run, on any device."""

from managed_ort._native import api
from managed_ort._native.handles import holding
from managed_ort._native.memory import Shape
from managed_ort._untyped import UserData
from managed_ort.environment import process
from managed_ort.environment.devices import Device
from managed_ort.environment.os_threads import new_lock
from managed_ort.errors import InvalidArgumentError, clears_frames
from managed_ort.execution import naming
from managed_ort.execution.binding import Binding
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.fixed_inputs import without_fixed_inputs
from managed_ort.execution.runner import Runner
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.targets import Target, Targets
from managed_ort.options.run import RunOptions
from managed_ort.values.base import held_by
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Present, device_of
from managed_ort.values.results import RunResults, results_of


class _BoundValues:
    """What an `IoBinding` holds: the values by name, and a `Binding` for any output targets."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.session = runner.session
        self._lock = new_lock()
        self._inputs: dict[str, UserData] = {}
        self._outputs: dict[str, Target | None] = {}
        self._binding: Binding | None = None  # the next run makes it
        # The shape with which the binding got each input. None marks an input that had to be
        # converted, and so must be converted again for each run.
        self._bound_shapes: dict[str, Shape | None] = {}

    def set_input(self, name: str, value: object) -> None:
        node = naming.input_node(self.session.description, name)
        data = held_by(value)
        with self._lock:
            # An optional input may become empty, which takes its name out of the signature.
            if self._binding and name in self._binding.signature.slots and not node.contained:
                self._replace_input(self._binding, name, data)
            else:
                naming.convert_input(data, node)  # so that a wrong value is refused now
                self._binding = None
            self._inputs[name] = data

    def set_output(self, name: str, target: Target | None) -> None:
        with self._lock:
            self._binding = None
            self._outputs[name] = target

    def clear_inputs(self) -> None:
        with self._lock:
            self._binding = None
            self._inputs = {}

    def clear_outputs(self) -> None:
        with self._lock:
            self._binding = None
            self._outputs = {}

    def run(self, options: object, timeout: object) -> RunResults:
        control = RunControl.of(self.session, options, timeout)
        with self._lock:
            binding = self._binding
            if binding is None and all(target is None for target in self._outputs.values()):
                # No output has a place to keep, so this is an ordinary run.
                names = tuple(self._outputs) or None
                request = self._runner.check(self._inputs, names, None, control)
                return execute_to_results(request, control)
            if binding is None:
                binding = self._binding = self._new_binding()
            else:
                if self.session.fixed_inputs:  # the caller may have written into a bound one
                    without_fixed_inputs(self.session, self._inputs)
                for name, shape in self._bound_shapes.items():
                    if shape is None or shape != self._inputs[name].shape:
                        self._replace_input(binding, name, self._inputs[name])
            return results_of(binding.signature.positions, binding.run(control))

    def _new_binding(self) -> Binding:
        request = self._runner.check(self._inputs, tuple(self._outputs) or None)
        self._bound_shapes = {
            name: _shape_if_shared(payload, self._inputs[name])
            for name, payload in request.feed().items()
        }
        targets = {
            position: target
            for position, target in enumerate(self._outputs.values())
            if target is not None
        }
        return Binding(request.signature, request.inputs, Targets(request.signature, targets))

    def _replace_input(self, binding: Binding, name: str, data: object) -> None:
        slot = binding.signature.slots[name]
        payload = binding.signature.convert_one(slot, data)
        binding.replace_input(slot, payload)
        self._bound_shapes[name] = _shape_if_shared(payload, data)

    def synchronize(self) -> None:
        """The C API waits only for the devices of an OrtIoBinding, so this makes one for it."""
        session = self.session
        with self._lock, process.native_work(), holding(session.handle.lock):
            native = api.CreateIoBinding(session.handle, keeps=session.handle)
            native.guard_with(session.handle.lock)
            for name, value in self._inputs.items():
                device = device_of(value)
                if device and session.reaches(device):
                    api.BindInput(native, name, value.handle)
            for name, target in self._outputs.items():
                device = target if isinstance(target, Device) else device_of(target)
                if device and session.reaches(device):
                    api.BindOutputToDevice(native, name, device_memory.memory_info(device))
            api.SynchronizeBoundInputs(native)
            api.SynchronizeBoundOutputs(native)


def _shape_if_shared(payload: Present, given: object) -> Shape | None:
    return payload.shape if payload is given else None


class IoBinding(SessionUser[_BoundValues]):
    """Values bound by name, which stay in place from run to run, in host or device memory.

    It comes from `InferenceSession.create_io_binding`. It keeps the native session and every bound
    value alive, even if their owners are closed. Binding a name again replaces its value. Threads
    that share a binding take turns.

    Example:
        >>> y = np.empty((1, 4), np.float32)
        >>> with InferenceSession("model.onnx") as session, session.create_io_binding() as binding:
        ...     binding.bind_input("x", [[1, 2, 3, 4]])
        ...     binding.bind_output("y", y)
        ...     binding.run().close()
        >>> y.tolist()
        [[2.0, 4.0, 6.0, 8.0]]
    """

    _COMES_FROM = "InferenceSession.create_io_binding()"

    @clears_frames
    def bind_input(self, name: str, value: object) -> None:
        """Bind an input. Each run reads what the value holds at that time.

        Args:
            name: The name of the model's input.
            value: Anything that `InferenceSession.run` accepts for that input. It is borrowed.

        Raises:
            InvalidArgumentError: The model has no such input, or the value does not fit it.
        """
        self._use().set_input(name, value)

    @clears_frames
    def bind_output(
        self, name: str, value: object = None, *, device: Device | str | None = None
    ) -> None:
        """Bind an output. With only a name, each run gives a new value in host memory.

        Args:
            name: The name of the model's output.
            value: An array or `OrtValue` that each run fills. It is borrowed.
            device: Instead of a value, the device on which each run leaves a new one.

        Raises:
            InvalidArgumentError: The model has no such output, or the value cannot be filled.
            ProviderUnavailableError: There is no such device.
        """
        if value is not None and device is not None:
            raise InvalidArgumentError("give a value or a device, not both")
        bound = self._use()
        node = naming.output_node(bound.session.description, name)
        if value is None:
            bound.set_output(name, naming.place_for(device, node))
        else:
            bound.set_output(name, naming.convert_target(value, node))

    def clear_inputs(self) -> None:
        """Unbind every input."""
        self._use().clear_inputs()

    def clear_outputs(self) -> None:
        """Unbind every output."""
        self._use().clear_outputs()

    @clears_frames
    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> RunResults:
        """Run the model on what is bound.

        Args:
            options: A tag, a log level, LoRA adapters or a cancellation token for this run.
            timeout: The time limit, in seconds.

        Returns:
            The bound outputs in the order of binding, or all outputs if none is bound. You own the
            results. One that views a bound buffer changes with the next run.

        Raises:
            InvalidArgumentError: An input is missing, or a buffer has the wrong shape.
            RunTimeoutError: The run took longer than `timeout`.
            RunCancelledError: The token in `options` was cancelled.
        """
        return self._use().run(options, timeout)

    @clears_frames
    def synchronize(self) -> None:
        """Wait for the devices that hold bound values, as after writing to one from outside."""
        self._use().synchronize()


def new_io_binding(runner: Runner) -> IoBinding:
    return IoBinding._create(_BoundValues(runner))
