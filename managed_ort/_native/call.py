"""One call of the engine, whose arguments are built once and reused."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, sizeof
from typing import Protocol

from numpy import ndarray

from managed_ort._cached import cached_property
from managed_ort._native import api, tensors
from managed_ort._native.functions import PTR, SIZE, SIZES, check, encode, error_of, text_array
from managed_ort._native.handles import Handle, hidden
from managed_ort._native.memory import ANY_SIZE, DATA_OFFSET, Block, Shape, pointer_at
from managed_ort._native.pointers import allocator, host_memory, take_pointers
from managed_ort._untyped import Array, CFunction

ReadyCall = tuple[CFunction, tuple[object, ...]]  # `function(*arguments)` gives a status
_ALL = slice(None)
Layouts = list[tuple[int, bytes, object, object]]


def layouts_of(tensors_by_slot: Iterable[tuple[Shape, int]]) -> Layouts:
    """A shape and an element type for each slot, as ready arguments."""
    return [
        (
            slot,
            struct.pack(f"{len(shape)}q", *shape),
            SIZES[len(shape)],
            tensors.type_argument(code),
        )
        for slot, (shape, code) in enumerate(tensors_by_slot)
    ]


class HasHandle(Protocol):
    handle: Handle


class Call:
    """The arguments of `Run`: a slot for each input, then one for each output.

    A slot is empty, or lent a handle, or owns a value. The engine fills an empty output slot.
    A call that is dropped releases what it owns, so one that fails needs no cleaning up.
    One thread at a time.
    """

    def __init__(
        self,
        session: Handle,
        inputs: Sequence[str],
        outputs: Sequence[str],
        codes: Sequence[int],
        brief_options: Handle,
    ) -> None:
        """`codes` has the element type of any array that each slot will get."""
        slots, owning = (PTR * len(codes))(), api.VALUE.owning
        self.cells = [
            hidden(owning.from_buffer(slots, at * sizeof(PTR))) for at in range(len(slots))
        ]
        self.take_view = tensors.Reader().take_view
        self._session, self._input_count, self.lock = session, len(inputs), session.lock
        self._brief_options = brief_options
        self._receivers = [byref(cell) for cell in self.cells]
        self._wrappers = [tensors.wrapper(code) for code in codes]
        self._pointers, self._nulls = memoryview(slots).cast("B"), bytes(sizeof(slots))
        self._lent: dict[int, Handle] = {}
        self._values: Sequence[object] = ()
        self._create, self._host = api.CreateTensorWithDataAsOrtValue.bare, host_memory()
        self._leaving, self._release = PTR(), api.ReleaseValue.bare
        # ctypes passes these as they are, where it would convert anything else on every call.
        self._function, self._target = api.Run, PTR.from_param(session.value)
        self._arguments: tuple[object, ...] = (
            byref(text_array(inputs)),
            byref(slots),
            SIZE.from_param(len(inputs)),
            byref(text_array(outputs)),
            SIZE.from_param(len(outputs)),
            self._receivers[len(inputs)],
        )

    def fill(self, values: Sequence[Array | HasHandle | None]) -> None:
        """Put values in the first slots, until `clear`. An array gets a tensor over its memory."""
        self._values, slot = values, 0
        for value in values:
            if type(value) is ndarray:
                self._wrappers[slot](value, self._receivers[slot])
            elif value is not None:
                self.lend(slot, value.handle)  # type: ignore[union-attr]
            slot += 1  # noqa: SIM113 (half the cost of `enumerate`)

    def lend(self, slot: int, value: Handle) -> None:
        """Put a handle in a slot that is empty or lent."""
        self.cells[slot].disown()
        self._lent[slot] = value
        self.cells[slot].value = value.value

    def clear(self) -> None:
        while self._lent:
            cell = self.cells[self._lent.popitem()[0]]
            cell.value, cell.__class__ = None, api.VALUE.owning
        leaving = self._leaving
        for cell in self.cells:
            if cell:
                leaving.value, cell.value = cell.value, None  # first, or Ctrl-C could free it twice
                self._release(leaving)
        self._values = ()

    def run_briefly(self, layouts: Layouts, buffers: Sequence[Array | Block]) -> int | None:
        """`fill`, a brief run and `clear` in half the time, when every shape is known already."""
        create, host, receivers = self._create, self._host, self._receivers
        for slot, dimensions, rank, code in layouts:
            data: object = buffers[slot]
            if type(data) is ndarray:
                data = pointer_at(id(data) + DATA_OFFSET)
            if status := create(host, data, ANY_SIZE, dimensions, rank, code, receivers[slot]):
                raise error_of(status)
        function, arguments = self.brief
        failure: int | None = function(*arguments)
        # Python handles no signal between these two, so nothing is released twice.
        _, self._pointers[_ALL] = [*map(self._release, self.cells)], self._nulls
        return failure

    def invoke(self, options: Handle) -> int | None:
        """Call the engine with the GIL released, and return its status."""
        status: int | None = self._function.bare(self._target, options, *self._arguments)
        return status

    @cached_property
    def brief(self) -> ReadyCall:
        """`invoke` with the GIL kept, for a run of microseconds. It is valid while this call is."""
        arguments = self._target, PTR.from_param(self._brief_options.value), *self._arguments
        return self._function.bare_keeping_gil, arguments


class BoundCall(Call):
    """A call through an OrtIoBinding, which takes its values by `lend` alone.

    With every slot lent, it spares the engine copying the names on each run. It is also the only
    way to ask for an output on a device: `places` has an OrtMemoryInfo for each such slot.
    """

    def __init__(
        self,
        session: Handle,
        inputs: Sequence[str],
        outputs: Sequence[str],
        codes: Sequence[int],
        brief_options: Handle,
        places: Mapping[int, int],
    ) -> None:
        super().__init__(session, inputs, outputs, codes, brief_options)
        self._names, self._places = [encode(name) for name in (*inputs, *outputs)], places
        self._binding = api.CreateIoBinding(session, keeps=session)
        self._binding.guard_with(self.lock)
        self._function, self._arguments = api.RunWithBinding, (PTR.from_param(self._binding.value),)
        self._ask_for_outputs()  # which settles their order

    def lend(self, slot: int, value: Handle) -> None:
        if slot >= self._input_count:
            check(api.BindOutput.bare(self._binding, self._names[slot], value))
        elif not self._places:  # with no device, there is no copy to wait for
            check(api.BindInput.bare_keeping_gil(self._binding, self._names[slot], value))
        super().lend(slot, value)

    def invoke(self, options: Handle) -> int | None:
        if not self._places:
            return super().invoke(options)
        # Binding an input copies it to the device, so each run binds afresh.
        for name, cell in zip(self._names[: self._input_count], self.cells, strict=False):
            check(api.BindInput.bare(self._binding, name, cell))
        if status := super().invoke(options):
            return status
        values = take_pointers(*api.GetBoundOutputValues(self._binding, allocator()))
        for slot, value in enumerate(values, self._input_count):
            if slot in self._lent:
                api.ReleaseValue(value)
            else:
                self.cells[slot].value = value
        self._ask_for_outputs()  # or the next run would write over these
        return None

    def _ask_for_outputs(self) -> None:
        for slot in range(self._input_count, len(self.cells)):
            if slot not in self._lent:
                place = PTR(self._places[slot]) if slot in self._places else host_memory()
                check(api.BindOutputToDevice.bare(self._binding, self._names[slot], place))
