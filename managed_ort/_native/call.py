"""One call of `Run`, with its arguments built once and reused."""

from collections.abc import Mapping, Sequence
from ctypes import byref, sizeof

from managed_ort._native import api
from managed_ort._native.functions import PTR, SIZE, text_array
from managed_ort._native.handles import Handle, Kind
from managed_ort._native.pointers import allocator, host_memory, take_pointers
from managed_ort._native.tensors import Reader, wrap_into
from managed_ort._untyped import Array, CFunction, DType

QuickRun = tuple[CFunction, tuple[object, ...]]


class Call:
    """The arguments of a run: a slot for each input, then one for each output.

    A slot is empty, or lent a handle, or holds a value that this call owns until `release`.
    An empty output slot is filled by the engine. One thread at a time.
    """

    def __init__(self, session: Handle, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._session = session
        self._inputs, self._outputs = inputs, outputs
        slots = (PTR * (len(inputs) + len(outputs)))()
        self._slots = [PTR.from_buffer(slots, at * sizeof(PTR)) for at in range(len(slots))]
        self._receivers = [byref(slot) for slot in self._slots]
        self._lent: dict[int, Handle] = {}
        self._owned = dict(enumerate(self._slots))  # every slot that is not lent
        self._run, self._release_value = api.Run.bare, api.ReleaseValue.bare
        self._bindings: list[Handle] = []
        self._reader = Reader()
        # ctypes passes these as they are, where it would convert anything else on every call.
        self._session_argument = PTR.from_param(session.value)
        self._arguments = (
            byref(text_array(inputs)),
            byref(slots),
            SIZE.from_param(len(inputs)),
            byref(text_array(outputs)),
            SIZE.from_param(len(outputs)),
            self._receivers[len(inputs)],
        )

    def lend(self, slot: int, value: Handle) -> None:
        del self._owned[slot]
        self._lent[slot] = value
        self._slots[slot].value = value.value

    def wrap(self, slot: int, array: Array, code: int) -> None:
        """Put a tensor over an array in a slot. The caller keeps the array until `release`."""
        wrap_into(self._receivers[slot], array, code)

    def run(self, options: Handle) -> int | None:
        """Run with the GIL released, and return the status."""
        return self._run(self._session_argument, options, *self._arguments)  # type: ignore[no-any-return]

    def holding_gil(self, options: Handle) -> QuickRun:
        """The cheapest form of `run`, for runs of microseconds: `function(*arguments)`.

        It is valid while this call and `options` live.
        """
        leading = (self._session_argument, PTR.from_param(options.value))
        if self._owned:
            return api.Run.bare_keeping_gil, (*leading, *self._arguments)
        # With every slot fixed, a binding spares the runtime copying the names on each run.
        self._bindings.append(binding := self._bound({}))
        api.IO_BINDING.live.remove(binding)
        run = api.RunWithBinding.bare_keeping_gil
        return run, (*leading, PTR.from_param(binding.value))

    def _bound(self, places: Mapping[int, int]) -> Handle:
        """The slots as an OrtIoBinding. `places` has an OrtMemoryInfo for empty output slots."""
        binding: Handle = api.CreateIoBinding(self._session, keeps=self._session)
        for slot, name in enumerate(self._inputs):
            api.BindInput(binding, name, self._slots[slot])
        for slot, name in enumerate(self._outputs, len(self._inputs)):
            if self._slots[slot]:
                api.BindOutput(binding, name, self._slots[slot])
            else:
                api.BindOutputToDevice(binding, name, places.get(slot) or host_memory())
        return binding

    def run_bound(self, places: Mapping[int, int], options: Handle) -> int | None:
        """`run`, with some outputs left on a device, which only a binding can ask for."""
        binding = self._bound(places)
        if status := api.RunWithBinding.bare(self._session, options, binding):
            return int(status)
        values = take_pointers(*api.GetBoundOutputValues(binding, allocator()))
        for slot, value in zip(self._slots[len(self._inputs) :], values, strict=True):
            if slot:
                api.ReleaseValue.bare(PTR(value))
            else:
                slot.value = value
        return None

    def take(self, slot: int, kind: Kind = api.VALUE, keeps: object = None) -> Handle:
        """Move the value that the engine made out of its slot."""
        return kind.take(self._slots[slot], keeps)

    def take_array(self, slot: int, dtype: DType, copy_up_to: float) -> Array:
        array = self._reader.take_view(self._slots[slot], dtype)
        return array.copy() if array.nbytes <= copy_up_to else array

    def release(self) -> None:
        """Release the values that this call owns. If this is interrupted, drop the call."""
        for cell in self._owned.values():
            if cell:
                self._release_value(cell)
                cell.value = None

    def clear(self) -> None:
        """Empty every slot."""
        self.release()
        while self._lent:
            slot, _ = self._lent.popitem()
            self._slots[slot].value = None
            self._owned[slot] = self._slots[slot]
