"""IoBinding: inputs and outputs that stay bound from run to run, on any device."""

from typing import NamedTuple

from managed_ort._native import api
from managed_ort._untyped import UserData
from managed_ort.environment import process
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, let_go
from managed_ort.execution import naming
from managed_ort.execution.dependents import SessionUser
from managed_ort.execution.engine import Engine
from managed_ort.options.run import RunOptions
from managed_ort.values import device_memory
from managed_ort.values.base import held_by
from managed_ort.values.device_memory import DeviceLike
from managed_ort.values.payload import device_of
from managed_ort.values.results import RunResults


class _Bound(NamedTuple):
    engine: Engine
    inputs: dict[str, UserData]
    outputs: dict[str, naming.Target | None]


class IoBinding(SessionUser[_Bound]):
    """Values bound by name, so that tensors can stay in device memory between runs.

    It comes from `InferenceSession.create_io_binding`. It keeps the native session and whatever
    is bound alive, even if their owners are closed. Binding a name again replaces its value.
    """

    @classmethod
    def _create(cls, engine: Engine) -> "IoBinding":
        return object.__new__(cls)._hold(_Bound(engine, {}, {}))

    def bind_input(self, name: str, value: object) -> None:
        """Bind anything that `run` accepts. Each run reads what the value holds at that time."""
        naming.convert_input(value, naming.input_node(self._use().engine.model.description, name))
        self._use().inputs[name] = held_by(value)

    def bind_output(self, name: str, value: object = None, *, device: DeviceLike = None) -> None:
        """Bind an array or `OrtValue` that each run fills, or a device for a new value each run.

        With neither, each run gives a new value in host memory.
        """
        if value is not None and device is not None:
            raise InvalidArgumentError("give a value or a device, not both")
        (node,) = naming.output_nodes(self._use().engine.model.description, [name])
        target = device_memory.place_named(device) if value is None else value
        self._use().outputs[name] = None if target is None else naming.convert_target(target, node)

    def clear_inputs(self) -> None:
        """Unbind every input."""
        self._use().inputs.clear()

    def clear_outputs(self) -> None:
        """Unbind every output."""
        self._use().outputs.clear()

    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> RunResults:
        """Run, and return the bound outputs in the order of binding; all, if none is bound."""
        try:
            return _run(self._use(), options, timeout)
        except BaseException as error:
            let_go(error)
            raise

    def synchronize(self) -> None:
        """Wait for the devices that hold bound values, as after writing to one from outside."""
        engine, inputs, outputs = self._use()
        model = engine.model
        with process.native_work():
            native = api.CreateIoBinding(model.session, keeps=model.session)
            for name, value in inputs.copy().items():
                if (place := device_of(value)) and model.reaches(place):
                    api.BindInput(native, name, value.handle)
            for name, target in outputs.copy().items():
                place = target if isinstance(target, Device) else device_of(target)
                if place and model.reaches(place):
                    api.BindOutputToDevice(native, name, device_memory.memory_info(place))
            api.SynchronizeBoundInputs(native)
            api.SynchronizeBoundOutputs(native)


def _run(bound: _Bound, options: RunOptions | None, timeout: float | None) -> RunResults:
    outputs = bound.outputs.copy()
    targets = {name: target for name, target in outputs.items() if target is not None}
    return bound.engine.run(
        bound.inputs.copy(), list(outputs) or None, targets or None, options, timeout
    )
