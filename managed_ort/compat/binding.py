"""`IOBinding`, over a managed one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import managed_ort
from managed_ort._untyped import Array, UserData
from managed_ort.compat import failures, lacking
from managed_ort.compat.failures import as_runtime_error
from managed_ort.compat.run_options import RunOptions, frozen_for_run
from managed_ort.compat.values import OrtValue, at_address, device_named

if TYPE_CHECKING:
    from managed_ort.compat.session import InferenceSession


class IOBinding:
    """Inputs and outputs that stay bound from run to run. Get one from `session.io_binding()`.

    Decoders make a new one for each token, and most only ask for new outputs on the host. A plain
    run does that sooner, so a managed binding is made only for a buffer or a device.
    """

    get_outputs_as_ortvaluevector = lacking.Member()

    def __init__(self, session: InferenceSession) -> None:
        self._session = managed = session.managed
        self._binding: managed_ort.IoBinding | None = None
        self._input_names = {*managed.input_metadata, *managed.overridable_initializer_metadata}
        self._types = {output.name: output.type for output in session.get_outputs()}
        self._inputs: dict[str, UserData] = {}  # until there is a managed binding
        self._outputs: dict[str, OrtValue | None] = {}  # as bound, or as the program has seen them
        self._results: managed_ort.RunResults | None = None  # those of the last run
        self._handed_out: set[str] = set()  # the engine allocated these, and the program has them

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Bind an array, which each run reads."""
        self._bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value on any device."""
        self._bind_input(name, ortvalue.managed)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: UserData,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind host memory by its address. The program must keep that memory alive."""
        self.bind_ortvalue_input(name, at_address(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: UserData = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output on a device, or in host memory that the program keeps alive."""
        if buffer_ptr is None:
            self._bind_output(name, None, device_named(device_type, device_id))
        elif element_type is None or shape is None:
            raise ValueError("with a buffer_ptr, give element_type and shape too")
        else:
            self._bind_output(name, at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value that each run fills."""
        self._bind_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs in the order of binding. Later runs fill these same values."""
        values = []
        for name, value in self._outputs.items():
            if value is None:
                value = self._outputs[name] = OrtValue(
                    self._last(name).take(name), self._types[name]
                )
                self._handed_out.add(name)
            values.append(value)
        return values

    def copy_outputs_to_cpu(self) -> list[UserData]:
        """The outputs as `run` gives them. Later runs do not change these."""
        copies = []
        for name, value in self._outputs.items():
            held = value.managed if value else self._last(name)[name].value
            numeric = held.element_type and held.element_type.bits
            with as_runtime_error:
                copies.append((held.to("cpu") if numeric else held).to_python())
        return copies

    def clear_binding_inputs(self) -> None:
        """Unbind every input."""
        self._inputs = {}
        if self._binding:
            with as_runtime_error:
                self._binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        """Unbind every output."""
        self._outputs, self._results, self._handed_out = {}, None, set()
        if self._binding:
            with as_runtime_error:
                self._binding.clear_outputs()

    def synchronize_inputs(self) -> None:
        """Wait for the devices that hold bound values."""
        if len(self._session.providers) > 1 or self._binding:
            with as_runtime_error:
                self._managed().synchronize()

    synchronize_outputs = synchronize_inputs

    def _managed(self) -> managed_ort.IoBinding:
        if self._binding is None:
            binding = self._session.create_io_binding()
            for name, data in self._inputs.items():
                binding.bind_input(name, data)
            for name in self._outputs:
                binding.bind_output(name)
            self._binding, self._inputs = binding, {}
        return self._binding

    def _bind_input(self, name: str, data: object) -> None:
        if self._binding or name not in self._input_names:  # the core words the refusal
            with as_runtime_error:
                self._managed().bind_input(name, data)
        else:
            self._inputs[name] = data

    def _bind_output(self, name: str, value: OrtValue | None, device: str | None = None) -> None:
        if self._binding or value or device or name not in self._types:
            with as_runtime_error:
                self._managed().bind_output(name, value and value.managed, device=device)
        self._outputs[name] = value
        self._handed_out.discard(name)

    def _run(self, options: RunOptions | None) -> None:
        if not self._outputs:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        if self._handed_out:
            self._keep_handed_out()
        frozen = None if options is None else frozen_for_run(options)
        self._results = None  # so that their memory is free for this run
        try:
            if self._binding:
                self._results = self._binding.run(options=frozen)
            else:
                self._results = self._session.run(self._inputs, [*self._outputs], options=frozen)
        except managed_ort.OnnxRuntimeError as error:
            raise RuntimeError(f"Error in execution: {failures.text_of(error)}") from error

    def _last(self, name: str) -> managed_ort.RunResults:
        """The results of the last run, if they still have this output."""
        try:
            if self._results is not None and not self._results[name].closed:
                return self._results
        except KeyError:
            pass
        raise RuntimeError(f"output {name!r} has no value until run_with_iobinding is called")

    def _keep_handed_out(self) -> None:
        """The official module goes on writing into the outputs that it allocated for a first run.

        A program may therefore call `get_outputs` once, and read those values after every run.
        """
        for name in [*self._handed_out]:
            value = self._outputs[name]
            kind = value and value.managed.element_type
            self._bind_output(name, value if kind and kind.bits >= 8 else None)
