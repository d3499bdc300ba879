"""The official module's `IOBinding`, built on a managed `IoBinding`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import managed_ort
from managed_ort._untyped import Array, UserData
from managed_ort.compat import failures, lacking
from managed_ort.compat.failures import as_runtime_error
from managed_ort.compat.run_options import RunOptions, managed_run_options
from managed_ort.compat.values import OrtValue, at_address, device_named

if TYPE_CHECKING:
    from managed_ort.compat.session import InferenceSession


class IOBinding:
    """Inputs and outputs that stay bound from run to run. Get one from `session.io_binding()`."""

    get_outputs_as_ortvaluevector = lacking.Member()

    def __init__(self, session: InferenceSession) -> None:
        self._session = session.managed
        self._binding = self._session.create_io_binding()
        self._output_types = {output.name: output.type for output in session.get_outputs()}
        # Each bound output's value. It is None where the runtime allocates the output, until
        # `get_outputs` takes it from the results.
        self._outputs: dict[str, OrtValue | None] = {}
        self._last_results: managed_ort.RunResults | None = None
        # The outputs that `get_outputs` has taken since the last run, unless they were bound anew.
        self._taken: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Bind an array, which each run reads."""
        with as_runtime_error:
            self._binding.bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value on any device."""
        with as_runtime_error:
            self._binding.bind_input(name, ortvalue.managed)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: UserData,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind host or CUDA memory by its address. The program must keep that memory alive."""
        value = at_address(device_type, device_id, element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: UserData = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output on a device, or at an address that the program keeps alive."""
        if buffer_ptr is None:
            with as_runtime_error:
                self._binding.bind_output(name, device=device_named(device_type, device_id))
            self._outputs[name] = None
            self._taken.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("with a buffer_ptr, give element_type and shape too")
        else:
            buffer = at_address(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, buffer)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value that each run fills."""
        with as_runtime_error:
            self._binding.bind_output(name, ortvalue.managed)
        self._outputs[name] = ortvalue
        self._taken.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs in the order of binding. Later runs fill these same values."""
        values = []
        for name, value in self._outputs.items():
            if value is None:
                value = OrtValue(self._results_with(name).take(name), self._output_types[name])
                self._outputs[name] = value
                self._taken[name] = value
            values.append(value)
        return values

    def copy_outputs_to_cpu(self) -> list[UserData]:
        """The outputs as `run` gives them. Later runs do not change these."""
        copies = []
        for name, value in self._outputs.items():
            output = self._results_with(name)[name].value if value is None else value.managed
            is_numeric = output.element_type is not None and output.element_type.bits > 0
            with as_runtime_error:
                copy = output.to("cpu") if is_numeric else output
                copies.append(copy.to_python())
        return copies

    def clear_binding_inputs(self) -> None:
        """Unbind every input."""
        with as_runtime_error:
            self._binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        """Unbind every output."""
        with as_runtime_error:
            self._binding.clear_outputs()
        self._outputs = {}
        self._last_results = None
        self._taken = {}

    def synchronize_inputs(self) -> None:
        """Wait for the devices that hold bound values."""
        with as_runtime_error:
            self._binding.synchronize()

    synchronize_outputs = synchronize_inputs

    def _results_with(self, name: str) -> managed_ort.RunResults:
        """The results of the last run, which must still hold this output."""
        results = self._last_results
        with contextlib.suppress(KeyError):
            if results is not None and not results[name].closed:
                return results
        raise RuntimeError(f"output {name!r} has no value until run_with_iobinding is called")

    def _bind_taken_outputs(self) -> None:
        """Make the values that `get_outputs` returned the buffers of later runs.

        The official module goes on writing into the outputs that it allocated for the first run.
        A program may therefore call `get_outputs` once, and read those values after every run.
        """
        while self._taken:
            name, value = self._taken.popitem()
            element_type = value.managed.element_type
            if element_type is not None and element_type.bits >= 8:
                self.bind_ortvalue_output(name, value)
            else:  # Strings, packed types and containers cannot be buffers.
                self._outputs[name] = None


def run_binding(
    binding: IOBinding, session: managed_ort.InferenceSession, options: RunOptions | None
) -> None:
    """Run a session on what is bound, and keep the results in the binding."""
    if binding._session is not session:
        raise ValueError("IOBinding must be used with the session that created it.")
    if not binding._outputs:
        raise RuntimeError("Error in execution: At least one output should be requested.")
    binding._bind_taken_outputs()
    binding._last_results = None  # This run can then reuse their memory.
    try:
        binding._last_results = binding._binding.run(options=managed_run_options(options))
    except managed_ort.OnnxRuntimeError as error:
        raise RuntimeError(f"Error in execution: {failures.official_text(error)}") from error
