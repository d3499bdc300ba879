"""One call of the runtime's `Run`, whose arguments are built once and reused."""

import functools
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, sizeof
from typing import Protocol

from numpy import ndarray

from managed_ort._cached import cached_property
from managed_ort._native import api, tensors
from managed_ort._native.functions import PTR, SIZE, check, encode, text_array
from managed_ort._native.handles import Handle, hidden
from managed_ort._native.memory import Block
from managed_ort._native.pointers import allocator, host_memory, take_pointers
from managed_ort._untyped import Array

_FATAL = 4  # ORT_LOGGING_LEVEL_FATAL


class HasHandle(Protocol):
    handle: Handle


class Call:
    """The arguments of `Run`: a slot for each input, and then one for each output.

    The slots are one C array of OrtValue pointers. Each has a *cell*, which is a `Handle` that lies
    in the array's own memory. So a value that the runtime writes to an empty output slot has an
    owner from the first moment, and a call that is dropped releases all that it owns. A cell whose
    value is only lent to the call releases nothing.

    One thread at a time may use a call.
    """

    def __init__(
        self, session: Handle, inputs: Sequence[str], outputs: Sequence[str], codes: Sequence[int]
    ) -> None:
        """`codes` has the element type of each slot, for when the slot is given an array."""
        slots = (PTR * len(codes))()
        self.cells = [
            hidden(api.VALUE.owning.from_buffer(slots, slot * sizeof(PTR)))
            for slot in range(len(slots))
        ]
        self.output_cells = self.cells[len(inputs) :]
        self.take_view = tensors.Reader().take_view
        self.lock = session.lock
        self._session = session
        self._cell_pointers = [byref(cell) for cell in self.cells]
        self._wrappers = [tensors.wrapper(code) for code in codes]
        self._lent: dict[int, Handle] = {}  # by slot
        self._values: Sequence[object] = ()  # kept alive while the runtime reads their memory
        self._released = PTR()
        self._release = api.ReleaseValue.bare
        # ctypes passes these as they are, where it would convert anything else on every call.
        self._function = api.Run
        self._session_argument = PTR.from_param(session.value)
        self._arguments: tuple[object, ...] = (
            byref(text_array(inputs)),  # input_names
            byref(slots),  # inputs
            SIZE.from_param(len(inputs)),  # input_len
            byref(text_array(outputs)),  # output_names
            SIZE.from_param(len(outputs)),  # output_names_len
            self._cell_pointers[len(inputs)],  # outputs: the array from the first output slot on
        )

    def fill(self, values: Sequence[Array | HasHandle | None]) -> None:
        """Put values in the first slots, until `clear`. None leaves its slot empty."""
        self._values = values
        slot = 0
        for value in values:
            if type(value) is ndarray:
                base: object = value.base
                if type(base) is Block and isinstance(base.keeps, Handle):
                    # This is the array that an `OrtValue` or a result holds, so its own tensor can
                    # be used. A view or a slice has that array as its base, and is wrapped below.
                    self.lend(slot, base.keeps)
                else:
                    self._wrappers[slot](value, self._cell_pointers[slot])
            elif value is not None:
                self.lend(slot, value.handle)  # type: ignore[union-attr]
            slot += 1  # noqa: SIM113 (`enumerate` takes twice as long)

    def lend(self, slot: int, value: Handle) -> None:
        """Put a value that has another owner in a slot that is empty or lent."""
        self.cells[slot].disown()
        self._lent[slot] = value
        self.cells[slot].value = value.value

    def clear(self) -> None:
        """Empty every slot, and release the values that the call owns."""
        while self._lent:
            slot, _ = self._lent.popitem()
            self.cells[slot].value = None
            self.cells[slot].__class__ = api.VALUE.owning  # which undoes `disown`
        released = self._released
        for cell in self.cells:
            if cell:
                # The cell is emptied first. Otherwise a Ctrl-C just after the release would leave
                # the pointer in it, to be released again.
                released.value = cell.value
                cell.value = None
                self._release(released)
        self._values = ()

    def run(self, options: Handle) -> int | None:
        """Call the runtime with the GIL released, and return its OrtStatus."""
        status: int | None = self._function.bare(self._session_argument, options, *self._arguments)
        return status

    @cached_property
    def run_keeping_gil(self) -> Callable[[], int | None]:
        """A function like `run`, for a run of microseconds. It is valid while this call lives."""
        # Threads that race to fill the cache each get options of their own. The function has only
        # the address, so this call keeps the handle.
        self._silent_options = _silent_options()
        options = PTR.from_param(self._silent_options.value)
        function = self._function.bare_keeping_gil
        return functools.partial(function, self._session_argument, options, *self._arguments)


class BoundCall(Call):
    """A call of `RunWithBinding`, through an OrtIoBinding. It takes its values by `lend` alone.

    This is the only way to ask for an output in a device's memory. It also saves the runtime
    looking the names up on each run.
    """

    def __init__(
        self,
        session: Handle,
        inputs: Sequence[str],
        outputs: Sequence[str],
        codes: Sequence[int],
        device_outputs: Mapping[int, int],
    ) -> None:
        """`device_outputs` has an OrtMemoryInfo for each slot that is allocated on a device."""
        super().__init__(session, inputs, outputs, codes)
        self._input_count = len(inputs)
        self._names = [encode(name) for name in (*inputs, *outputs)]
        self._device_outputs = device_outputs
        self._binding = api.CreateIoBinding(session, keeps=session)
        self._binding.guard_with(self.lock)
        self._function = api.RunWithBinding
        self._arguments = (PTR.from_param(self._binding.value),)
        self._ask_for_new_outputs()  # the runtime gives outputs in the order of their first binding

    def lend(self, slot: int, value: Handle) -> None:
        if slot >= self._input_count:
            check(api.BindOutput.bare(self._binding, self._names[slot], value))
        elif not self._device_outputs:  # without a device, binding copies nothing and cannot wait
            check(api.BindInput.bare_keeping_gil(self._binding, self._names[slot], value))
        super().lend(slot, value)

    def run(self, options: Handle) -> int | None:
        if not self._device_outputs:
            return super().run(options)
        # `BindInput` copies an input to the device at once. Each run calls it again, or the run
        # would see the old contents.
        for slot in range(self._input_count):
            check(api.BindInput.bare(self._binding, self._names[slot], self.cells[slot]))
        if status := super().run(options):
            return status
        values = take_pointers(*api.GetBoundOutputValues(self._binding, allocator()))
        for slot, value in enumerate(values, self._input_count):
            if slot in self._lent:
                api.ReleaseValue(value)
            else:
                self.cells[slot].value = value
        self._ask_for_new_outputs()  # or the next run would write over these
        return None

    def _ask_for_new_outputs(self) -> None:
        """Have the next run allocate each output that has no buffer."""
        for slot in range(self._input_count, len(self.cells)):
            if slot not in self._lent:
                device = self._device_outputs.get(slot)
                memory_info = PTR(device) if device else host_memory()
                check(api.BindOutputToDevice.bare(self._binding, self._names[slot], memory_info))


@functools.cache
def _silent_options() -> Handle:
    """The OrtRunOptions of runs that keep the GIL, which last as long as the process.

    Logging needs the GIL. A worker thread of the runtime that logged would wait for it for ever.
    """
    options = api.CreateRunOptions()
    api.RunOptionsSetRunLogSeverityLevel(options, _FATAL)
    # These runs are on the CPU, so there is no device to wait for.
    api.AddRunConfigEntry(options, "disable_synchronize_execution_providers", "1")
    api.RUN_OPTIONS.live.remove(options)
    return options
