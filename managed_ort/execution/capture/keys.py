"""Which runs may share a captured graph, and which cannot have one."""

from typing import NamedTuple

from numpy import ndarray

from managed_ort._native.memory import Shape
from managed_ort.environment import process
from managed_ort.environment.devices import CUDA_PROVIDER, Device
from managed_ort.environment.os_threads import get_ident
from managed_ort.execution.request import Request
from managed_ort.loading.native_session import NativeSession
from managed_ort.loading.placing import placement_of
from managed_ort.metadata.element_types import is_viewable
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.kinds.payload import Present, device_of

_MOST_HOST_BYTES = 64  # enough for a shape


class RunKey(NamedTuple):
    """Everything that a graph fixes when it is captured."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    shapes: tuple[Shape | None, ...]
    host_inputs: tuple[bytes | None, ...]  # the contents of the inputs that the host reads
    in_place: tuple[tuple[int, int], ...]  # each output's position, and the input slot that it is
    on_main_thread: bool  # CUDA keeps its graphs by thread


class Keys:
    """Knows which of a session's inputs and outputs the runtime keeps in host memory."""

    def __init__(self, session: NativeSession, device: Device) -> None:
        self._device = device
        self._placement = placement_of(session.handle, session.description)
        self._host_inputs = {name for name, at in self._placement.inputs.items() if at == "cpu"}

    def key_of(self, request: Request) -> RunKey:
        slots = request.signature.slots
        return RunKey(
            inputs=tuple(slots),
            outputs=tuple(request.signature.positions),
            shapes=tuple(value.shape for value in request.inputs),
            host_inputs=tuple(
                _contents(request.inputs[slot])
                for name, slot in slots.items()
                if name in self._host_inputs
            ),
            in_place=_in_place_on_device(request),
            on_main_thread=(
                self._device.provider == CUDA_PROVIDER and get_ident() == process.main_thread
            ),
        )

    def places_of(self, request: Request) -> list[Device | None]:
        """Where the runtime wants the value of each slot."""
        signature = request.signature
        inputs = [None if name in self._host_inputs else self._device for name in signature.slots]
        return inputs + [self._device] * len(signature.outputs)

    def obstacle(self, request: Request) -> str | None:
        """Why runs with this request's key cannot be captured, or None if they can."""
        signature = request.signature
        for node in *signature.inputs, *signature.outputs:
            if not _is_numeric_tensor(node):
                return f"{node.name!r} is not a numeric tensor"
        for name, value in request.feed().items():
            if name not in self._placement.inputs:
                return f"input {name!r} replaces an initializer"
            if name in self._host_inputs and _contents(value) is None:
                return f"the host reads input {name!r}, which is not a small array"
        for name in signature.positions:
            if name in signature.slots or self._placement.outputs[name] == "cpu":
                return f"the device does not compute output {name!r}"
        return None


def _is_numeric_tensor(node: NodeMetadata) -> bool:
    if node.value_type is not OnnxValueType.TENSOR or node.element_type is None:
        return False
    return is_viewable(node.element_type)


def _contents(value: Present) -> bytes | None:
    if isinstance(value, ndarray) and value.nbytes <= _MOST_HOST_BYTES:
        return value.tobytes()
    return None


def _in_place_on_device(request: Request) -> tuple[tuple[int, int], ...]:
    """The caches that the runtime would find in one buffer with their outputs.

    An operator may work in another way then. It never sees that of host buffers, because the
    runtime copies those to the device and back.
    """
    signature = request.signature
    if request.targets is None:
        return ()
    return tuple(
        (signature.positions[caches[past]], signature.slots[past])
        for past, caches in signature.session.facts.in_place.items()
        if request.targets.updates_in_place(past, request.inputs)
        and device_of(request.inputs[signature.slots[past]])
    )
