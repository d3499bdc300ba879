"""A `Stream` whose state stays in a device's memory."""

from collections.abc import Mapping

from numpy import ndarray

from managed_ort._untyped import UserData
from managed_ort.environment.devices import Device
from managed_ort.errors import InvalidArgumentError, listing
from managed_ort.execution import naming
from managed_ort.execution.naming import Inputs, OutputNames
from managed_ort.execution.runner import Runner
from managed_ort.execution.stream import Stream, new_stream
from managed_ort.options.run import RunOptions
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.device_memory import DeviceLike, DeviceTensor
from managed_ort.values.results import RunResults


class _LeavesStateOnDevice:
    """A runner whose carried outputs are allocated on a device."""

    def __init__(self, runner: Runner, out: Mapping[str, Device]) -> None:
        self._runner = runner
        self._out = out

    def run(
        self,
        inputs: Inputs,
        output_names: OutputNames,
        *,
        options: RunOptions | None,
        timeout: float | None,
    ) -> RunResults:
        return self._runner.run(inputs, output_names, self._out, options, timeout)

    async def run_async(
        self,
        inputs: Inputs,
        output_names: OutputNames,
        *,
        options: RunOptions | None,
        timeout: float | None,
    ) -> RunResults:
        return await self._runner.run_async(inputs, output_names, self._out, options, timeout)


def stream_on(state_on: DeviceLike, runner: Runner, initial: Inputs, carry: object) -> Stream:
    session = runner.session
    model = session.description
    device = device_memory.place_named(state_on)
    if device is None:
        return new_stream(runner, model, initial, carry)
    if not session.reaches(device):
        raise InvalidArgumentError(
            f"state_on: the session cannot use {device}, since it runs on "
            f"{listing(session.providers)}"
        )

    pairs = naming.carried(carry, model.outputs, [*model.inputs, *model.initializers])
    for output in pairs:
        naming.place_for(device, model.outputs[output])  # which refuses all but numeric tensors
    # The inputs that never change are copied to the device too, so that no run uploads them.
    on_device: dict[str, UserData] = {}
    for name, data in naming.feed_of(initial).items():
        value = naming.convert_input(data, naming.input_node(model, name))
        is_numeric = isinstance(value, ndarray | DeviceTensor)
        on_device[name] = device_memory.copy_to(value, device) if is_numeric else value
    runs_on = _LeavesStateOnDevice(runner, dict.fromkeys(pairs, device))
    return new_stream(runs_on, model, on_device, carry)
