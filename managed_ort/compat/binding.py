"""`IOBinding`, over a managed one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import managed_ort
from managed_ort._untyped import Array, UserData
from managed_ort.compat import feeds, lacking
from managed_ort.compat.failures import as_runtime_error
from managed_ort.compat.values import OrtValue, at_address, device_named

if TYPE_CHECKING:
    from managed_ort.compat.session import InferenceSession


class IOBinding:
    """Inputs and outputs that stay bound from run to run. Get one from `session.io_binding()`."""

    managed: managed_ort.IoBinding
    """The binding beneath this one."""

    get_outputs_as_ortvaluevector = lacking.Member()

    def __init__(self, session: InferenceSession) -> None:
        with as_runtime_error:
            self._session = session.managed
            self.managed = self._session.create_io_binding()
        self._types = {output.name: output.type for output in session.get_outputs()}
        self._outputs: dict[str, OrtValue | None] = {}  # as bound, or as the program has seen them
        self._results: managed_ort.RunResults | None = None  # those of the last run
        self._handed_out: set[str] = set()  # the engine allocated these, and the program has them

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Bind an array, which each run reads."""
        with as_runtime_error:
            try:
                self.managed.bind_input(name, arr_on_cpu)
            except managed_ort.InvalidArgumentError:
                node = self._session.input_metadata.get(name)
                self.managed.bind_input(name, feeds.adapted_value(arr_on_cpu, node))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value on any device."""
        with as_runtime_error:
            self.managed.bind_input(name, ortvalue.managed)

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
        self.bind_cpu_input(name, _buffer(device_type, element_type, shape, buffer_ptr))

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
            with as_runtime_error:
                self.managed.bind_output(name, device=device_named(device_type, device_id))
            self._note_output(name, None)
        elif element_type is None or shape is None:
            raise ValueError("with a buffer_ptr, give element_type and shape too")
        else:
            buffer = _buffer(device_type, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(buffer))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value that each run fills."""
        with as_runtime_error:
            self.managed.bind_output(name, ortvalue.managed)
        self._note_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs in the order of binding. Later runs fill these same values."""
        values = []
        for name, value in self._outputs.items():
            if value is None:
                value = OrtValue(self._last_run(name).take(name), self._types[name])
                self._outputs[name] = value
                self._handed_out.add(name)
            values.append(value)
        return values

    def copy_outputs_to_cpu(self) -> list[UserData]:
        """The outputs as `run` gives them. Later runs do not change these."""
        copies = []
        for name, value in self._outputs.items():
            held = value.managed if value else self._last_run(name)[name].value
            with as_runtime_error:
                numeric = held.element_type and held.element_type.bits
                copies.append((held.to("cpu") if numeric else held).to_python())
        return copies

    def clear_binding_inputs(self) -> None:
        """Unbind every input."""
        with as_runtime_error:
            self.managed.clear_inputs()

    def clear_binding_outputs(self) -> None:
        """Unbind every output."""
        with as_runtime_error:
            self.managed.clear_outputs()
        self._outputs, self._results, self._handed_out = {}, None, set()

    def synchronize_inputs(self) -> None:
        """Wait for the devices that hold bound values."""
        with as_runtime_error:
            self.managed.synchronize()

    synchronize_outputs = synchronize_inputs

    def _note_output(self, name: str, value: OrtValue | None) -> None:
        self._handed_out.discard(name)
        self._outputs[name] = value

    def _last_run(self, name: str) -> managed_ort.RunResults:
        results: UserData = self._results  # which can be searched by name
        if results is None or name not in results or results[name].closed:
            raise RuntimeError(f"output {name!r} has no value until run_with_iobinding is called")
        return results  # type: ignore[no-any-return]

    def _keep_handed_out(self) -> None:
        """The official module goes on writing into the outputs that it allocated for a first run.

        A program may therefore call `get_outputs` once, and read those values after every run.
        """
        while self._handed_out:
            value = self._outputs[name := self._handed_out.pop()]
            kind = value and value.managed.element_type
            if value and kind and kind.bits >= 8:
                self.managed.bind_output(name, value.managed)
            else:  # the engine cannot fill it
                self._outputs[name] = None


def _buffer(device_type: str, element_type: UserData, shape: Sequence[int], address: int) -> Array:
    if device_named(device_type, 0):
        raise NotImplementedError(
            lacking.message(f"binding {device_type} memory by its address (bind an OrtValue)")
        )
    with as_runtime_error:
        return at_address(address, element_type, shape)
