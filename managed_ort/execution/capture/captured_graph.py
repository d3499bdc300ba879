"""CapturedGraph: one graph of the runtime, and the fixed buffers whose addresses it has."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np

from managed_ort._native import api
from managed_ort._native.functions import check
from managed_ort._untyped import Array
from managed_ort.environment.devices import Device
from managed_ort.environment.native_env import native_env
from managed_ort.errors import OnnxRuntimeError
from managed_ort.execution.capture.keys import RunKey
from managed_ort.execution.request import Request
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Target
from managed_ort.loading import config_keys
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.device_memory import DeviceTensor
from managed_ort.values.kinds.payload import Payload, Tensor, device_of, handle_of

# A replay launches the same kernels as an ordinary run, so only the order of a sum can differ.
_TOLERANCE = 1e-5


class CapturedGraph:
    """The caller must hold the session's turn and its device lock for every method."""

    def __init__(
        self,
        graph_id: int,
        signature: Signature,
        key: RunKey,
        places: Sequence[Device | None],
        inputs: list[Array],
        outputs: list[Payload],
    ) -> None:
        """Capture a run on these inputs, for which an ordinary run has given these outputs."""
        # These buffers come from outside the session's arena, which all its graphs write over.
        self._inputs = [
            device_memory.copy_to(array, place)
            for array, place in zip(inputs, places, strict=False)
        ]
        in_place = dict(key.in_place)
        self._outputs: list[DeviceTensor] = []
        for position, output in enumerate(outputs):
            if position in in_place:
                buffer = self._inputs[in_place[position]]
            else:
                buffer = device_memory.copy_to(output, places[len(inputs) + position])
            self._outputs.append(cast("DeviceTensor", buffer))

        self._call = signature.new_call()
        self._call.fill([*self._inputs, *self._outputs])
        self._options = api.CreateRunOptions()
        api.AddRunConfigEntry(self._options, config_keys.GRAPH_ID, str(graph_id))
        # The inputs of the capture, until a replay has been checked on others.
        self._captured_inputs: list[Array] | None = inputs
        self._is_checked = False
        self._launch()  # the first run with an id captures it

    def fits(self, request: Request) -> bool:
        """False if a buffer has the wrong shape, which is for an ordinary run to report."""
        for position, target in _targets_of(request).items():
            if not isinstance(target, Device) and target.shape != self._outputs[position].shape:
                return False
        return True

    def is_trusted_with(self, request: Request) -> bool:
        """Whether a replay needs no check. A graph that lacks a step is right on its first data."""
        if self._captured_inputs is None:
            return True
        return self._is_checked and _same_bits(self._captured_inputs, host_copies(request.inputs))

    def check(self, inputs: list[Array], outputs: list[Payload]) -> None:
        """Raise unless a replay on these inputs gives these outputs of an ordinary run."""
        self._upload(inputs)
        self._launch()
        if not all(map(_agree, host_copies(self._outputs), host_copies(outputs))):
            raise OnnxRuntimeError("a replay gave another result than an ordinary run")
        self._is_checked = True
        if self._captured_inputs and not _same_bits(self._captured_inputs, inputs):
            self._captured_inputs = None

    def replay(self, request: Request) -> list[Payload]:
        """The outputs for a request, each in its target or else in new host memory."""
        self._upload(cast("list[Tensor]", request.inputs))
        self._launch()
        targets = _targets_of(request)
        outputs = []
        for position, buffer in enumerate(self._outputs):
            target = targets.get(position)
            if target is None or isinstance(target, Device):
                target = device_memory.allocate(buffer.shape, buffer.element_type, target)
            outputs.append(target)
        _copy(zip(outputs, self._outputs, strict=True))
        return list(outputs)

    def _upload(self, inputs: Sequence[Tensor]) -> None:
        # An input that the host reads is part of the key, so its buffer is right already.
        pairs = zip(self._inputs, inputs, strict=True)
        _copy((buffer, given) for buffer, given in pairs if device_of(buffer))

    def _launch(self) -> None:
        check(self._call.run(self._options))


def host_copies(tensors: Iterable[Payload]) -> list[Array]:
    return [cast("Array", device_memory.copy_to(tensor, None)) for tensor in tensors]


def _targets_of(request: Request) -> Mapping[int, Target]:
    return request.targets.by_position if request.targets else {}


def _copy(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Copy each second tensor into the first, in as few calls as the runtime allows.

    Each call waits for the device. Its sources must share an OrtMemoryInfo, as must its targets.
    """
    groups = collections.defaultdict[object, list[tuple[Tensor, Tensor]]](list)
    for target, source in pairs:
        origin = device_of(source)
        destination = device_of(target)
        if origin and destination and origin.provider != destination.provider:
            device_memory.copy_into(target, source)
        elif 0 not in source.shape:
            groups[_memory_of(target), _memory_of(source)].append((target, source))
    for group in groups.values():
        targets = [handle_of(target) for target, _ in group]
        sources = [handle_of(source) for _, source in group]
        api.CopyTensors(native_env().address, sources, targets, None, len(group))


def _memory_of(tensor: Tensor) -> object:
    """Something that is equal for two tensors only if their OrtMemoryInfo is."""
    if isinstance(tensor, DeviceTensor):
        return tensor.memory_info or tensor
    return None


def _same_bits(first: list[Array], second: list[Array]) -> bool:
    return all(one.tobytes() == other.tobytes() for one, other in zip(first, second, strict=True))


def _agree(replayed: Array, ordinary: Array) -> bool:
    if ordinary.dtype.kind in "biu":
        return np.array_equal(replayed, ordinary)
    with np.errstate(all="ignore"):
        wanted = ordinary.astype(complex if ordinary.dtype.kind == "c" else float)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        got = replayed.astype(wanted.dtype)
        return np.allclose(got, wanted, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
